//! The one layer that every edge goes through: who may, whether it is valid, and whether this server may answer.

mod access;
mod applications;
mod examination;
mod managers;
mod masters;
mod members;
mod nodes;
mod queues;
mod reports;
pub(crate) mod sealing;
mod services;
mod upkeep;
mod uploads;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hawser_config::ServerSettings;
use hawser_host::Host;
use hawser_model::{HostLists, Invalid, User, host_and_port};
use hawser_raft::{NotLeader, Replica, ServerId, Store, View};
use hawser_state::command::Audited;
use hawser_state::{Cluster, Command, Refusal, Reply};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub use managers::{Holdings, Instructions};
pub use masters::{Exchange, Mail, Wait};
pub use members::{Outlook, Wish};
pub use queues::Queueing;
pub use reports::{Answer, Query, Unless};
pub(crate) use services::Amendment;

use crate::JoinKey;
use crate::leader::Leader;
use crate::machine::Machine;

/// No call is held for longer, so a vanished caller costs little.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

pub struct Service {
    pub host: Host,
    pub(crate) replica: Replica,
    pub(crate) machine: Arc<Machine>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) uploads: Arc<crate::uploads::Shelf>,
    pub(crate) join_key: JoinKey,
    pub settings: ServerSettings,
    /// Why the last scheduled backup failed, if it did.
    pub(crate) backup_failure: Mutex<Option<String>>,
    /// From this server's files, for a cluster that has none yet.
    pub(crate) first_hosts: Option<Arc<HostLists>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the token is missing, or is not one of this cluster's")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    /// The same call may succeed in a moment.
    #[error("{0}")]
    NotYet(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot read the history: {0}")]
    History(#[from] io::Error),
    #[error(transparent)]
    Upload(io::Error),
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(invalid.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Service {
    /// The state as this replica has it, which may be behind. `apply` waits for the guard, so never hold two.
    pub fn cluster(&self) -> impl std::ops::Deref<Target = Cluster> {
        self.machine.cluster()
    }

    pub fn id(&self) -> ServerId {
        self.replica.id()
    }

    /// Whether it has yet to be sent the cluster's state, and so can answer nobody.
    pub fn is_waiting(&self) -> bool {
        !self.machine.has_state()
    }

    /// Empty until it is a member.
    pub fn name(&self) -> String {
        let view = self.view();
        let own = view.borrow().seats.iter().find(|seat| seat.id == self.id()).cloned();
        own.map(|seat| seat.member.name).unwrap_or_default()
    }

    pub fn view(&self) -> watch::Receiver<View> {
        self.replica.view()
    }

    /// Where Hadoop's clients may call the servers, if the others listen on the same further ports as this one.
    pub fn hadoop_addresses(&self) -> Vec<String> {
        let own = self.settings.hadoop.listen.iter().filter(|it| !it.is_wildcard());
        let mut addresses = Vec::from_iter(own.map(ToString::to_string));
        for member in self.view().borrow().seats.iter().map(|seat| &seat.member.address) {
            let host = host_and_port(member).0;
            let ports = self.settings.hadoop.listen.iter().map(|it| host_and_port(it.as_str()).1);
            addresses.extend(std::iter::once(member.clone()).chain(ports.map(|port| format!("{host}:{port}"))));
        }
        addresses
    }

    /// A server that has just been elected holds the call until it is ready, as clients hear of it first.
    async fn leader(&self) -> Result<Arc<Leader>> {
        if let Some(leader) = &*self.machine.leader.borrow() {
            return Ok(leader.clone());
        }
        let (mut leaders, mut views) = (self.machine.leader.subscribe(), self.replica.view());
        tokio::select! {
            biased;
            Ok(leader) = leaders.wait_for(Option::is_some) => Ok(leader.clone().ok_or(NotLeader)?),
            _ = views.wait_for(|view| view.leader != Some(self.replica.id())) => Err(NotLeader.into()),
        }
    }

    /// The leader, once a quorum has confirmed it: what is read after this is linearizable, and may be a denial.
    async fn confirmed_leader(&self) -> Result<Arc<Leader>> {
        let leader = self.leader().await?;
        self.replica.confirm(leader.term).await?;
        Ok(leader)
    }

    async fn commit(&self, command: impl Into<Command>) -> Result<Reply> {
        let (leader, command) = (self.leader().await?, command.into());
        self.cluster().check_understood(&command)?;
        Ok(leader.proposals.commit(command).await??)
    }

    /// Commits a change, and records it in the audit trail with the same entry.
    async fn commit_audited(&self, user: &User, what: String, command: Option<Command>) -> Result<()> {
        self.commit(Audited { user: user.clone(), what: what.clone(), command: command.map(Arc::new) }).await?;
        tracing::info!(%user, what, "audit");
        Ok(())
    }
}

/// Waits until `is_ready`, which is asked again at each change to the application, or for `wait` at most.
async fn hold(
    leader: &Leader,
    application: hawser_model::ApplicationId,
    wait: Duration,
    is_ready: impl Fn() -> bool,
) -> Result<()> {
    let deadline = Instant::now() + wait.min(LONGEST_HOLD);
    while !wait.is_zero() {
        let watcher = leader.watchers.watch(application);
        if is_ready() || leader.during(timeout_at(deadline, watcher.changed())).await?.is_err() {
            break;
        }
    }
    Ok(())
}
