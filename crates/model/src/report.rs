//! What the cluster tells people about applications and nodes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::{
    ApplicationId, ApplicationState, Consumption, ContainerId, ContainerState, Drain, Exit, FinalStatus,
    MasterEndpoint, NodeName, NodeSpec, NodeState, Partition, QueuePath, Resources, Shape, UnixMs, User,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApplicationReport {
    pub id: ApplicationId,
    pub name: String,
    pub kind: String,
    pub user: User,
    pub queue: QueuePath,
    pub priority: i32,
    pub tags: BTreeSet<String>,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub attempts: u32,
    pub diagnostics: String,
    pub submitted_at: UnixMs,
    pub ended_at: Option<UnixMs>,
    pub endpoint: MasterEndpoint,
    /// From 0 to 1000, as the master last said. The leader alone knows it.
    pub progress_permille: u32,
    pub used: Resources,
    /// Counts of containers, leaving out masters.
    pub pending_containers: u64,
    pub live_containers: u64,
    pub ended_containers: u64,
    /// Why something that it wants has not been granted. Empty when it wants nothing.
    pub waiting_on: String,
    /// When its first master was given a container.
    pub launched_at: Option<UnixMs>,
    /// When it is to be killed.
    pub deadline: Option<UnixMs>,
    /// The application that submitted it.
    pub parent: Option<ApplicationId>,
    pub is_unmanaged: bool,
    pub has_master_container: bool,
    pub master_partition: Option<Partition>,
    pub default_partition: Option<Partition>,
    pub usage: Usage,
    pub consumed: Consumed,
}

/// Sums over those of an application's ended containers that their nodes measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumed {
    pub containers: u64,
    pub cpu_ms: u64,
    pub peak_memory_mb: u64,
    /// The highest of their peaks.
    pub most_memory_mb: u64,
    pub asked_memory_mb: u64,
    /// Their vcores, times how long they were held.
    pub asked_cpu_ms: u64,
}

impl Consumed {
    pub fn add(&mut self, used: Consumption, size: &Resources, held_ms: u64) {
        self.containers += 1;
        self.cpu_ms = self.cpu_ms.saturating_add(used.cpu_ms);
        self.peak_memory_mb = self.peak_memory_mb.saturating_add(used.peak_memory_mb);
        self.most_memory_mb = self.most_memory_mb.max(used.peak_memory_mb);
        self.asked_memory_mb = self.asked_memory_mb.saturating_add(size.memory_mb);
        self.asked_cpu_ms = self.asked_cpu_ms.saturating_add(size.vcores.saturating_mul(held_ms));
    }
}

/// What its containers have held, times how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub memory_mb_ms: u64,
    pub vcore_ms: u64,
}

/// How many applications have ended in each way, since the cluster was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Endings {
    pub finished: u64,
    pub failed: u64,
    pub killed: u64,
}

impl Endings {
    pub fn add(&mut self, more: Self) {
        self.finished = self.finished.saturating_add(more.finished);
        self.failed = self.failed.saturating_add(more.failed);
        self.killed = self.killed.saturating_add(more.killed);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueReport {
    pub path: QueuePath,
    /// Like what it uses and wants, these are for one partition. A parent's figures take in all that is beneath it.
    pub guarantee: Resources,
    pub maximum: Resources,
    /// Asks for which room is being kept.
    pub reserved: Resources,
    pub reserved_containers: u64,
    pub accepted_applications: u64,
    pub running_applications: u64,
    pub endings: Endings,
    /// Of those applications.
    pub users: BTreeSet<User>,
    pub used: Resources,
    pub containers: u64,
    pub pending: Resources,
    pub pending_containers: u64,
}

/// Why the first thing that an application wants has not been granted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Why {
    /// For scripts, as in `no_node_fits`.
    pub reason: String,
    pub summary: String,
    pub advice: String,
    /// How many containers of `shape` it has wanted, and since when.
    pub pending: u64,
    pub shape: Option<Shape>,
    pub since: UnixMs,
    pub queue: QueuePath,
    pub queue_used: Resources,
    pub queue_maximum: Resources,
    /// Nodes, counted by the first check that each failed.
    pub rejected: BTreeMap<String, u64>,
    /// Of the nodes that lack only room, the one that lacks least.
    pub nearest: Option<NodeName>,
    pub nearest_free: Resources,
    /// When the time limits of other containers will have made room.
    pub expected_at: Option<UnixMs>,
}

impl ApplicationReport {
    pub fn succeeded(&self) -> bool {
        self.state == ApplicationState::Finished && self.final_status == FinalStatus::Succeeded
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerReport {
    pub id: ContainerId,
    pub node: NodeName,
    pub request_id: i64,
    pub priority: i32,
    /// Of a live one.
    pub granted_at: Option<UnixMs>,
    pub size: Resources,
    pub state: ContainerState,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub spec: NodeSpec,
    pub state: NodeState,
    /// It has missed heartbeats, and gets no grants, but is not yet lost.
    pub silent: bool,
    pub used: Resources,
    pub containers: u64,
    pub drain: Option<Drain>,
    /// While it is drained: the applications that may still read what they left on it.
    pub readers: Vec<ApplicationId>,
}

/// Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApplicationFilter {
    pub include_ended: bool,
    pub user: Option<User>,
    pub queue: Option<QueuePath>,
    pub tag: Option<String>,
}

impl ApplicationFilter {
    pub fn matches(&self, report: &ApplicationReport) -> bool {
        (self.include_ended || !report.state.has_ended())
            && self.user.as_ref().is_none_or(|user| *user == report.user)
            && self.queue.as_ref().is_none_or(|queue| queue.names(&report.queue))
            && self.tag.as_ref().is_none_or(|tag| report.tags.contains(tag))
    }
}

/// A node that may hold logs of an application, and the ticket that it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSource {
    pub node: NodeName,
    pub address: String,
    pub ticket: Bytes,
}
