//! Brings a container's files into its working folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hawser_model::{FileSource, LocalFile, UnixMs};

const MODE: u32 = 0o700;

/// A shared file gets only the folders above it: see [`link_tree`].
pub(super) fn localize(file: &LocalFile, work: &Path) -> io::Result<()> {
    let target = work.join(&file.name);
    fs::create_dir_all(target.parent().unwrap_or(work))?;
    match &file.source {
        FileSource::Folder => fs::create_dir_all(&target),
        FileSource::Inline(content) => {
            fs::write(&target, content)?;
            fs::set_permissions(&target, Permissions::from_mode(MODE))
        }
        FileSource::Path { path, modified } => copy(Path::new(path), *modified, &target).map_err(|error| {
            io::Error::new(error.kind(), format!("{path}, which the node must be able to read: {error}"))
        }),
        FileSource::Shared(_) => Ok(()),
    }
}

fn copy(source: &Path, modified: UnixMs, target: &Path) -> io::Result<()> {
    copy_tree(source, target)?;
    // Afterwards, so that a change during the copy is seen too.
    match hawser_client::job::last_modified(source)? == modified {
        true => Ok(()),
        false => Err(io::Error::other("it has changed since the application was submitted")),
    }
}

/// Copies a file, or a folder with all that it holds or links to.
fn copy_tree(source: &Path, target: &Path) -> io::Result<()> {
    if target.starts_with(source) {
        return Err(io::Error::other("it holds the node's own data folder"));
    }
    for entry in walkdir::WalkDir::new(source).follow_links(true) {
        let entry = entry?;
        let inside = entry.path().strip_prefix(source).map_err(io::Error::other)?;
        let copy = if entry.depth() == 0 { target.to_owned() } else { target.join(inside) };
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir(&copy)?,
            kind if kind.is_file() => drop(fs::copy(entry.path(), &copy)?),
            _ => return Err(io::Error::other(format!("{} is neither a file nor a folder", entry.path().display()))),
        }
        fs::set_permissions(&copy, Permissions::from_mode(MODE))?;
    }
    Ok(())
}

/// Gives a file or folder of the cache a second name, which takes no room and outlasts the first.
pub(super) fn link_tree(source: &Path, target: &Path) -> io::Result<()> {
    if !source.symlink_metadata()?.is_dir() {
        return fs::hard_link(source, target);
    }
    fs::create_dir(target)?;
    fs::read_dir(source)?.try_for_each(|it| it.and_then(|it| link_tree(&it.path(), &target.join(it.file_name()))))
}
