//! A server's disk. It outlives its process, and keeps only what was synced.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_raft::{Change, Draft, Flushed, Store};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// Each sync takes up to this long.
    Slow(Duration),
    Full,
    /// Writes fail, though they may have landed.
    Failing,
}

type Records = BTreeMap<Vec<u8>, Bytes>;

#[derive(Default)]
struct Platter {
    records: Records,
    snapshot: Option<Bytes>,
    files: BTreeMap<String, Bytes>,
    fault: Option<DiskFault>,
    has_failed: bool,
}

/// Clones are handles to the same disk.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<Platter>>);

fn apply(records: &mut Records, changes: &[Change]) {
    for change in changes {
        match change {
            Change::Put(key, value) => records.insert(key.clone(), value.clone()),
            Change::Remove(key) => records.remove(key),
        };
    }
}

impl Disk {
    pub fn set_fault(&self, fault: Option<DiskFault>) {
        self.0.lock().fault = fault;
    }

    /// Whether a write has failed since it was last mounted.
    pub fn has_failed(&self) -> bool {
        self.0.lock().has_failed
    }

    /// The store as one process sees it, until that process is killed.
    pub fn mount(&self, process: &Process) -> Arc<dyn Store> {
        self.0.lock().has_failed = false;
        let (commits, queue) = mpsc::unbounded_channel();
        let cache = Arc::new(Mutex::new(Cache { records: self.0.lock().records.clone(), unsynced: Vec::new() }));
        process.host().detach(self.clone().flush(process.clone(), cache.clone(), queue));
        Arc::new(Mounted { disk: self.clone(), cache, commits })
    }

    fn check_writable(&self) -> io::Result<()> {
        let mut platter = self.0.lock();
        platter.has_failed |= matches!(platter.fault, Some(DiskFault::Full | DiskFault::Failing));
        match platter.fault {
            Some(DiskFault::Full) => Err(io::ErrorKind::StorageFull.into()),
            Some(DiskFault::Failing) => Err(io::Error::other("input/output error")),
            Some(DiskFault::Slow(_)) | None => Ok(()),
        }
    }

    async fn flush(
        self,
        process: Process,
        cache: Arc<Mutex<Cache>>,
        mut queue: mpsc::UnboundedReceiver<(Vec<Change>, Flushed)>,
    ) {
        let (world, mut commits, mut failure) = (process.world(), Vec::new(), None);
        while queue.recv_many(&mut commits, usize::MAX).await > 0 {
            commits.iter().for_each(|(changes, _)| cache.lock().write(changes));
            let changes = std::mem::take(&mut cache.lock().unsynced);
            let fault = self.0.lock().fault;
            let most = if let Some(DiskFault::Slow(most)) = fault { most.as_millis() as u64 } else { 3 };
            // A crash during a sync leaves all of it or none.
            let lands_early = world.chance(30) && failure.is_none() && fault != Some(DiskFault::Full);
            if lands_early {
                apply(&mut self.0.lock().records, &changes);
            }
            tokio::time::sleep(world.millis(1..=most.max(1))).await;
            failure = failure.or(self.check_writable().err().map(|error| error.kind()));
            if failure.is_none() {
                apply(&mut self.0.lock().records, &changes);
            }
            commits.drain(..).for_each(|(_, flushed)| flushed(failure.map_or(Ok(()), |kind| Err(kind.into()))));
        }
    }
}

struct Cache {
    records: Records,
    unsynced: Vec<Change>,
}

impl Cache {
    fn write(&mut self, changes: &[Change]) {
        apply(&mut self.records, changes);
        self.unsynced.extend_from_slice(changes);
    }
}

struct Mounted {
    disk: Disk,
    cache: Arc<Mutex<Cache>>,
    commits: mpsc::UnboundedSender<(Vec<Change>, Flushed)>,
}

impl Store for Mounted {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.cache.lock().records.get(key).cloned())
    }

    fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let cache = self.cache.lock();
        let found = cache.records.range::<[u8], _>((Bound::Included(keys.start), Bound::Excluded(keys.end)));
        Ok(found.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        self.cache.lock().write(&changes);
        Ok(())
    }

    fn commit(&self, changes: Vec<Change>, flushed: Flushed) {
        drop(self.commits.send((changes, flushed)));
    }

    fn open_snapshot(&self) -> io::Result<Option<Box<dyn Read + Send>>> {
        Ok(self.disk.0.lock().snapshot.clone().map(|snapshot| Box::new(Cursor::new(snapshot)) as _))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Ok(Box::new(DraftFile { disk: self.disk.clone(), bytes: Vec::new() }))
    }

    fn files(&self) -> io::Result<Vec<String>> {
        Ok(self.disk.0.lock().files.keys().cloned().collect())
    }

    fn open_file(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        Ok(self.disk.0.lock().files.get(name).cloned().map(|bytes| Box::new(Cursor::new(bytes)) as _))
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        self.disk.0.lock().files.remove(name);
        Ok(())
    }
}

struct DraftFile {
    disk: Disk,
    bytes: Vec<u8>,
}

impl Write for DraftFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.check_writable().and_then(|()| self.bytes.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for DraftFile {
    fn publish(self: Box<Self>) -> io::Result<()> {
        self.disk.check_writable().map(|()| self.disk.0.lock().snapshot = Some(self.bytes.into()))
    }

    fn keep_as(self: Box<Self>, name: &str) -> io::Result<()> {
        self.disk.check_writable().map(|()| _ = self.disk.0.lock().files.insert(name.into(), self.bytes.into()))
    }

    fn reread(self: Box<Self>) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.bytes)))
    }
}
