//! Brings a container's files into its working folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hawser_model::{FileSource, LocalFile};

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
        FileSource::Shared(_) => Ok(()),
    }
}

/// Gives a file or folder of the cache a second name, which takes no room and outlasts the first.
pub(super) fn link_tree(source: &Path, target: &Path) -> io::Result<()> {
    if !source.symlink_metadata()?.is_dir() {
        return fs::hard_link(source, target);
    }
    fs::create_dir(target)?;
    fs::read_dir(source)?.try_for_each(|it| it.and_then(|it| link_tree(&it.path(), &target.join(it.file_name()))))
}
