//! The backup file: a signature, the format's number, frames, and a hash of all that.
//!
//! Each frame follows its length in four little-endian bytes. The first is the header, then come the servers'
//! addresses, the sections of a snapshot, and one frame for each finished application. Nothing in it depends on the store's library.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use hawser_api::stored::backup_frame::{Header, Kind, Section};
use hawser_api::stored::{BackupFrame, BackupRecord};
use hawser_api::{Convert, snapshot};
use hawser_model::{ApplicationId, UnixMs};
use hawser_state::Facts;
use prost::Message;

use crate::JoinKey;
use crate::archive::Archive;

const SIGNATURE: &[u8; 12] = b"HAWSERBACKUP";
const FORMAT: u32 = 1;
const PREAMBLE_BYTES: u64 = 16;
/// The section that has one address on each line.
const SERVERS: &str = "servers";

/// What a backup holds, but for its history.
pub struct Backup {
    pub taken_at: UnixMs,
    /// Of the server that took it.
    pub version: String,
    pub facts: Facts,
    pub(super) key: JoinKey,
    /// Their addresses.
    pub(super) servers: Vec<String>,
}

pub(crate) type Pieces = Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>;

/// The file, a piece at a time. The history is read as it goes, and an application that it has dropped meanwhile is
/// left out.
pub(crate) fn write(facts: Facts, archive: Archive, key: &JoinKey, servers: &[String], now: UnixMs) -> Pieces {
    let header = Header { taken_at: now.0, version: hawser_model::VERSION.into(), secret: key.secret.into() };
    let records = facts.archive.clone().into_iter().filter_map(move |it| archive.export(it.id).transpose());
    let sections = std::iter::once((SERVERS, servers.join("\n").into_bytes()))
        .chain(snapshot::encode(facts))
        .map(|(name, data)| Kind::Section(Section { name: name.into(), data }));
    let kinds =
        std::iter::once(Kind::Header(header)).chain(sections).map(Ok).chain(records.map(|it| it.map(Kind::Record)));
    let frames = kinds.map(|kind| {
        let body = BackupFrame { kind: Some(kind?) }.encode_to_vec();
        Ok([&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes()[..], &body].concat())
    });
    let mut pieces = std::iter::once(Ok([&SIGNATURE[..], &FORMAT.to_le_bytes()].concat())).chain(frames).fuse();
    let mut hasher = Some(blake3::Hasher::new());
    Box::new(std::iter::from_fn(move || match pieces.next() {
        Some(piece) => Some(piece.inspect(|piece| hasher.iter_mut().for_each(|it| _ = it.update(piece)))),
        None => Some(Ok(hasher.take()?.finalize().as_bytes().to_vec())),
    }))
}

fn bad(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Whether the file begins as a backup does.
pub fn looks_like_one(path: &Path) -> bool {
    let mut start = [0; SIGNATURE.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *SIGNATURE
}

/// Gives the frames of a file whose hash is right.
fn open_whole(file: impl Read + Seek) -> io::Result<io::Take<impl Read>> {
    let mut file = BufReader::new(file);
    let (mut preamble, length) = (Vec::new(), file.seek(io::SeekFrom::End(0))?);
    file.rewind()?;
    (&mut file).take(PREAMBLE_BYTES).read_to_end(&mut preamble)?;
    let format = preamble.strip_prefix(SIGNATURE).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes);
    match format.ok_or_else(|| bad("it is not a backup, or is cut short"))? {
        FORMAT => {}
        other => return Err(bad(format_args!("it has format {other}, and this version reads format {FORMAT}"))),
    }
    let (hashed, mut hash) = (length.saturating_sub(blake3::OUT_LEN as u64).max(PREAMBLE_BYTES), Vec::new());
    file.rewind()?;
    let actual = blake3::Hasher::new().update_reader((&mut file).take(hashed))?.finalize();
    file.read_to_end(&mut hash)?;
    if actual != hash[..] {
        return Err(bad("it fails its checksum: it is cut short, or damaged"));
    }
    file.seek(io::SeekFrom::Start(PREAMBLE_BYTES))?;
    Ok(file.take(hashed - PREAMBLE_BYTES))
}

/// The whole file is checked before `keep` is given the first record of its history.
pub(super) fn read(file: impl Read + Seek, mut keep: impl FnMut(BackupRecord) -> io::Result<()>) -> io::Result<Backup> {
    let (mut file, mut length) = (open_whole(file)?, [0; 4]);
    let (mut header, mut decoder, mut recorded) = (None, snapshot::Decoder::default(), BTreeSet::new());
    let mut servers = Vec::new();
    while file.limit() > 0 {
        file.read_exact(&mut length)?;
        let mut body = Vec::new();
        (&mut file).take(u32::from_le_bytes(length).into()).read_to_end(&mut body)?;
        match BackupFrame::decode(&body[..])?
            .kind
            .ok_or_else(|| bad("it has a part that this version does not know"))?
        {
            Kind::Header(it) => header = Some(it),
            Kind::Section(Section { name, data }) if name == SERVERS => {
                servers.extend(String::from_utf8_lossy(&data).lines().map(String::from));
            }
            Kind::Section(Section { name, data }) => decoder.read(&name, &data).map_err(bad)?,
            Kind::Record(record) => {
                recorded.insert(ApplicationId::from_wire(record.id).map_err(bad)?);
                keep(record)?;
            }
        }
    }
    let Header { taken_at, version, secret } = header.ok_or_else(|| bad("it lacks its header"))?;
    let mut facts = decoder.finish().map_err(bad)?;
    crate::machine::check_level(&facts)?;
    facts.archive.retain(|archived| recorded.contains(&archived.id));
    let key = JoinKey { cluster: facts.identity.cluster, secret: Convert::from_wire(secret).map_err(bad)? };
    Ok(Backup { taken_at: UnixMs(taken_at), version, facts, key, servers })
}
