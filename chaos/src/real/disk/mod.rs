//! A file system that keeps only what was synced. `kill -9` leaves the page cache whole, so it proves nothing of syncs.

mod fuse;
mod tree;

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use tree::{ROOT, Tree};

/// Mounted until it is dropped. What it holds is in memory, and goes with it.
pub(super) struct FaultyDisk {
    tree: Arc<Mutex<Tree>>,
    _session: fuser::BackgroundSession,
}

impl FaultyDisk {
    /// Why no such disk can be mounted here, if none can.
    pub fn obstacle() -> Option<String> {
        let mounted = tempfile::tempdir().and_then(|folder| Self::mount_over(folder.path(), 0).map(drop));
        mounted
            .err()
            .map(|error| format!("a FUSE file system cannot be mounted ({error}); it takes root, or fusermount3"))
    }

    /// Takes the place of a folder, with what is in it.
    pub fn mount_over(folder: &Path, seed: u64) -> io::Result<Self> {
        let mut tree = Tree::new(seed);
        tree.load(ROOT, folder)?;
        let tree = Arc::new(Mutex::new(tree));
        Ok(Self { _session: fuser::spawn_mount(fuse::Mounted(tree.clone()), folder, &fuser::Config::default())?, tree })
    }

    /// From now on nothing is written or synced.
    pub fn lose_power(&self) {
        self.tree.lock().is_dark = true;
    }

    /// Drops, keeps or tears each write that was not synced. Nothing may have a file open.
    pub fn regain_power(&self) {
        self.tree.lock().settle();
    }

    pub fn set_full(&self, is_full: bool) {
        self.tree.lock().is_full = is_full;
    }
}
