//! Keeps a data folder to one process.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk};

const FILE: &str = "lock";

/// Held until it is dropped or the process ends, however that happens. Children do not inherit it.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot lock {}: {error}", folder.display()));
        let file = File::options().create(true).append(true).open(folder.join(FILE)).map_err(named)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self { _file: file }),
            Err(error) => Err(match holder_of(&file)? {
                Some(pid) => io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    format!("the data folder {} is in use by process {pid}", folder.display()),
                ),
                None => named(error.into()),
            }),
        }
    }

    /// The other process that holds the folder, if any. Asking disturbs nobody, but the holder itself must not ask:
    /// closing the file would drop its lock.
    pub fn holder(folder: &Path) -> io::Result<Option<i32>> {
        match File::open(folder.join(FILE)) {
            Ok(file) => holder_of(&file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn holder_of(file: &File) -> io::Result<Option<i32>> {
    let conflict = fcntl_getlk(file, &Flock::from(FlockType::WriteLock))?;
    Ok(conflict.and_then(|lock| lock.pid).map(|pid| pid.as_raw_nonzero().get()))
}
