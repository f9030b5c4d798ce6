//! Joins the pure state to the log: decodes each entry, applies it, and carries out its effects.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hawser_api::{Convert, snapshot, stored};
use hawser_model::{Invalid, UnixMs};
use hawser_raft::{Checkpoint, Chunk, History, Outcome, StateMachine};
use hawser_state::{Cluster, Command, Effect, Facts, Refusal, Reply};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use prost::Message;
use tokio::sync::watch;

use crate::archive::Archive;
use crate::leader::Leader;

/// What an entry gives its proposer: a result for each command.
pub(crate) type Results = Vec<Result<Reply, Refusal>>;

pub(crate) struct Machine {
    applied: RwLock<Applied>,
    pub archive: Archive,
    /// Set while this server leads. Only then does anyone act on orders.
    pub leader: watch::Sender<Option<Arc<Leader>>>,
}

struct Applied {
    /// Of the last command applied since the state was restored.
    index: u64,
    cluster: Cluster,
}

fn undecodable(cause: Invalid) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub(crate) fn checkpoint_of(facts: Facts) -> Checkpoint {
    Box::new(snapshot::encode(facts).map(|(section, data)| Chunk { section: section.into(), data: data.into() }))
}

impl Machine {
    /// Its state is a stand-in until the replica restores the snapshot that every store has.
    pub fn new(history: History) -> Self {
        let cluster = Cluster::new(Facts::new(Default::default(), Default::default()));
        Self {
            applied: RwLock::new(Applied { index: 0, cluster }),
            archive: Archive(history),
            leader: watch::Sender::new(None),
        }
    }

    /// `apply` waits for the guard, and a second read on the same thread could wait for `apply`.
    pub fn cluster(&self) -> MappedRwLockReadGuard<'_, Cluster> {
        RwLockReadGuard::map(self.applied.read(), |applied| &applied.cluster)
    }

    pub fn inspect<T>(&self, look: impl FnOnce(u64, &Cluster) -> T) -> T {
        let applied = self.applied.read();
        look(applied.index, &applied.cluster)
    }
}

impl StateMachine for Machine {
    fn apply(&self, index: u64, entry: Bytes) -> io::Result<Outcome> {
        // An entry that cannot be read stops the replica: passing over it would make this one differ from the rest.
        let batch = stored::Batch::decode(entry)?;
        let commands = Vec::<Command>::from_wire(batch.commands).map_err(undecodable)?;
        let (mut effects, mut history) = (Vec::new(), Vec::new());

        let mut applied = self.applied.write();
        let apply = |command| applied.cluster.apply(UnixMs(batch.time_ms), command, &mut effects);
        let results: Results = commands.into_iter().map(apply).collect();
        applied.index = index;
        for effect in &effects {
            match effect {
                Effect::Archive(record) => history.extend(Archive::put(record)),
                Effect::Forget(id) => history.extend(Archive::remove(*id)),
                Effect::Order(..) | Effect::Dismiss(_) | Effect::Changed(_) | Effect::Examine(_) => {}
            }
        }
        // Under the lock, so that whoever sees an application archived finds its record.
        if !history.is_empty() {
            self.archive.0.write(history)?;
        }
        drop(applied);

        if let Some(leader) = &*self.leader.borrow() {
            leader.act_on(effects);
        }
        Ok(Box::new(results))
    }

    fn checkpoint(&self) -> Checkpoint {
        checkpoint_of(self.cluster().facts().clone())
    }

    fn restore(&self, chunks: &mut dyn Iterator<Item = io::Result<Chunk>>) -> io::Result<()> {
        let mut decoder = snapshot::Decoder::default();
        for chunk in chunks {
            let chunk = chunk?;
            decoder.read(&chunk.section, &chunk.data).map_err(undecodable)?;
        }
        let restored = Applied { index: 0, cluster: Cluster::new(decoder.finish().map_err(undecodable)?) };
        // The old state is freed after the lock is.
        let _old = std::mem::replace(&mut *self.applied.write(), restored);
        Ok(())
    }
}
