//! Keeps a log to its last bytes.
//!
//! Hadoop's commands hold their logs open, so these cannot be renamed away. The oldest part of the file is given back
//! to the disk instead, which needs no help from the writer, and leaves every later byte at its offset.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FallocateFlags, OFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

use super::file;

/// A multiple of every file system's block, so that no stray zeros are left.
const STEP_BYTES: u64 = 1 << 20;

/// Leaves at least the last `bytes`, and less than a step more. The file must be open for writing.
pub(crate) fn rotate(log: &File, bytes: u64) -> io::Result<()> {
    let cut = log.metadata()?.len().saturating_sub(bytes) / STEP_BYTES * STEP_BYTES;
    if cut > 0 && first_kept(log)? < cut {
        fallocate(log, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, cut)?;
    }
    Ok(())
}

/// Of every log in a container's folder.
pub(crate) fn rotate_all(folder: &Path, bytes: u64) {
    for name in file::names(folder).unwrap_or_default() {
        if folder.join(&name).symlink_metadata().is_ok_and(|it| it.len() > bytes) {
            drop(file::open_log(folder, &name, OFlags::WRONLY).and_then(|log| rotate(&log, bytes)));
        }
    }
}

/// Where what is left begins. It moves the file's cursor.
pub(super) fn first_kept(log: &File) -> io::Result<u64> {
    // First, as a log that was empty may be written to at any moment.
    let length = log.metadata()?.len();
    match seek(log, SeekFrom::Data(0)) {
        Err(Errno::NXIO) => Ok(length),
        start => Ok(start? / STEP_BYTES * STEP_BYTES),
    }
}
