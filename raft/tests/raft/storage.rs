//! The store on a real disk.

use std::sync::Arc;

use hawser_host::Host;
use hawser_raft::storage::{Applier, Log, Types};
use hawser_raft::{Chunk, DiskStore, Member, ServerId, Store};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::group::List;

struct OnDisk;

impl StoreBuilder<Types, Log, Applier, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(DiskStore::open(folder.path()).unwrap());
        let applier = Applier::open(Host::system(), store.clone(), List::new(&store), 1 << 20).unwrap();
        Ok((folder, Log::open(store).unwrap(), applier))
    }
}

#[tokio::test]
async fn it_passes_openrafts_suite() {
    Host::system().scope(Suite::test_all(OnDisk)).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_with_any_byte_changed_or_missing_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(DiskStore::open(folder.path()).unwrap());
    let state = [Chunk { section: "list".into(), data: "command".into() }];
    hawser_raft::found(store.clone(), [(ServerId(1), Member::default())].into(), Box::new(state.into_iter()))
        .await
        .unwrap();
    let path = folder.path().join("snapshot");
    let open = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        let list = List::new(&store);
        Applier::open(Host::system(), store.clone(), list.clone(), 1 << 20).map(|_| list.commands.lock().clone())
    };
    let whole = std::fs::read(&path).unwrap();
    assert_eq!(open(&whole).unwrap(), ["command"]);
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        assert!(open(&changed).is_err(), "byte {at} changed");
        assert!(open(&whole[..at]).is_err(), "cut at {at}");
    }
}
