//! Copies or unpacks one shared file.
//!
//! The archive libraries pass over an entry that climbs out, or move it inside. Here it fails the container, by name.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use hawser_model::{Mebibytes, SharedFile, Unpack};
use regex_lite::Regex;
use tar::EntryType;
use walkdir::WalkDir;
use zip::ZipArchive;

/// What an entry takes on a disk even when it is empty.
const ENTRY_BYTES: u64 = 4096;
const LINK_BYTES: u64 = 4096;

/// What one shared file may still take.
pub(super) struct Room {
    whole: Mebibytes,
    left: u64,
}

impl Room {
    pub fn new(whole: Mebibytes) -> Self {
        Self { whole, left: whole.0.saturating_mul(1 << 20) }
    }

    /// No bytes stand for a new file or folder.
    pub fn take(&mut self, bytes: u64) -> io::Result<()> {
        let full = || io::Error::other(format!("it is larger than the node's whole cache, of {}", self.whole));
        self.left = self.left.checked_sub(if bytes == 0 { ENTRY_BYTES } else { bytes }).ok_or_else(full)?;
        Ok(())
    }
}

enum Format {
    Zip,
    Tar,
    TarGz,
}

fn format(file: &SharedFile) -> Option<Format> {
    let name = file.url.path.to_lowercase();
    let formats = [
        (".jar", Format::Zip),
        (".zip", Format::Zip),
        (".tar", Format::Tar),
        (".tar.gz", Format::TarGz),
        (".tgz", Format::TarGz),
    ];
    formats.into_iter().find(|(suffix, _)| file.unpack != Unpack::Never && name.ends_with(suffix)).map(|it| it.1)
}

pub(super) fn is_archive(file: &SharedFile) -> bool {
    format(file).is_some()
}

pub(super) fn bring(source: &Path, target: &Path, file: &SharedFile, room: Room) -> io::Result<()> {
    let (mut tree, open) = (Tree { root: target, room }, || File::open(source).map(BufReader::new));
    let Some(format) = format(file).filter(|_| source.is_file()) else { return tree.copy(source, Path::new("")) };
    fs::create_dir(target)?;
    match format {
        Format::Zip if file.unpack == Unpack::Pattern && file.url.path.to_lowercase().ends_with(".jar") => {
            let pattern = Regex::new(&format!("^(?:{})$", file.pattern.as_deref().unwrap_or(".*")));
            let pattern = pattern.map_err(|error| io::Error::other(format!("its pattern: {error}")))?;
            tree.unzip(ZipArchive::new(open()?)?, |name| pattern.is_match(name))?;
            tree.copy(source, source.file_name().unwrap_or_default().as_ref())
        }
        Format::Zip => tree.unzip(ZipArchive::new(open()?)?, |_| true),
        Format::Tar => tree.untar(open()?),
        Format::TarGz => tree.untar(MultiGzDecoder::new(open()?)),
    }
}

/// As in YARN, every file can be run, and none written.
pub(super) fn seal(target: &Path) -> io::Result<()> {
    for entry in WalkDir::new(target) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let mode = if entry.file_type().is_dir() { 0o755 } else { 0o555 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

/// Writes only beneath its root, and never through a link.
struct Tree<'a> {
    root: &'a Path,
    room: Room,
}

fn naming(entry: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("the entry {entry:?}: {error}"))
}

