//! Shared files, each fetched once for all the supervisors that want it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hawser_model::{SharedFile, Visibility};

use super::unpack::bring;
use crate::cache;

/// Gives the copy, and the lock that keeps it.
pub(super) fn fetch(cache: &Path, file: &SharedFile) -> io::Result<(PathBuf, File)> {
    let source = Path::new(&file.url.path);
    if file.url.scheme.as_deref().is_some_and(|scheme| scheme != "file") {
        return Err(io::Error::other("only file: URLs are supported"));
    }
    let name = source.file_name().filter(|_| source.is_absolute());
    let name = name.ok_or_else(|| io::Error::other("its path is not absolute"))?;
    let key = format!("{} {} {:?} {:?}", file.modified.0, file.unpack, file.pattern, file.url.path);
    let (folder, hold) = cache::get(cache, &key, |partial| {
        check_source(source, file)?;
        bring(source, &partial.join(name), file)?;
        // Again, so that a change during the copy is seen too.
        check_source(source, file)
    })?;
    Ok((folder.join(name), hold))
}

fn check_source(source: &Path, file: &SharedFile) -> io::Result<()> {
    let metadata = source.metadata()?;
    let modified = (metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000) as u64;
    // Some Java runtimes see only whole seconds.
    if ![modified, modified / 1000 * 1000].contains(&file.modified.0) {
        let expected = file.modified.0;
        return Err(io::Error::other(format!("it has changed: its time is {modified}, and {expected} was expected")));
    }
    let allows = |metadata: Metadata, bits: u32| metadata.permissions().mode() & bits == bits;
    let is_public = || {
        let bits = if metadata.is_dir() { 0o005 } else { 0o004 };
        allows(metadata.clone(), bits)
            && source.ancestors().skip(1).all(|it| it.metadata().is_ok_and(|it| allows(it, 0o001)))
    };
    match file.visibility != Visibility::Public || is_public() {
        true => Ok(()),
        false => Err(io::Error::other("it is to be shared with all users, and not all can read it")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, SystemTime};

    use hawser_model::{UnixMs, Unpack, Url};

    use super::*;
    use crate::cache::trim;

    fn source(folder: &Path, name: &str) -> SharedFile {
        let path = folder.join(name);
        fs::write(&path, [1; 100_000]).unwrap();
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(1500)).unwrap();
        SharedFile {
            url: Url { path: path.to_str().unwrap().into(), ..Url::default() },
            size: 0,
            modified: UnixMs(1500),
            unpack: Unpack::Never,
            pattern: None,
            visibility: Visibility::Private,
        }
    }

    #[test]
    fn a_file_is_fetched_once_and_kept_for_as_long_as_it_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, [used, idle]) = (folder.path().join("cache"), ["used", "idle"].map(|it| source(folder.path(), it)));
        let (kept, _hold) = fetch(&cache, &used).unwrap();
        let dropped = fetch(&cache, &idle).unwrap().0;
        fs::remove_file(&used.url.path).unwrap();
        assert_eq!(fetch(&cache, &used).unwrap().0, kept);
        trim(std::slice::from_ref(&cache), 1 << 20).unwrap();
        assert!(dropped.exists());
        // A process that another test is starting holds a copy of every open file for a moment.
        while dropped.exists() {
            trim(std::slice::from_ref(&cache), 0).unwrap();
        }
        assert_eq!(fs::read(kept).unwrap().len(), 100_000);
    }

    #[test]
    fn a_source_that_has_changed_or_is_not_public_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
        let file = source(folder.path(), "a");
        let cause = |file: SharedFile| fetch(&folder.path().join("cache"), &file).unwrap_err().to_string();
        assert!(cause(SharedFile { modified: UnixMs(1400), ..file.clone() }).contains("it has changed"));
        assert!(cause(SharedFile { visibility: Visibility::Public, ..file.clone() }).contains("not all can read it"));
        assert!(
            cause(SharedFile { url: Url { scheme: Some("hdfs".into()), ..file.url.clone() }, ..file })
                .contains("only file:")
        );
    }
}
