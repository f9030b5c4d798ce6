//! Decides when to take a snapshot, and how much of the log to purge after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::Notify;

use crate::log::Log;
use crate::types::Raft;

/// The log grows to this many times the snapshot, which bounds the share of all writing that snapshots take.
const LOG_TO_SNAPSHOT_RATIO: u64 = 4;
/// So many times the least interval is kept for a follower that is behind: what is committed while it installs a
/// snapshot must still be there afterwards.
const INTERVALS_KEPT_FOR_LAGGARDS: u64 = 256;

#[derive(Default)]
pub(crate) struct Growth {
    /// In bytes of log.
    least_interval: u64,
    since_snapshot: AtomicU64,
    snapshot_bytes: AtomicU64,
    due: Notify,
}

impl Growth {
    pub fn new(least_interval: u64) -> Self {
        Self { least_interval, ..Self::default() }
    }

    pub fn applied(&self, bytes: u64) {
        self.since_snapshot.fetch_add(bytes, Relaxed);
        if self.is_due() {
            self.due.notify_one();
        }
    }

    pub fn snapshot_began(&self) {
        self.since_snapshot.store(0, Relaxed);
    }

    pub fn snapshot_has(&self, bytes: u64) {
        self.snapshot_bytes.store(bytes, Relaxed);
    }

    fn is_due(&self) -> bool {
        let interval = (self.snapshot_bytes.load(Relaxed) * LOG_TO_SNAPSHOT_RATIO).max(self.least_interval);
        self.since_snapshot.load(Relaxed) >= interval
    }
}

pub(crate) async fn snapshot_when_due(raft: Raft, growth: Arc<Growth>) {
    loop {
        growth.due.notified().await;
        // openraft ignores the trigger while it builds one; the next entry then rings again.
        if growth.is_due() && raft.trigger().snapshot().await.is_err() {
            return;
        }
    }
}

pub(crate) async fn purge_after_snapshots(raft: Raft, log: Log, least_interval: u64) {
    let mut snapshots = raft.watch_snapshot_progress();
    while snapshots.changed().await.is_ok() {
        let Some(usual) = log.last_index_before(least_interval / 2) else { continue };
        let followers = raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let slowest = followers.values().map(|matched| matched.index().unwrap_or(0)).min().unwrap_or(usual);
        let last =
            usual.min(slowest).max(log.last_index_before(least_interval * INTERVALS_KEPT_FOR_LAGGARDS).unwrap_or(0));
        // openraft never purges past the snapshot.
        if raft.trigger().purge_log(last).await.is_err() {
            return;
        }
    }
}
