//! Turns the submitter's files into what a launch carries.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use hawser_model::{FileSource, Invalid, LocalFile, SharedFile, Upload, Url};
use tempfile::TempPath;
use walkdir::{DirEntry, WalkDir};

use crate::uploads::Digester;
use crate::{Client, Error, Result};

/// Files travel inside the submission until they come to this much, and so through the log and every start.
const INLINE_BYTES: u64 = 512 << 10;
/// What a file's name and framing may take of that.
const BYTES_PER_ENTRY: u64 = 256;

#[derive(Default)]
pub struct Files {
    /// URLs, which are left for the nodes to fetch, and what is small.
    pub ready: Vec<LocalFile>,
    pub large: Vec<LargeFile>,
}

/// A file or folder that must be sent to the servers first.
pub struct LargeFile {
    pub name: String,
    pub upload: Upload,
    path: PathBuf,
    /// Of a folder.
    archive: Option<TempPath>,
}

impl Files {
    pub fn gather(paths: &[PathBuf]) -> io::Result<Self> {
        let (mut room, mut files) = (INLINE_BYTES, Self::default());
        for path in paths {
            if let Some(url) = path.to_str().filter(|it| is_url(it)) {
                files.ready.push(at_url(url).map_err(|cause| invalid(cause.0))?);
                continue;
            }
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
            files.add(path, &mut room).map_err(named)?;
        }
        Ok(files)
    }

    fn add(&mut self, given: &Path, room: &mut u64) -> io::Result<()> {
        let path = given.canonicalize()?;
        let name = text(given.file_name().or(path.file_name()).ok_or_else(|| invalid("it has no name"))?)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in walk(&path) {
            let entry = entry?;
            bytes += if entry.file_type().is_dir() { 0 } else { entry.metadata()?.len() };
            Upload::check_size(bytes + entries.len() as u64 * BYTES_PER_ENTRY).map_err(|cause| invalid(cause.0))?;
            entries.push(entry);
        }
        let Some(left) = room.checked_sub(bytes + entries.len() as u64 * BYTES_PER_ENTRY) else {
            return LargeFile::read(name, path, &entries).map(|it| self.large.push(it));
        };
        *room = left;
        for entry in entries {
            let inside = text(entry.path().strip_prefix(&path).map_err(io::Error::other)?.as_os_str())?;
            let name = if inside.is_empty() { name.clone() } else { format!("{name}/{inside}") };
            let source = match entry.file_type().is_dir() {
                true => FileSource::Folder,
                false => FileSource::Inline(std::fs::read(entry.path())?.into()),
            };
            self.ready.push(LocalFile { name, source });
        }
        Ok(())
    }
}

impl LargeFile {
    fn read(name: String, path: PathBuf, entries: &[DirEntry]) -> io::Result<Self> {
        if !path.is_dir() {
            let mut digester = BufWriter::with_capacity(1 << 20, Digester::new(io::sink()));
            io::copy(&mut File::open(&path)?, &mut digester)?;
            return Ok(Self { name, upload: digester.into_inner()?.upload(), path, archive: None });
        }
        let (file, archive) = tempfile::NamedTempFile::new()?.into_parts();
        let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, Digester::new(file)));
        // With no times and no owners, the same content is the same upload.
        tar.mode(tar::HeaderMode::Deterministic);
        tar.sparse(false);
        for entry in entries.iter().skip(1) {
            tar.append_path_with_name(entry.path(), entry.path().strip_prefix(&path).map_err(io::Error::other)?)?;
        }
        let upload = tar.into_inner()?.into_inner()?.upload();
        Ok(Self { name, upload, path: archive.to_path_buf(), archive: Some(archive) })
    }

    /// As a launch names it.
    pub fn with_token(&self, token: String) -> LocalFile {
        let file = SharedFile::uploaded(token, self.archive.is_some());
        LocalFile { name: self.name.clone(), source: FileSource::Shared(Box::new(file)) }
    }

    /// `watch` is given the file each time that it is opened to be sent.
    pub async fn send<R: io::Read + Send + 'static>(
        &self,
        client: &Client,
        watch: impl Fn(File) -> R,
    ) -> Result<LocalFile> {
        match client.upload(self.upload, || File::open(&self.path).map(&watch)).await {
            Ok(token) => Ok(self.with_token(token)),
            Err(Error::Refused { code, message }) => {
                Err(Error::Refused { code, message: format!("cannot upload {:?}: {message}", self.name) })
            }
            Err(other) => Err(other),
        }
    }
}

/// A local file whose name looks like one can be given as `./NAME`.
fn is_url(text: &str) -> bool {
    let is_scheme = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric());
    text.trim().split_once(":/").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// Errors do not quote the text, which may hold a password.
fn at_url(text: &str) -> std::result::Result<LocalFile, Invalid> {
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
