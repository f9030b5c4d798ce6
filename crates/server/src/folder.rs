//! A server's data folder on a real disk: its stamp, and its store.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hawser_api::{Convert, stored};
use hawser_config::{Address, write_private};
use hawser_host::{FolderLock, Host};
use hawser_model::{ClusterId, Invalid};
use hawser_raft::{DiskStore, Identity, Member, ServerId, Store};
use prost::Message;

use crate::{Founding, JoinKey};

const STAMP: &str = "identity";
/// Of everything in the folder.
const FORMAT: u32 = 1;
/// A folder with only these is empty.
const NOT_DATA: [&str; 2] = ["lock", "lost+found"];

pub struct Folder {
    pub path: PathBuf,
    pub identity: Identity,
    pub store: Arc<dyn Store>,
    pub lock: FolderLock,
}

/// Makes the folder of one founding server. It must not exist yet.
pub async fn create(path: &Path, founding: &Founding, server: usize) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    let identity = founding.seed(server, Arc::new(DiskStore::open(path)?)).await?;
    // Last, so that a folder with a stamp is whole.
    stamp(path, &identity, None)
}

/// Locks and opens the folder of a server that is to run. With a key, an empty one becomes that of a server that waits
/// to be made a member. It has a new id, so it never votes as the one that may have had the folder before.
pub fn open(host: &Host, path: &Path, key: Option<&JoinKey>) -> io::Result<Folder> {
    if let Some(cause) = removal(path) {
        let message = format!(
            "this server was removed from its cluster: {cause}. To add it again, empty {} first. If that was a \
             mistake, and this folder has the better data, `hawser recover` still works on it",
            path.display()
        );
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    let mut folder = match key {
        Some(key) if is_empty(path)? => return Folder::make(path, key.identity(host)),
        _ => Folder::open(path)?,
    };
    if key.is_some_and(|key| key.cluster.0 != folder.identity.cluster) {
        let message = format!("{} belongs to another cluster than the `join-key`", path.display());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    if hawser_raft::is_blank(&folder.store).map_err(|error| unusable(path, error))? {
        folder.renumber(host)?;
    }
    Ok(folder)
}

/// Why the folder's server was removed from its cluster, if it knows that it was.
pub fn removal(path: &Path) -> Option<String> {
    decode(&fs::read(path.join(STAMP)).ok()?).ok()?.1
}

pub fn is_empty(path: &Path) -> io::Result<bool> {
    match fs::read_dir(path) {
        Ok(mut entries) => {
            entries.try_fold(true, |all, it| Ok(all && NOT_DATA.contains(&&*it?.file_name().to_string_lossy())))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(unusable(path, error)),
    }
}

impl Folder {
    /// In a folder that is empty or absent.
    pub(crate) fn make(path: &Path, identity: Identity) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot make {}: {error}", path.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(named)?;
        let lock = FolderLock::take(path)?;
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)).map_err(named)?;
        stamp(path, &identity, None).map_err(named)?;
        Ok(Self { path: path.into(), identity, store: Arc::new(DiskStore::open(path).map_err(named)?), lock })
    }

    /// A folder of a later format is refused before anything in it is touched.
    pub fn open(path: &Path) -> io::Result<Self> {
        let stamp = fs::read(path.join(STAMP)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(
                error.kind(),
                format!(
                    "{} holds no server's data. `hawser init` makes a new cluster; to join one, a server needs an \
                     empty folder and a `join-key`",
                    path.display()
                ),
            ),
            _ => unusable(path, error),
        })?;
        let (identity, _) = decode(&stamp).map_err(|error| unusable(path, error))?;
        let lock = FolderLock::take(path)?;
        let store = Arc::new(DiskStore::open(path).map_err(|error| unusable(path, error))?);
        Ok(Self { path: path.into(), identity, store, lock })
    }

    /// From now on, no former peer takes it for a member.
    pub(crate) fn renumber(&mut self, host: &Host) -> io::Result<()> {
        self.identity.server = ServerId(host.random_u64());
        stamp(&self.path, &self.identity, None)
    }

    /// Has the server look for some members at new addresses, until a leader has logged those. Gives all the members.
    pub async fn readdress(
        &self,
        moves: &[(String, Address)],
        is_dry_run: bool,
    ) -> io::Result<Result<Vec<Member>, Invalid>> {
        let mut seats =
            hawser_raft::replay(&self.store, None).await.map_err(|error| unusable(&self.path, error))?.seats;
        let names = Vec::from_iter(seats.iter().map(|seat| seat.member.name.clone()));
        if let Some((unknown, _)) = moves.iter().find(|(name, _)| !names.contains(name)) {
            return Ok(Err(Invalid(format!("there is no server {unknown}; there are {}", names.join(", ")))));
        }
        for seat in &mut seats {
            let moved = moves.iter().rfind(|(name, _)| *name == seat.member.name);
            moved.inspect(|(_, address)| seat.member.address = address.to_string());
        }
        let members = Vec::from_iter(seats.iter().map(|seat| seat.member.clone()));
        if let Some(it) = members.iter().find(|a| members.iter().any(|b| a.address == b.address && a.name != b.name)) {
            return Ok(Err(Invalid(format!("two servers would have the address {}", it.address))));
        } else if !is_dry_run {
            hawser_raft::readdress(&*self.store, &seats).await?;
        }
        Ok(Ok(members))
    }

    /// It will not start again.
    pub fn mark_removed(&self, cause: &str) -> io::Result<()> {
        stamp(&self.path, &self.identity, Some(cause.into()))
    }
}

/// Names the store in an error that came from it, and what to do.
pub fn unusable(path: &Path, error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::Unsupported => "run the version that wrote it",
        io::ErrorKind::PermissionDenied => "run the server as the folder's owner",
        _ => {
            "if its disk is full or failing, mend that and start it again; if it is damaged, empty the folder, start \
             the server, and run `hawser member replace`. Never start it from an older copy"
        }
    };
    io::Error::new(error.kind(), format!("cannot use the store in {}: {error}; {remedy}", path.display()))
}

fn stamp(path: &Path, identity: &Identity, removal: Option<String>) -> io::Result<()> {
    let mut stamp = stored::ServerStamp {
        checksum: 0,
        format: FORMAT,
        cluster: ClusterId(identity.cluster).to_wire(),
        store: identity.server.0,
        secret: identity.secret.to_vec(),
        removal,
    };
    stamp.checksum = crc32fast::hash(&stamp.encode_to_vec());
    write_private(&path.join(STAMP), &stamp.encode_to_vec())
}

fn decode(stamp: &[u8]) -> io::Result<(Identity, Option<String>)> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its identity file is damaged");
    let mut stamp = stored::ServerStamp::decode(stamp).map_err(|_| damaged())?;
    if stamp.format > FORMAT {
        let message = format!("it has format {}, and this version reads format {FORMAT}", stamp.format);
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    if std::mem::take(&mut stamp.checksum) != crc32fast::hash(&stamp.encode_to_vec()) {
        return Err(damaged());
    }
    let identity = Identity {
        cluster: ClusterId::from_wire(stamp.cluster).map_err(|_| damaged())?.0,
        server: ServerId(stamp.store),
        secret: stamp.secret.try_into().map_err(|_| damaged())?,
    };
    Ok((identity, stamp.removal))
}
