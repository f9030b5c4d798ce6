//! Shared files, each fetched once for all the supervisors that want it.
//!
//! An entry is a folder. Whoever uses it holds a shared lock on that, whoever fetches into it a lock on its file `lock`,
//! and it is removed only under an exclusive lock. The kernel drops the locks of a process that dies.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hawser_host::Host;
use hawser_model::{Mebibytes, SharedFile, Visibility};
use walkdir::WalkDir;

use super::unpack::bring;
use crate::local::{Local, entries, remove};

const WHOLE: &str = "whole";
const PARTIAL: &str = "partial";
const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Gives the copy, and the lock that keeps it.
pub(super) fn fetch(cache: &Path, file: &SharedFile) -> io::Result<(PathBuf, File)> {
    let source = Path::new(&file.url.path);
    if file.url.scheme.as_deref().is_some_and(|scheme| scheme != "file") {
        return Err(io::Error::other("only file: URLs are supported"));
    }
    let name = source.file_name().filter(|_| source.is_absolute());
    let name = name.ok_or_else(|| io::Error::other("its path is not absolute"))?;
    let entry = cache.join(entry_name(file)?);
    let hold = hold(&entry)?;
    let copy = entry.join(WHOLE).join(name);
    if !copy.try_exists()? {
        let turn = File::create(entry.join("lock"))?;
        turn.lock()?;
        if !copy.try_exists()? {
            let partial = entry.join(PARTIAL);
            remove(&partial)?;
            fs::create_dir(&partial)?;
            check_source(source, file)?;
            bring(source, &partial.join(name), file)?;
            // Again, so that a change during the copy is seen too.
            check_source(source, file)?;
            fs::rename(partial, entry.join(WHOLE))?;
        }
    }
    hold.set_modified(SystemTime::now())?;
    Ok((copy, hold))
}

/// Nothing here is synced, so a copy from before the machine restarted may be torn, and is never used again.
fn entry_name(file: &SharedFile) -> io::Result<String> {
    let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
    let SharedFile { url, modified, unpack, pattern, .. } = file;
    let key = format!("{boot} {} {unpack} {pattern:?} {:?}", modified.0, url.path);
    Ok(blake3::hash(key.as_bytes()).to_hex()[..32].to_owned())
}

fn hold(entry: &Path) -> io::Result<File> {
    loop {
        fs::create_dir_all(entry)?;
        // It may be removed between any two of these steps.
        match File::open(entry).and_then(|folder| folder.lock_shared().map(|()| folder)) {
            Ok(folder) if folder.metadata()?.nlink() > 0 => return Ok(folder),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Ok(_) | Err(_) => {}
        }
    }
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

pub(crate) async fn trim_regularly(host: Host, local: Local, size: Mebibytes) {
    loop {
        let local = local.clone();
        if let Err(error) = host.blocking(move || trim(&local.lasting_caches()?, size.0 << 20)).await {
            tracing::warn!(%error, "cannot trim the cache of shared files");
        }
        tokio::time::sleep(TRIM_EVERY).await;
    }
}

/// Removes what has gone unused for longest, until the rest is within `bytes` or in use.
fn trim(caches: &[PathBuf], bytes: u64) -> io::Result<()> {
    let mut all = Vec::new();
    for entry in caches.iter().map(|cache| entries(cache)).collect::<io::Result<Vec<_>>>()?.concat() {
        let files = WalkDir::new(&entry).into_iter().flatten().filter_map(|it| it.metadata().ok());
        all.push((entry.metadata()?.modified()?, files.map(|it| it.blocks() * 512).sum::<u64>(), entry));
    }
    all.sort();
    let mut total: u64 = all.iter().map(|(_, size, _)| size).sum();
    for (_, size, entry) in all {
        if total > bytes
            && let folder = File::open(&entry)?
            && folder.try_lock().is_ok()
        {
            // First, so that a removal that is cut short leaves nothing that looks whole.
            drop(remove(&entry.join(PARTIAL)).and_then(|()| fs::rename(entry.join(WHOLE), entry.join(PARTIAL))));
            remove(&entry)?;
            total -= size;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hawser_model::{UnixMs, Unpack, Url};

    use super::*;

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
