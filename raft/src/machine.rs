//! Feeds committed commands to a state machine in memory, and keeps that machine's snapshots.

use std::any::Any;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hawser_host::Host;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;

use crate::compaction::Growth;
use crate::history::{self, History};
use crate::snapshot::{self, Chunks, Writer};
use crate::store::{self, Draft, Store};
use crate::types::{LogId, ServerId, Snapshot, SnapshotMeta, StoredMembership, Types, weight};
use crate::wire::pb::Chunk;
use crate::wire::pb::snapshot_frame::Frame;

/// What applying a command gave, for its proposer. It is untyped so that openraft is compiled once, in this crate.
pub type Outcome = Box<dyn Any + Send + Sync>;

/// The state as it was at one moment, encoded a chunk at a time on another thread while `apply` goes on.
pub type Checkpoint = Box<dyn Iterator<Item = Chunk> + Send>;

pub trait StateMachine: Send + Sync + 'static {
    /// Must give equal states on every replica. An error stops this replica.
    fn apply(&self, index: u64, command: Bytes) -> io::Result<Outcome>;

    /// Must be quick: commands wait for it.
    fn checkpoint(&self) -> Checkpoint;

    /// Reads every chunk, and replaces the state. On an error the state must stay as it was.
    fn restore(&self, chunks: &mut dyn Iterator<Item = io::Result<Chunk>>) -> io::Result<()>;

    /// What to tell a server that asks how this one stands.
    fn remark(&self, _asker: ServerId) -> Bytes {
        Bytes::new()
    }
}

pub struct Applier {
    shelf: Arc<Shelf>,
    machine: Arc<dyn StateMachine>,
    applied: SnapshotMeta,
}

/// Where snapshots are put.
struct Shelf {
    host: Host,
    store: Arc<dyn Store>,
    growth: Arc<Growth>,
    /// What the published snapshot covers. Locked while one is published.
    published: Mutex<Option<LogId>>,
}

impl Shelf {
    async fn publish(self: &Arc<Self>, last: Option<LogId>, (draft, bytes): (Box<dyn Draft>, u64)) -> io::Result<()> {
        // From now on the log up to here is never applied again, so the history that it wrote must be safe first.
        store::commit(&*self.store, Vec::new()).await?;
        let shelf = self.clone();
        let publish = move || {
            let mut published = shelf.published.lock();
            // One that we built can be overtaken by one that the leader sent.
            if last >= *published {
                draft.publish()?;
                *published = last;
                shelf.growth.snapshot_has(bytes);
            }
            Ok(())
        };
        self.host.blocking(publish).await
    }

    async fn current(&self) -> io::Result<Option<Snapshot>> {
        let store = self.store.clone();
        let open = move || {
            let Some((meta, chunks)) = store.open_snapshot()?.map(snapshot::read).transpose()? else { return Ok(None) };
            let snapshot: Chunks = Box::new(chunks.chain(History::new(store).export()));
            Ok(Some(Snapshot { meta, snapshot }))
        };
        self.host.blocking(open).await
    }
}

pub(crate) fn write_checkpoint(
    store: &dyn Store,
    meta: &SnapshotMeta,
    mut checkpoint: Checkpoint,
) -> io::Result<(Box<dyn Draft>, u64)> {
    let mut writer = Writer::new(store)?;
    writer.write(snapshot::header(meta))?;
    checkpoint.try_for_each(|chunk| writer.write(Frame::Chunk(chunk)))?;
    writer.finish()
}

impl Applier {
    /// Restores `machine` from the store's snapshot, if there is one. It blocks.
    pub fn open(
        host: Host,
        store: Arc<dyn Store>,
        machine: Arc<dyn StateMachine>,
        snapshot_after_bytes: u64,
    ) -> io::Result<Self> {
        let growth = Arc::new(Growth::new(snapshot_after_bytes));
        let mut applied = SnapshotMeta::default();
        if let Some((meta, chunks)) = store.open_snapshot()?.map(snapshot::read).transpose()? {
            let mut bytes = 0;
            machine
                .restore(&mut chunks.inspect(|chunk| bytes += chunk.as_ref().map_or(0, |it| it.data.len() as u64)))?;
            growth.snapshot_has(bytes);
            applied = meta;
        }
        let shelf = Arc::new(Shelf { host, store, growth, published: Mutex::new(applied.last_log_id) });
        Ok(Self { shelf, machine, applied })
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.applied.last_log_id.is_none()
    }

    pub(crate) fn growth(&self) -> Arc<Growth> {
        self.shelf.growth.clone()
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Chunks;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.shelf.growth.applied(weight(&entry));
            let outcome = match entry.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(command) => Some(self.machine.apply(entry.log_id.index, command.0)?),
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                    None
                }
            };
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.shelf.growth.snapshot_began();
        Builder {
            shelf: self.shelf.clone(),
            meta: self.applied.clone(),
            state: Mutex::new(Some(self.machine.checkpoint())),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, chunks: Chunks) -> io::Result<()> {
        let (store, machine, header) = (self.shelf.store.clone(), self.machine.clone(), snapshot::header(meta));
        let history = History::new(store.clone());
        let copy = {
            let history = history.clone();
            move || {
                let (mut writer, mut imported) = (Writer::new(&*store)?, BTreeSet::new());
                writer.write(header)?;
                let mut route = |chunk: Chunk| match chunk.section.as_str() {
                    history::SECTION => history.import(chunk, &mut imported).map(|()| None),
                    _ => writer.write(Frame::Chunk(chunk.clone())).map(|()| Some(chunk)),
                };
                machine.restore(&mut chunks.filter_map(|chunk| chunk.and_then(&mut route).transpose()))?;
                Ok((writer.finish()?, imported))
            }
        };
        let (file, imported) = self.shelf.host.blocking(copy).await?;
        self.shelf.publish(meta.last_log_id, file).await?;
        // Only now, as the former snapshot needs its records until it is replaced.
        self.shelf.host.blocking(move || history.keep_only(&imported)).await?;
        self.shelf.growth.snapshot_began();
        self.applied = meta.clone();
        tracing::info!(index = meta.last_log_id.map(|id| id.index), "installed a snapshot from the leader");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.shelf.current().await
    }
}

pub struct Builder {
    shelf: Arc<Shelf>,
    meta: SnapshotMeta,
    /// The lock only makes the builder `Sync`.
    state: Mutex<Option<Checkpoint>>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Chunks;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if let Some(checkpoint) = self.state.get_mut().take() {
            let (store, meta) = (self.shelf.store.clone(), self.meta.clone());
            let file = self.shelf.host.blocking(move || write_checkpoint(&*store, &meta, checkpoint)).await?;
            self.shelf.publish(self.meta.last_log_id, file).await?;
        }
        self.shelf.current().await?.ok_or_else(|| io::Error::other("the snapshot has vanished"))
    }
}
