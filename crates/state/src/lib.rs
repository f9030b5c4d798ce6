//! The state that every server holds: commands go in, effects come out.
//! Never touches I/O, a clock, randomness or scheduling policy: equal logs must give equal states.

mod administration;
mod application;
mod apply;
mod asks;
mod attempt;
mod check;
pub mod command;
mod facts;
pub mod index;
mod meter;
mod node;
mod outbox;
mod refusal;
mod report;
mod services;

use std::borrow::Cow;

use hawser_model::{
    ApplicationId, ApplicationReport, AttemptId, AttemptReport, ContainerId, ContainerReport, Grant, GrantSerial,
    NodeId, NodeName, Partition, QueueId, QueueTree, Resources, Share, Signal,
};

pub use administration::{Administration, LEVEL};
pub use application::{Application, Container, Ending, Phase, StopReason};
pub use apply::{Reply, Revival};
pub use asks::{Asks, Group, Row};
pub use attempt::{Attempt, FormerAttempt, Renewal, Stage};
pub use check::Violation;
pub use command::Command;
pub use facts::{Archived, Facts, Identity, Leftover, SigningKey};
use index::Index;
pub use meter::Meter;
pub use node::Node;
pub use outbox::{Event, Outbox, ResizeFault, ResizeRefusal};
pub use refusal::Refusal;
pub use services::{ServiceLedger, ServiceRecord};

/// What a server should do because of a command.
///
/// A failover can lose an order or repeat it. So each is safe to repeat, and a new leader finds those still owed with
/// [`Cluster::orders_for`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Order(NodeId, Order),
    /// The node's incarnation has ended.
    Dismiss(NodeId),
    /// Something that the application's master or its watchers wait for may have happened.
    Changed(ApplicationId),
    /// Write a finished application to the history.
    Archive(Box<Record>),
    /// Remove one from the history.
    Forget(ApplicationId),
    /// Keep the state as it is at the end of this entry, to be compared with the other replicas'.
    Examine(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Start a master. Other containers are started by their masters.
    Launch(ContainerId),
    /// Stop a container, or make sure that it never starts.
    Stop(ContainerId, GrantSerial),
    /// Make sure that a container never starts, unless it already has.
    Withdraw(ContainerId, GrantSerial),
    /// A container has another size than the one that it was started with.
    Resize(ContainerId),
    /// Remove the files of an application that has ended.
    Clear(ApplicationId),
    /// The one order that is not from the log, and that is not given again.
    Signal(ContainerId, Signal),
}

/// All that is kept of a finished application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub report: ApplicationReport,
    pub attempts: Vec<AttemptReport>,
    pub containers: Vec<ContainerReport>,
    /// Where its logs may be.
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    facts: Facts,
    index: Index,
}

impl Cluster {
    pub fn new(facts: Facts) -> Self {
        Self { index: Index::build(&facts), facts }
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// An application that is running, or whose last containers are still stopping.
    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.facts.applications.get(&id).map(AsRef::as_ref)
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.application(id.application())?.containers.get(&id)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.facts.nodes.get(id.index()).map(AsRef::as_ref)
    }

    pub fn node_named(&self, name: &NodeName) -> Option<(NodeId, &Node)> {
        let id = *self.index.node_ids.get(name)?;
        Some((id, self.node(id)?))
    }

    pub fn queues(&self) -> &QueueTree {
        &self.facts.queues
    }

    pub fn queue_of(&self, application: &Application) -> QueueId {
        self.facts.queues.id(&application.queue).unwrap_or(QueueId::ROOT)
    }

    /// What each queue is given of a partition's running nodes, by [`QueueId`].
    pub fn shares(&self, partition: &Option<Partition>) -> Cow<'_, [Share]> {
        match self.index.supplies.get(partition) {
            Some(supply) => supply.shares(self.queues(), partition).into(),
            None => self.queues().divide(partition, &Resources::default()).into(),
        }
    }

    /// An application that has not ended.
    pub fn live(&self, id: ApplicationId) -> Result<&Application, Refusal> {
        match self.application(id) {
            Some(application) if application.ending.is_none() => Ok(application),
            None if !self.index.archived.contains(&id) => Err(Refusal::UnknownApplication(id)),
            Some(_) | None => Err(Refusal::ApplicationEnded(id)),
        }
    }

    /// The application whose current attempt is `attempt`, unless it has ended.
    pub fn attempt(&self, attempt: AttemptId) -> Result<&Application, Refusal> {
        match self.application(attempt.application) {
            Some(application) if application.attempt.id != attempt => Err(Refusal::StaleAttempt(attempt)),
            Some(_) | None => self.live(attempt.application),
        }
    }

    pub fn containers_on(&self, node: NodeId) -> impl Iterator<Item = &Container> {
        self.index
            .loads
            .get(node.index())
            .into_iter()
            .flat_map(|load| &load.containers)
            .filter_map(|&id| self.container(id))
    }

    /// Its containers that are about to be preempted.
    pub fn warned_of(&self, application: ApplicationId) -> impl Iterator<Item = &Container> {
        let first = ContainerId { attempt: AttemptId { application, number: 0 }, number: 0 };
        let own = self.index.warned.range(first..).take_while(move |id| id.application() == application);
        own.filter_map(|&id| self.container(id)).filter(|it| !matches!(it.phase, Phase::Stopping { .. }))
    }

    /// The orders that a node has yet to confirm.
    pub fn orders_for(&self, node: NodeId) -> impl Iterator<Item = Order> {
        let of_containers = self.containers_on(node).filter_map(|container| {
            let Grant { id, serial, version, .. } = container.grant;
            match container.phase {
                Phase::Granted => id.is_master().then_some(Order::Launch(id)),
                Phase::Running => (version > 0).then_some(Order::Resize(id)),
                Phase::Stopping { reason, .. } => Some(reason.order(id, serial)),
            }
        });
        of_containers.chain(self.leftovers_on(node).map(Order::Clear))
    }

    /// The applications that have ended, and may still have files on the node.
    pub fn leftovers_on(&self, node: NodeId) -> impl Iterator<Item = ApplicationId> {
        let first = Leftover { node, application: ApplicationId { cluster_timestamp: 0, number: 0 } };
        self.facts.leftovers.range(first..).take_while(move |it| it.node == node).map(|it| it.application)
    }

    /// Every grant below this has been launched or withdrawn, so its token is of no more use.
    pub fn token_floor(&self) -> GrantSerial {
        self.index.unlaunched.first_key_value().map_or(self.facts.next_serial, |(&serial, _)| serial)
    }
}
