//! What a replica needs from a disk.

mod disk;
mod records;

use std::io::{self, Read, Write};
use std::ops::Range;

use bytes::Bytes;
use tokio::sync::oneshot;

pub use disk::DiskStore;

#[derive(Clone, Debug)]
pub enum Change {
    Put(Vec<u8>, Bytes),
    Remove(Vec<u8>),
}

/// Told once a commit is durable, or has failed.
pub type Flushed = Box<dyn FnOnce(io::Result<()>) + Send>;

/// An ordered map of records, and beside it a snapshot, and files of which Raft knows nothing.
pub trait Store: Send + Sync + 'static {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The first `limit` records with keys in the range, in order.
    fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>>;

    /// Makes changes that can be read at once, and that are durable with the next commit.
    fn write(&self, changes: Vec<Change>) -> io::Result<()>;

    /// Makes changes all or none, after those of earlier commits, and syncs them. It does not block.
    fn commit(&self, changes: Vec<Change>, flushed: Flushed);

    fn open_snapshot(&self) -> io::Result<Option<Box<dyn Read + Send>>>;

    fn draft(&self) -> io::Result<Box<dyn Draft>>;

    /// The names of the files.
    fn files(&self) -> io::Result<Vec<String>>;

    fn open_file(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>>;

    /// It may be back after a crash.
    fn remove_file(&self, name: &str) -> io::Result<()>;

    /// `None` if it is on no real disk. It blocks.
    fn space(&self) -> Option<Space> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub used_bytes: u64,
    pub free_bytes: u64,
}

/// A snapshot or a file being written. Dropping it leaves nothing.
pub trait Draft: Write + Send {
    /// Replaces the store's snapshot, atomically and durably.
    fn publish(self: Box<Self>) -> io::Result<()>;

    /// Makes it one of the store's files, atomically and durably.
    fn keep_as(self: Box<Self>, name: &str) -> io::Result<()>;

    /// Gives back what was written, without keeping it.
    fn reread(self: Box<Self>) -> io::Result<Box<dyn Read + Send>>;
}

/// Commits, and waits until that and every earlier write are durable.
pub(crate) async fn commit(store: &dyn Store, changes: Vec<Change>) -> io::Result<()> {
    let (flushed, result) = oneshot::channel();
    store.commit(changes, Box::new(|result| drop(flushed.send(result))));
    result.await.map_err(|_| io::Error::other("the store has stopped"))?
}

/// Every record with a key in `keys`, read a page at a time.
pub(crate) fn pages(
    store: std::sync::Arc<dyn Store>,
    keys: Range<Vec<u8>>,
    page: usize,
) -> impl Iterator<Item = io::Result<Vec<(Vec<u8>, Bytes)>>> + Send {
    let mut from = Some(keys.start);
    std::iter::from_fn(move || {
        let records = store.scan(&from.take()?..&keys.end, page);
        if let Ok(records) = &records {
            from = Some([&records.last()?.0, &[0][..]].concat());
        }
        Some(records)
    })
}