impl Tree<'_> {
    fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        match path.symlink_metadata() {
            Ok(it) if it.is_dir() => Ok(()),
            Ok(_) => Err(io::Error::other("it would be written through a link or a file")),
            Err(_) => self.room.take(0).and_then(|()| fs::create_dir(path)),
        }
    }

    /// Makes the folders above it.
    fn place(&mut self, name: &Path) -> io::Result<PathBuf> {
        let mut path = self.root.to_owned();
        for part in name.components().filter(|it| *it != Component::CurDir) {
            let Component::Normal(part) = part else { return Err(io::Error::other("it is named out of the archive")) };
            self.make_folder(&path)?;
            path.push(part);
        }
        Ok(path)
    }

    /// Of two entries with one name, the later stands.
    fn vacant_place(&mut self, name: &Path) -> io::Result<PathBuf> {
        let path = self.place(name)?;
        drop(fs::remove_file(&path));
        self.room.take(0).map(|()| path)
    }

    fn folder(&mut self, name: &Path) -> io::Result<()> {
        let path = self.place(name)?;
        self.make_folder(&path)
    }

    fn file(&mut self, name: &Path, content: impl Read) -> io::Result<File> {
        let mut file = File::create_new(self.vacant_place(name)?)?;
        let written = io::copy(&mut content.take(self.room.left + 1), &mut file)?;
        self.room.take(written.max(1)).map(|()| file)
    }

    /// A file, or a folder with all that it holds or links to.
    fn copy(&mut self, source: &Path, name: &Path) -> io::Result<()> {
        if self.root.starts_with(source) {
            return Err(io::Error::other("it holds the node's own data folder"));
        }
        for entry in WalkDir::new(source).follow_links(true) {
            let entry = entry?;
            let name = name.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
            match entry.file_type() {
                kind if kind.is_dir() => self.folder(&name)?,
                kind if kind.is_file() => drop(self.file(&name, File::open(entry.path())?)?),
                _ => return Err(io::Error::other(format!("{:?} is neither a file nor a folder", entry.path()))),
            }
        }
        Ok(())
    }

    fn unzip(&mut self, mut archive: ZipArchive<BufReader<File>>, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
        for position in 0..archive.len() {
            let entry = archive.by_index(position)?;
            let name = PathBuf::from(entry.name());
            let written = match () {
                () if !wanted(entry.name()) => Ok(()),
                // Some jars have an entry "/".
                () if entry.name() == "/" => Ok(()),
                () if entry.is_dir() => self.folder(&name),
                () if entry.is_symlink() => {
                    io::read_to_string(entry.take(LINK_BYTES)).and_then(|to| symlink(to, self.vacant_place(&name)?))
                }
                () => self.file(&name, entry).map(drop),
            };
            written.map_err(naming(&name))?;
        }
        Ok(())
    }

    fn untar(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            self.tar_entry(&name, entry).map_err(naming(&name))?;
        }
        Ok(())
    }

    fn tar_entry(&mut self, name: &Path, entry: tar::Entry<'_, impl Read>) -> io::Result<()> {
        let linked = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => self.folder(name),
            EntryType::Symlink => symlink(linked, self.vacant_place(name)?),
            EntryType::Link => fs::hard_link(self.place(&linked)?, self.vacant_place(name)?),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                // Python trusts a compiled file only while its source keeps its time.
                let modified = UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime().unwrap_or(0)));
                self.file(name, entry)?.set_modified(modified.unwrap_or(UNIX_EPOCH))
            }
            EntryType::XGlobalHeader => Ok(()),
            _ => Err(io::Error::other("it is neither a file, a folder nor a link")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use hawser_model::Url;

    use super::*;

    /// An entry with an arrow in its name is a link.
    fn unpacked(name: &str, entries: &[&str], unpack: Unpack) -> io::Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let (source, target) = (folder.path().join(name), folder.path().join("target"));
        let mut archive = zip::ZipWriter::new(File::create(&source).unwrap());
        let options = zip::write::SimpleFileOptions::default();
        for entry in entries {
            match entry.split_once(" -> ") {
                Some((name, to)) => archive.add_symlink(name, to, options).unwrap(),
                None => {
                    archive.start_file(*entry, options).unwrap();
                    archive.write_all(&[0; 300_000]).unwrap();
                }
            }
        }
        archive.finish().unwrap();
        let (url, pattern) = (Url { path: name.into(), ..Url::default() }, Some("(?:classes/|lib/|\\.\\.).*".into()));
        bring(&source, &target, &SharedFile { unpack, pattern, ..SharedFile::at(url) }, Room::new(Mebibytes(1)))?;
        let files = WalkDir::new(&target).sort_by_file_name().into_iter().flatten().filter(|it| it.path().is_file());
        Ok(files.map(|it| it.path().strip_prefix(&target).unwrap().to_str().unwrap().into()).collect())
    }

    #[test]
    fn an_archive_goes_by_its_suffix_and_a_pattern_keeps_the_jar() {
        let entries = ["lib/a.jar", "x/lib/b"];
        assert_eq!(unpacked("job.jar", &entries, Unpack::Pattern).unwrap(), ["job.jar", "lib/a.jar"]);
        assert_eq!(unpacked("JOB.ZIP", &entries, Unpack::Pattern).unwrap(), entries);
        assert_eq!(unpacked("job.jar", &entries, Unpack::Archive).unwrap(), entries);
        assert_eq!(unpacked("job.rar", &entries, Unpack::Archive).unwrap(), [""]);
        assert_eq!(unpacked("job.jar", &entries, Unpack::Never).unwrap(), [""]);
        assert_eq!(unpacked("a.zip", &["a -> b", "b"], Unpack::Archive).unwrap(), ["a", "b"]);
    }

    #[test]
    fn an_entry_that_climbs_out_or_passes_the_limit_is_refused_by_name() {
        for (entries, unpack, cause) in [
            (&["../out"][..], Unpack::Archive, "\"../out\": it is named out"),
            (&["../out"], Unpack::Pattern, "\"../out\": it is named out"),
            (&["up -> ..", "up/out"], Unpack::Archive, "\"up/out\": it would be written through a link"),
            (&["a", "b", "c", "d"], Unpack::Archive, "\"d\": it is larger than the node's whole cache"),
        ] {
            let error = unpacked("job.jar", entries, unpack).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
