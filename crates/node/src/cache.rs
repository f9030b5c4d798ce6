//! Folders that are filled once for all the supervisors that want them.
//!
//! An entry is a folder. Whoever uses it holds a shared lock on that, whoever fills it a lock on its file `lock`, and it
//! is removed only under an exclusive lock. The kernel drops the locks of a process that dies.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hawser_host::Host;
use hawser_model::Mebibytes;
use rustix::fs::{Mode, OFlags};
use walkdir::WalkDir;

use crate::local::{entries, remove};

const WHOLE: &str = "whole";
const PARTIAL: &str = "partial";
const DOOMED: &str = "doomed";
const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Gives the folder, and the lock that keeps it. If it is not there yet, `fill` is given an empty one.
pub(crate) fn get(cache: &Path, key: &str, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<(PathBuf, File)> {
    let (entry, hold) = Entry::hold(cache, key)?;
    entry.fill(fill).map(|()| (entry.whole(), hold))
}

/// For one process to hold while another fills it.
pub(crate) struct Entry(pub PathBuf);

impl Entry {
    /// Also gives the lock that keeps it.
    pub fn hold(cache: &Path, key: &str) -> io::Result<(Self, File)> {
        // Nothing here is synced, so a copy from before the machine restarted may be torn, and is never used again.
        let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
        let entry = cache.join(&blake3::hash(format!("{boot} {key}").as_bytes()).to_hex()[..32]);
        let hold = hold(&entry)?;
        hold.set_modified(SystemTime::now()).map(|()| (Self(entry), hold))
    }

    /// It is not there until it has been filled.
    pub fn whole(&self) -> PathBuf {
        self.0.join(WHOLE)
    }

    /// Does nothing if another has done it, or waits for one that is doing it.
    pub fn fill(&self, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let turn = File::create(self.0.join("lock"))?;
        turn.lock()?;
        if self.whole().try_exists()? {
            return Ok(());
        }
        let partial = self.0.join(PARTIAL);
        [&partial, &self.0.join(DOOMED)].into_iter().try_for_each(|it| remove(it))?;
        fs::create_dir(&partial)?;
        fill(&partial).inspect_err(|_| drop(remove(&partial)))?;
        fs::rename(partial, self.whole())
    }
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

pub(crate) async fn trim_regularly(
    host: Host,
    caches: impl Fn() -> Vec<PathBuf> + Clone + Send + 'static,
    size: Mebibytes,
) {
    loop {
        let caches = caches.clone();
        if let Err(error) = host.blocking(move || trim(&caches(), size.0.saturating_mul(1 << 20))).await {
            tracing::warn!(%error, "cannot trim a cache");
        }
        tokio::time::sleep(TRIM_EVERY).await;
    }
}

/// Removes what has gone unused for longest, until the rest is within `bytes` or in use. A cache may belong to a
/// container's account, so this follows no link.
pub(crate) fn trim(caches: &[PathBuf], bytes: u64) -> io::Result<()> {
    let mut all = Vec::new();
    for entry in caches.iter().flat_map(|cache| entries(cache).unwrap_or_default()) {
        let files =
            WalkDir::new(&entry).follow_root_links(false).into_iter().flatten().filter_map(|it| it.metadata().ok());
        all.push((entry.symlink_metadata()?.modified()?, files.map(|it| it.blocks() * 512).sum::<u64>(), entry));
    }
    all.sort();
    let mut total: u64 = all.iter().map(|(_, size, _)| size).sum();
    for (_, size, entry) in all {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if total > bytes
            && let Ok(folder) = rustix::fs::open(&entry, flags, Mode::empty()).map(File::from)
            && folder.try_lock().is_ok()
        {
            // First, so that a removal that is cut short leaves nothing that looks whole.
            let _ = rustix::fs::renameat(&folder, WHOLE, &folder, DOOMED);
            remove(&entry)?;
            total -= size;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_filled_once_and_kept_for_as_long_as_it_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let (caches, fill) = ([folder.path().to_owned()], |it: &Path| fs::write(it.join("a"), [1; 100_000]));
        let ((used, _hold), idle) = (get(&caches[0], "used", fill).unwrap(), get(&caches[0], "idle", fill).unwrap().0);
        assert_eq!(get(&caches[0], "used", |_| panic!("it is filled again")).unwrap().0, used);
        trim(&caches, 1 << 20).unwrap();
        assert!(idle.exists());
        // A process that another test is starting holds a copy of every open file for a moment.
        while idle.exists() {
            trim(&caches, 0).unwrap();
        }
        assert_eq!(fs::read(used.join("a")).unwrap().len(), 100_000);
    }
}
