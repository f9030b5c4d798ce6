//! The log and the vote. Compaction keeps the log small, so all of it is held in memory, and the store is read
//! only at the start.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;

use crate::store::{self, Change, Store};
use crate::types::{Entry, LogId, Types, Vote, weight};
use crate::wire::{damaged, pb, required};

const ENTRY_PREFIX: u8 = b'l';
const PURGED: &[u8] = b"m-purged";
const VOTE: &[u8] = b"m-vote";
/// What one message to a follower carries, past its first entry. A heartbeat may have to wait behind it.
const BYTES_PER_APPEND: u64 = 1 << 20;

#[derive(Clone)]
pub struct Log {
    store: Arc<dyn Store>,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    vote: Option<Vote>,
    purged: Option<LogId>,
    committed: Option<LogId>,
    entries: VecDeque<Entry>,
}

impl Held {
    fn last(&self) -> Option<LogId> {
        self.entries.back().map(|entry| entry.log_id).or(self.purged)
    }

    /// How many held entries come before `index`.
    fn position(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.log_id.index < index)
    }

    fn range(&self, indexes: &impl RangeBounds<u64>) -> impl Iterator<Item = &Entry> {
        let start = match indexes.start_bound() {
            Bound::Included(&index) => self.position(index),
            Bound::Excluded(&index) => self.position(index.saturating_add(1)),
            Bound::Unbounded => 0,
        };
        self.entries.range(start..).take_while(|entry| indexes.contains(&entry.log_id.index))
    }
}

fn key(entry: &Entry) -> Vec<u8> {
    [&[ENTRY_PREFIX], &entry.log_id.index.to_be_bytes()[..]].concat()
}

fn put(key: &[u8], message: impl Message) -> Change {
    Change::Put(key.to_vec(), message.encode_to_vec().into())
}

impl Log {
    pub fn open(store: Arc<dyn Store>) -> io::Result<Self> {
        let mut held = Held {
            vote: store.get(VOTE)?.map(pb::Vote::decode).transpose()?.map(Into::into),
            purged: store.get(PURGED)?.map(pb::LogId::decode).transpose()?.map(Into::into),
            ..Held::default()
        };
        for page in store::pages(store.clone(), vec![ENTRY_PREFIX]..vec![ENTRY_PREFIX + 1], 1024) {
            for (_, value) in page? {
                let stored = pb::StoredEntry::decode(value)?;
                let entry = Entry::try_from(required::<_, pb::Entry>(stored.entry, "entry")?)?;
                if entry.log_id.index != held.last().next_index() {
                    return Err(damaged(format_args!("the log lacks entry {}", held.last().next_index())));
                }
                held.committed = held.committed.max(stored.committed.map(Into::into));
                held.entries.push_back(entry);
            }
        }
        Ok(Self { store, held: Arc::new(Mutex::new(held)) })
    }

    pub(crate) fn last(&self) -> Option<LogId> {
        self.held.lock().last()
    }

    pub(crate) fn has_vote(&self) -> bool {
        self.held.lock().vote.is_some()
    }

    /// The last index that can be purged while the newest `bytes` of the log stay.
    pub(crate) fn last_index_before(&self, bytes: u64) -> Option<u64> {
        let mut newer = 0;
        let held = self.held.lock();
        let beyond = held.entries.iter().rev().find(|entry| {
            let is_beyond = newer >= bytes;
            newer += weight(entry);
            is_beyond
        });
        beyond.map(|entry| entry.log_id.index)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        indexes: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.held.lock().range(&indexes).cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            let had_room = bytes < BYTES_PER_APPEND;
            bytes += weight(entry);
            had_room
        };
        Ok(self.held.lock().range(&(start..end)).take_while(fits).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.held.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let held = self.held.lock();
        Ok(LogState { last_purged_log_id: held.purged, last_log_id: held.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.held.lock().vote = Some(*vote);
        store::commit(&*self.store, vec![put(VOTE, pb::Vote::from(*vote))]).await
    }

    /// It reaches the disk inside the next entry, which costs no write of its own.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.held.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.held.lock().committed)
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut changes = Vec::new();
        let mut held = self.held.lock();
        for entry in entries {
            let committed = held.committed.min(held.last()).map(Into::into);
            changes.push(put(&key(&entry), pb::StoredEntry { entry: Some((&entry).into()), committed }));
            held.entries.push_back(entry);
        }
        drop(held);
        self.store.commit(changes, Box::new(|result| flushed.io_completed(result)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let changes = {
            let mut held = self.held.lock();
            let kept = held.position(last.next_index());
            held.entries.drain(kept..).map(|entry| Change::Remove(key(&entry))).collect()
        };
        store::commit(&*self.store, changes).await
    }

    /// It does not wait for the disk: a purge that a crash undoes is only done again, and a failure to write also
    /// fails the next append.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut held = self.held.lock();
        let gone = held.position(last.index + 1);
        let mut changes: Vec<_> = held.entries.drain(..gone).map(|entry| Change::Remove(key(&entry))).collect();
        changes.push(put(PURGED, pb::LogId::from(last)));
        held.purged = Some(last);
        drop(held);
        self.store.commit(changes, Box::new(drop));
        Ok(())
    }
}
