//! Joins the pure state to the log: decodes each entry, applies it, and carries out its effects.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_api::{Convert, snapshot, stored};
use hawser_host::Host;
use hawser_model::{Invalid, UnixMs};
use hawser_raft::{Checkpoint, Chunk, History, Outcome, ServerId, StateMachine};
use hawser_state::{Cluster, Command, Effect, Facts, Identity, LEVEL, Refusal, Reply, SigningKey};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use prost::Message;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::archive::Archive;
use crate::leader::Leader;

/// Past this, a marked state that nobody has asked for goes with the next snapshot.
const MARKS_KEPT_FOR: Duration = Duration::from_secs(30);

/// What an entry gives its proposer: a result for each command.
pub(crate) type Results = Vec<Result<Reply, Refusal>>;

pub(crate) struct Machine {
    applied: RwLock<Applied>,
    pub archive: Archive,
    writes_history: bool,
    /// States that are kept to be compared, each with its mark.
    marked: watch::Sender<Vec<(u64, Instant, Facts)>>,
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

pub(crate) fn check_level(facts: &Facts) -> io::Result<()> {
    let level = facts.administration.level;
    let message = || format!("the cluster uses commands of level {level}, and this version understands level {LEVEL}");
    if level > LEVEL { Err(io::Error::new(io::ErrorKind::Unsupported, message())) } else { Ok(()) }
}

pub(crate) fn checkpoint_of(facts: Facts) -> Checkpoint {
    Box::new(snapshot::encode(facts).map(|(section, data)| Chunk { section: section.into(), data: data.into() }))
}

impl Machine {
    /// Its state is a stand-in, whose keys nobody has, until the replica restores a snapshot.
    pub fn new(host: &Host, history: History) -> Self {
        let key = SigningKey { lasting: host.random(), passing: host.random() };
        let cluster = Cluster::new(Facts::new(Identity { key, ..Identity::default() }, Default::default()));
        Self {
            applied: RwLock::new(Applied { index: 0, cluster }),
            archive: Archive(history),
            writes_history: true,
            leader: watch::Sender::new(None),
            marked: watch::Sender::default(),
        }
    }

    /// For trying entries that may never count.
    pub fn without_history(host: &Host, history: History) -> Self {
        Self { writes_history: false, ..Self::new(host, history) }
    }

    /// False on a server that waits to be made a member.
    pub fn has_state(&self) -> bool {
        self.cluster().facts().identity.cluster != Default::default()
    }

    /// Waits for the state as it was at the mark.
    pub async fn take_marked(&self, mark: u64) -> Facts {
        let mut changes = self.marked.subscribe();
        loop {
            let mut found = None;
            self.marked.send_if_modified(|marked| {
                found = marked.extract_if(.., |(its, ..)| *its == mark).next();
                false
            });
            match found {
                Some((.., facts)) => return facts,
                None => drop(changes.changed().await),
            }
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
        let mut effects = Vec::new();

        let mut applied = self.applied.write();
        let apply = |command| applied.cluster.apply(UnixMs(batch.time_ms), command, &mut effects);
        let results: Results = commands.into_iter().map(apply).collect();
        applied.index = index;
        check_level(applied.cluster.facts())?;
        // Under the lock, so that whoever sees an application archived finds its record.
        if self.writes_history {
            self.archive.record(&effects)?;
        }
        for effect in &effects {
            if let Effect::Examine(mark) = *effect {
                let facts = applied.cluster.facts().clone();
                self.marked.send_modify(|marked| marked.push((mark, Instant::now(), facts)));
            }
        }
        drop(applied);

        if let Some(leader) = &*self.leader.borrow() {
            leader.act_on(effects);
        }
        Ok(Box::new(results))
    }

    fn remark(&self, asker: ServerId) -> Bytes {
        let cluster = self.cluster();
        let departure = cluster.facts().administration.departures.iter().find(|it| it.server.store == asker.0);
        let dismissal = departure.map(|it| it.cause.clone());
        stored::Remark { level: LEVEL, epoch: cluster.facts().identity.epoch, dismissal }.encode_to_vec().into()
    }

    fn checkpoint(&self) -> Checkpoint {
        self.marked.send_modify(|marked| marked.retain(|(_, since, _)| since.elapsed() < MARKS_KEPT_FOR));
        checkpoint_of(self.cluster().facts().clone())
    }

    fn restore(&self, chunks: &mut dyn Iterator<Item = io::Result<Chunk>>) -> io::Result<()> {
        let mut decoder = snapshot::Decoder::default();
        for chunk in chunks {
            let chunk = chunk?;
            decoder.read(&chunk.section, &chunk.data).map_err(undecodable)?;
        }
        let facts = decoder.finish().map_err(undecodable)?;
        check_level(&facts)?;
        let restored = Applied { index: 0, cluster: Cluster::new(facts) };
        // The old state is freed after the lock is.
        let _old = std::mem::replace(&mut *self.applied.write(), restored);
        Ok(())
    }
}
