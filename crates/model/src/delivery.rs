//! What a master is told.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use crate::{AskKey, AttemptId, ContainerId, Cursor, Exit, Locality, NodeName, NodeState, Resources};

/// A grant, with what its master needs to start it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: ContainerId,
    pub key: Arc<AskKey>,
    pub locality: Locality,
    pub node: NodeName,
    pub address: String,
    /// Starts this container on that node, once.
    pub token: Bytes,
}

/// A container has ended, and all its processes are gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    pub id: ContainerId,
    pub key: Arc<AskKey>,
    pub node: NodeName,
    pub exit: Exit,
}

/// A node on which the application has had a container was lost, or has come back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeChange {
    pub node: NodeName,
    pub state: NodeState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Granted(Container),
    Completed(Finished),
    NodeChanged(NodeChange),
    /// The container is about to be preempted, unless the room that it holds is found elsewhere first.
    Warned(ContainerId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub events: Vec<Event>,
    /// Just past these events. Sending it back says that they have been read.
    pub cursor: Cursor,
    /// How much more is free, and within the limits of its queue and its user.
    pub headroom: Resources,
    pub running_nodes: u32,
    /// Its first ask fits no running node but those that it has blacklisted.
    pub blacklist_bars_all: bool,
    /// The ids of its gangs that still wait. One that is not here has been granted, in these events or earlier, or has
    /// passed its timeout. `None` if there are more events to read first.
    pub waiting_gangs: Option<BTreeSet<u64>>,
}

/// Where a master begins, and what earlier masters left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub attempt: AttemptId,
    pub cursor: Cursor,
    /// The events from `cursor` to here had happened when it registered.
    pub backlog_end: Cursor,
    /// Of the last change that was applied.
    pub sequence: u64,
    /// Live containers that no event will announce. Some may not have been started.
    pub containers: Vec<Container>,
    pub checkpoint: Bytes,
}
