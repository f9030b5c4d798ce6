//! Turns the submitter's files into what a launch carries.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hawser_model::{FileSource, Invalid, LocalFile, SharedFile, UnixMs, Url};
use walkdir::{DirEntry, WalkDir};

/// Files travel inside the submission until they come to this much, and so through the log and every start.
const INLINE_BYTES: u64 = 512 << 10;
/// What a file's name and framing may take of that.
const BYTES_PER_ENTRY: u64 = 256;

/// A URL is left for the nodes to fetch. What is small is read now. Anything larger is named by its path, which the nodes must share.
pub fn local_files(paths: &[PathBuf]) -> io::Result<Vec<LocalFile>> {
    let (mut room, mut files) = (INLINE_BYTES, Vec::new());
    for path in paths {
        if let Some(url) = path.to_str().filter(|it| is_url(it)) {
            files.push(at_url(url).map_err(|cause| invalid(cause.0))?);
            continue;
        }
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        files.extend(gather(path, &mut room).map_err(named)?);
    }
    Ok(files)
}

/// A local file whose name looks like one can be given as `./NAME`.
fn is_url(text: &str) -> bool {
    let is_scheme = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric());
    text.trim().split_once(":/").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// Errors do not quote the text, which may hold a password.
fn at_url(text: &str) -> Result<LocalFile, Invalid> {
    let (url, name) = Url::parse_named(text).map_err(|cause| Invalid(format!("URL: {cause}")))?;
    let name = name.or(url.file_name()).ok_or_else(|| Invalid(format!("{url} has no name; give it one after #")))?;
    Ok(LocalFile { name, source: FileSource::Shared(Box::new(SharedFile::at(url))) })
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.into())
}

fn text(name: &OsStr) -> io::Result<String> {
    name.to_str().map(str::to_owned).ok_or_else(|| invalid(format!("{name:?} is not UTF-8")))
}

fn walk(path: &Path) -> impl Iterator<Item = io::Result<DirEntry>> {
    WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().map(|entry| match entry? {
        entry if entry.file_type().is_file() || entry.file_type().is_dir() => Ok(entry),
        other => Err(invalid(format!("{} is neither a file nor a folder", other.path().display()))),
    })
}

/// When a file, or anything in a folder, last changed.
pub fn last_modified(path: &Path) -> io::Result<UnixMs> {
    walk(path).try_fold(UnixMs(0), |latest, entry| {
        let since = entry?.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(latest.max(UnixMs(since.as_millis() as u64)))
    })
}

fn gather(given: &Path, room: &mut u64) -> io::Result<Vec<LocalFile>> {
    let path = given.canonicalize()?;
    let name = text(given.file_name().or(path.file_name()).ok_or_else(|| invalid("it has no name"))?)?;
    let (mut inline, mut left) = (Vec::new(), *room);
    for entry in walk(&path) {
        let entry = entry?;
        let is_folder = entry.file_type().is_dir();
        let Some(rest) = left.checked_sub(BYTES_PER_ENTRY + if is_folder { 0 } else { entry.metadata()?.len() }) else {
            let source = FileSource::Path { path: text(path.as_os_str())?, modified: last_modified(&path)? };
            return Ok(vec![LocalFile { name, source }]);
        };
        left = rest;
        let inside = text(entry.path().strip_prefix(&path).map_err(io::Error::other)?.as_os_str())?;
        let name = if inside.is_empty() { name.clone() } else { format!("{name}/{inside}") };
        let source =
            if is_folder { FileSource::Folder } else { FileSource::Inline(std::fs::read(entry.path())?.into()) };
        inline.push(LocalFile { name, source });
    }
    *room = left;
    Ok(inline)
}
