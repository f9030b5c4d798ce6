//! The snapshot file: a header, chunks of named sections, and an end, each frame with its checksum.

use std::io::{self, Read};

use prost::Message;

use crate::store::{Draft, Store};
use crate::types::{SnapshotMeta, StoredMembership};
use crate::wire::pb::snapshot_frame::{End, Frame, Header};
use crate::wire::pb::{Chunk, SnapshotFrame};
use crate::wire::{damaged, pb, required};

const FORMAT: u32 = 1;
/// Bounds a frame on disk, and a message between servers.
pub(crate) const MAX_FRAME_BYTES: usize = 256 << 20;

pub type Chunks = Box<dyn Iterator<Item = io::Result<Chunk>> + Send>;

pub(crate) fn header(meta: &SnapshotMeta) -> Frame {
    Frame::Header(Header {
        format: FORMAT,
        last: meta.last_log_id.map(Into::into),
        membership_at: meta.last_membership.log_id().map(Into::into),
        membership: Some(meta.last_membership.membership().into()),
    })
}

pub(crate) struct Writer {
    draft: Box<dyn Draft>,
    bytes: u64,
}

impl Writer {
    pub fn new(store: &dyn Store) -> io::Result<Self> {
        Ok(Self { draft: store.draft()?, bytes: 0 })
    }

    pub fn write(&mut self, frame: Frame) -> io::Result<()> {
        let body = SnapshotFrame { frame: Some(frame) }.encode_to_vec();
        if body.len() > MAX_FRAME_BYTES {
            return Err(io::Error::other(format!("a snapshot chunk of {} bytes is too large", body.len())));
        }
        self.draft.write_all(&[(body.len() as u32).to_le_bytes(), crc32fast::hash(&body).to_le_bytes()].concat())?;
        self.bytes += body.len() as u64;
        self.draft.write_all(&body)
    }

    /// Ends the file. Gives it, with its size.
    pub fn finish(mut self) -> io::Result<(Box<dyn Draft>, u64)> {
        self.write(Frame::End(End {}))?;
        Ok((self.draft, self.bytes))
    }
}

fn read_frame(file: &mut dyn Read) -> io::Result<Frame> {
    let mut read_word = || {
        let mut word = [0; 4];
        file.read_exact(&mut word).map(|()| u32::from_le_bytes(word)).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged("the snapshot is cut short"),
            _ => error,
        })
    };
    let (length, checksum) = (read_word()?, read_word()?);
    let mut body = Vec::new();
    file.take(u64::from(length).min(MAX_FRAME_BYTES as u64)).read_to_end(&mut body)?;
    if body.len() != length as usize || crc32fast::hash(&body) != checksum {
        return Err(damaged("the snapshot fails its checksum"));
    }
    required(SnapshotFrame::decode(bytes::Bytes::from(body))?.frame, "frame")
}

/// Reads the header now, and the chunks as they are asked for.
pub(crate) fn read(mut file: Box<dyn Read + Send>) -> io::Result<(SnapshotMeta, Chunks)> {
    let Frame::Header(header) = read_frame(&mut file)? else {
        return Err(damaged("the snapshot lacks its header"));
    };
    if header.format != FORMAT {
        let message = format!("the snapshot has format {}, and this version reads format {FORMAT}", header.format);
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    let membership = required::<_, pb::Membership>(header.membership, "membership")?.try_into()?;
    let meta = SnapshotMeta {
        last_log_id: header.last.map(Into::into),
        last_membership: StoredMembership::new(header.membership_at.map(Into::into), membership),
    };
    let chunks = std::iter::from_fn(move || match read_frame(&mut file) {
        Ok(Frame::Chunk(chunk)) => Some(Ok(chunk)),
        Ok(Frame::End(_)) => None,
        Ok(Frame::Header(_)) => Some(Err(damaged("the snapshot has a second header"))),
        Err(error) => Some(Err(error)),
    });
    Ok((meta, Box::new(chunks.fuse())))
}
