//! A server's data folder on a real disk: its stamp, and its store.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use hawser_api::{Convert, stored};
use hawser_config::write_private;
use hawser_host::FolderLock;
use hawser_model::ClusterId;
use hawser_raft::{DiskStore, Identity, ServerId, Store};
use prost::Message;

use crate::Founding;

const STAMP: &str = "identity";
/// Of everything in the folder.
const FORMAT: u32 = 1;

pub struct Folder {
    pub identity: Identity,
    pub store: Arc<dyn Store>,
    pub lock: FolderLock,
}

/// Makes the folder of one founding server. It must not exist yet.
pub async fn create(path: &Path, founding: &Founding, server: usize) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    let identity = founding.seed(server, Arc::new(DiskStore::open(path)?)).await?;
    let mut stamp = stored::ServerStamp {
        checksum: 0,
        format: FORMAT,
        cluster: ClusterId(identity.cluster).to_wire(),
        store: identity.server.0,
        secret: identity.secret.to_vec(),
    };
    stamp.checksum = crc32fast::hash(&stamp.encode_to_vec());
    // Last, so that a folder with a stamp is whole.
    write_private(&path.join(STAMP), &stamp.encode_to_vec())
}

/// Locks and opens a folder that [`create`] made. A blank one is refused: it would be a voter that has forgotten
/// what it promised.
pub fn open(path: &Path) -> io::Result<Folder> {
    let stamp = fs::read(path.join(STAMP)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(
            error.kind(),
            format!("{} holds no server's data; `hawser init` makes it, once, for a new cluster", path.display()),
        ),
        _ => unusable(path, error),
    })?;
    let lock = FolderLock::take(path)?;
    let identity = decode(&stamp).map_err(|error| unusable(path, error))?;
    let store = Arc::new(DiskStore::open(path).map_err(|error| unusable(path, error))?);
    Ok(Folder { identity, store, lock })
}

/// Names the store in an error that came from it, and what to do.
pub fn unusable(path: &Path, error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::Unsupported => "run the version that wrote it",
        io::ErrorKind::PermissionDenied => "run the server as the folder's owner",
        _ => {
            "if its disk is full or failing, mend that and start it again; if it is damaged, leave this server stopped, \
             as the others hold everything, and never start it from an older copy"
        }
    };
    io::Error::new(error.kind(), format!("cannot use the store in {}: {error}; {remedy}", path.display()))
}

fn decode(stamp: &[u8]) -> io::Result<Identity> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its identity file is damaged");
    let mut stamp = stored::ServerStamp::decode(stamp).map_err(|_| damaged())?;
    if stamp.format > FORMAT {
        let message = format!("it has format {}, and this version reads format {FORMAT}", stamp.format);
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    if std::mem::take(&mut stamp.checksum) != crc32fast::hash(&stamp.encode_to_vec()) {
        return Err(damaged());
    }
    Ok(Identity {
        cluster: ClusterId::from_wire(stamp.cluster).map_err(|_| damaged())?.0,
        server: ServerId(stamp.store),
        secret: stamp.secret.try_into().map_err(|_| damaged())?,
    })
}
