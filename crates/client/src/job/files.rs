//! Turns the submitter's files into what a launch carries.

use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hawser_model::{FileSource, LocalFile, UnixMs};

/// Files travel inside the submission until they come to this much, and so through the log and every start.
const INLINE_BYTES: u64 = 512 << 10;

/// Small files are read now. Folders and larger files are named by their path, which the nodes must share.
pub fn local_files(paths: &[PathBuf]) -> io::Result<Vec<LocalFile>> {
    let mut room = INLINE_BYTES;
    let named = |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    paths.iter().map(|path| local_file(path, &mut room).map_err(|error| named(path, error))).collect()
}

fn local_file(given: &Path, room: &mut u64) -> io::Result<LocalFile> {
    let invalid = |cause| io::Error::new(io::ErrorKind::InvalidInput, cause);
    let text =
        |part: &std::ffi::OsStr| part.to_str().map(str::to_owned).ok_or_else(|| invalid("its path is not UTF-8"));
    let path = given.canonicalize()?;
    let metadata = path.metadata()?;
    let name = text(given.file_name().or(path.file_name()).ok_or_else(|| invalid("it has no name"))?)?;
    let source = if metadata.is_file() && metadata.len() <= *room {
        *room -= metadata.len();
        FileSource::Inline(std::fs::read(&path)?.into())
    } else if metadata.is_file() || metadata.is_dir() {
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        FileSource::Path { path: text(path.as_os_str())?, modified: UnixMs(modified.as_millis() as u64) }
    } else {
        return Err(invalid("it is neither a file nor a folder"));
    };
    Ok(LocalFile { name, source })
}
