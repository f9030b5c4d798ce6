//! The store on a real disk.

use std::process::Command;
use std::sync::Arc;

use hawser_host::Host;
use hawser_raft::storage::{Applier, Log, Types};
use hawser_raft::{Change, Chunk, DiskStore, Member, ServerId, Store};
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

#[test]
fn a_store_that_has_gone_back_in_time_is_refused_and_one_that_only_lost_its_newest_record_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let commit = |change: Change| {
        let (flushed, result) = std::sync::mpsc::channel();
        DiskStore::open(folder.path())?.commit(vec![change], Box::new(move |result| flushed.send(result).unwrap()));
        result.recv().unwrap()
    };
    let copy = |from: &str, to: &str| {
        assert!(Command::new("cp").args(["-rT", from, to]).current_dir(&folder).status().unwrap().success())
    };
    commit(Change::Put("a".into(), "1".into())).unwrap();
    copy("records", "earlier");
    commit(Change::Put("b".into(), "2".into())).unwrap();
    commit(Change::Remove("b".into())).unwrap();
    commit(Change::Put("c".into(), "3".into())).unwrap();
    std::fs::remove_dir_all(folder.path().join("records")).unwrap();
    copy("earlier", "records");
    assert_eq!(commit(Change::Remove("a".into())).unwrap_err().to_string(), "it has lost its last 3 syncs");
}

/// What a power cut just after a start leaves: sled has folded its log into its snapshot, and the new log has no name yet.
#[test]
fn a_start_that_finds_none_of_sleds_logs_does_not_lose_the_store_for_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let put = |keys: std::ops::Range<u8>| {
        let (store, (flushed, result)) = (DiskStore::open(folder.path()).unwrap(), std::sync::mpsc::channel());
        let changes = keys.map(|key| Change::Put(vec![key], "value".into())).collect();
        store.commit(changes, Box::new(move |result| flushed.send(result).unwrap()));
        result.recv().unwrap().unwrap();
    };
    put(0..50);
    drop(DiskStore::open(folder.path()).unwrap());
    let files = std::fs::read_dir(folder.path().join("records/metadata")).unwrap().flatten();
    let logs = Vec::from_iter(files.filter(|file| file.file_name().to_string_lossy().starts_with("log_")));
    assert_eq!(Vec::from_iter(logs.iter().map(|log| log.metadata().unwrap().len())), [0]);
    std::fs::remove_file(logs[0].path()).unwrap();
    put(50..51);
    assert_eq!(DiskStore::open(folder.path()).unwrap().scan(&[0][..]..&[100], 100).unwrap().len(), 51);
}

fn commit_to(store: &DiskStore, changes: Vec<Change>) {
    let (flushed, result) = std::sync::mpsc::channel();
    store.commit(changes, Box::new(move |result| flushed.send(result).unwrap()));
    result.recv().unwrap().unwrap();
}

fn files_under(folder: &std::path::Path) -> std::collections::BTreeMap<std::path::PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
    files.map(|it| (it.path().strip_prefix(folder).unwrap().into(), std::fs::read(it.path()).unwrap())).collect()
}

#[test]
fn a_scan_saves_nothing_so_it_cannot_save_half_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path()).unwrap();
    let before = files_under(folder.path());
    store.write(vec![Change::Put("a".into(), "1".into())]).unwrap();
    assert_eq!(store.scan(&b"a"[..]..b"b", 10).unwrap().len(), 1);
    assert!(files_under(folder.path()) == before);
}

/// Pages of every size, most of them freed, so that sled has some to move at its next flush.
#[test]
fn a_store_with_any_page_file_overwritten_is_refused_or_whole_and_never_hangs() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path()).unwrap();
    let value =
        |key: u8| Vec::from_iter((0..u32::from(key % 16) * 8).map(|at| at.wrapping_mul(at + u32::from(key)) as u8));
    commit_to(&store, (0..=120).map(|key| Change::Put(vec![key], value(key).into())).collect());
    commit_to(&store, (0..=100).map(|key| Change::Remove(vec![key])).collect());
    let files = files_under(folder.path());
    let mut refusals = 0;
    for spoiled in files.keys().filter(|path| path.starts_with("records/slabs") && !files[*path].is_empty()) {
        let copy = tempfile::tempdir().unwrap();
        for (path, bytes) in &files {
            std::fs::create_dir_all(copy.path().join(path).parent().unwrap()).unwrap();
            let bytes = if path == spoiled { &vec![0x5a; bytes.len()] } else { bytes };
            std::fs::write(copy.path().join(path), bytes).unwrap();
        }
        match DiskStore::open(copy.path()) {
            Ok(store) => assert_eq!(store.scan(&[0][..]..&[121], 200).unwrap().len(), 20, "{spoiled:?}"),
            Err(error) if error.to_string().contains("nothing was read") => panic!("{spoiled:?}: {error}"),
            Err(_) => refusals += 1,
        }
    }
    assert!(refusals > 0);
}
