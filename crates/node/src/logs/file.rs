//! One log, in a folder that its container may have tampered with.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use hawser_host::Host;
use hawser_storage::Content;
use rustix::fs::{CWD, Mode, OFlags};

use super::rotation::first_kept;

/// Of one container. Any more are passed over.
const MOST_LOGS: usize = 1000;
const BLOCK_BYTES: u64 = 256 << 10;

pub(crate) struct OpenLog {
    pub file: File,
    /// What rotation has left, when it was opened.
    pub kept: Range<u64>,
    pub modified: SystemTime,
}

const NO_TRICKS: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// For reading. Refuses a symbolic link, a pipe and a device.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    open_at(CWD, path, OFlags::RDONLY)
}

fn open_at(folder: impl AsFd, path: &Path, access: OFlags) -> io::Result<File> {
    let file = File::from(rustix::fs::openat(folder, path, NO_TRICKS | access, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

/// Refuses a hard link too.
pub(super) fn open_log(folder: &Path, name: &str, access: OFlags) -> io::Result<File> {
    if name.contains('/') {
        return Err(io::Error::other("a log's name has no / in it"));
    }
    let file = open_at(rustix::fs::open(folder, NO_TRICKS | OFlags::DIRECTORY, Mode::empty())?, name.as_ref(), access)?;
    if file.metadata()?.nlink() <= 1 { Ok(file) } else { Err(io::Error::other("it is a link")) }
}

/// In order.
pub(super) fn names(folder: &Path) -> io::Result<BTreeSet<String>> {
    match fs::read_dir(folder) {
        Ok(all) => Ok(all.take(MOST_LOGS).filter_map(|it| it.ok()?.file_name().into_string().ok()).collect()),
        // Its container may have closed it.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            Ok(BTreeSet::new())
        }
        Err(error) => Err(error),
    }
}

impl OpenLog {
    pub fn open(folder: &Path, name: &str) -> io::Result<Self> {
        let file = open_log(folder, name, OFlags::RDONLY)?;
        let (start, metadata) = (first_kept(&file)?, file.metadata()?);
        Ok(Self { file, kept: start.min(metadata.len())..metadata.len(), modified: metadata.modified()? })
    }

    /// Those that can be opened, by name.
    pub fn all(folder: PathBuf) -> io::Result<impl Iterator<Item = (String, Self)>> {
        Ok(names(&folder)?.into_iter().filter_map(move |name| Self::open(&folder, &name).ok().map(|log| (name, log))))
    }

    /// Exactly as many bytes as `kept` spans. Those that have gone since then read as zeros.
    pub(super) fn content(self, host: Host) -> Content {
        let (file, kept) = (Arc::new(self.file), self.kept);
        Box::pin(async_stream::try_stream! {
            for offset in kept.clone().step_by(BLOCK_BYTES as usize) {
                let (file, mut block) = (file.clone(), vec![0; BLOCK_BYTES.min(kept.end - offset) as usize]);
                yield host.blocking(move || file.read_at(&mut block, offset).map(|_| block.into())).await?;
            }
        })
    }
}
