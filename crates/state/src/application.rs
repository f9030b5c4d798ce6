//! An application and its containers.

use std::sync::Arc;

use bytes::Bytes;
use hawser_model::{
    ApplicationId, ApplicationState, Completion, Consumed, ContainerId, Exit, ExitCode, FinalStatus, Grant,
    GrantSerial, MasterSpec, NodeId, NodeSpec, QueuePath, Resources, Submission, UnixMs, User,
};
use imbl::{OrdMap, OrdSet, Vector};

use crate::{Attempt, FormerAttempt, Meter, Order, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Application {
    pub id: ApplicationId,
    pub user: User,
    pub queue: QueuePath,
    pub submission: Arc<Submission>,
    pub submitted_at: UnixMs,
    pub attempt: Attempt,
    /// Failed attempts that count against the limit.
    pub failures: u32,
    pub ending: Option<Ending>,
    pub diagnostics: Arc<str>,
    pub checkpoint: Bytes,
    /// Those that hold room, of this attempt and earlier ones.
    pub containers: OrdMap<ContainerId, Container>,
    pub used: Resources,
    /// The latest to end, for people to look at.
    pub recently_ended: Vector<Completion>,
    /// Leaving out masters.
    pub ended_containers: u64,
    /// Every node on which it has had a container.
    pub nodes: OrdSet<NodeId>,
    pub priority: i32,
    /// Until then a limit on running applications holds it back, and it gets no container.
    pub is_admitted: bool,
    pub deadline: Option<UnixMs>,
    /// The application that submitted it.
    pub parent: Option<ApplicationId>,
    pub launched_at: Option<UnixMs>,
    /// The latest ones, oldest first.
    pub former_attempts: Vector<FormerAttempt>,
    pub meter: Meter,
    pub consumed: Consumed,
}

impl Application {
    pub fn state(&self) -> ApplicationState {
        match (&self.ending, &self.attempt.stage) {
            (Some(ending), _) => ending.state,
            (None, Stage::Registered) => ApplicationState::Running,
            (None, Stage::Waiting | Stage::Starting) => ApplicationState::Accepted,
        }
    }

    /// The master that should be given a container now, if any.
    pub fn waiting_master(&self) -> Option<&MasterSpec> {
        self.submission.master.as_ref().filter(|_| self.ending.is_none() && self.attempt.stage == Stage::Waiting)
    }

    /// A stock NodeManager understands only Hadoop's masters.
    pub fn can_run_on(&self, node: &NodeSpec) -> bool {
        self.submission.is_hadoop || node.stock.is_none()
    }

    /// Whether its master is told of the containers of earlier attempts. Hadoop's are only if they keep them.
    pub(crate) fn hears_of_former_containers(&self) -> bool {
        !self.submission.is_hadoop || self.submission.master.as_ref().is_some_and(|master| master.keep_containers)
    }

    pub fn master_container(&self) -> Option<&Container> {
        self.containers.get(&self.attempt.master?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub state: ApplicationState,
    pub status: FinalStatus,
    pub at: UnixMs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub grant: Grant,
    pub phase: Phase,
    /// A larger size, for which it waits.
    pub wanted_size: Option<Box<Resources>>,
    /// When its master was told that it is about to be preempted.
    pub warned_at: Option<UnixMs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Granted,
    Running,
    Stopping { reason: StopReason, started: bool },
}

impl Phase {
    /// Whether its node has said that it started.
    pub fn has_started(self) -> bool {
        matches!(self, Self::Running | Self::Stopping { started: true, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Released,
    /// Unlike the others, it spares a container that turns out to have started, which then runs on.
    NeverLaunched,
    AttemptFailed,
    ApplicationEnded,
    Preempted,
    /// The deadline of its node's drain has come.
    Drained,
}

impl StopReason {
    pub(crate) fn order(self, id: ContainerId, serial: GrantSerial) -> Order {
        if self == Self::NeverLaunched { Order::Withdraw(id, serial) } else { Order::Stop(id, serial) }
    }

    /// How a container that was told to stop is said to have ended, given what its node saw. One that ended by itself
    /// first keeps its own code, or its master would run finished work again; but YARN's masters expect -100 for
    /// whatever they released.
    pub(crate) fn exit(self, seen: Exit) -> Exit {
        match self {
            Self::Released => Exit::new(ExitCode::ABORTED, "released by its master"),
            _ if seen.code != ExitCode::KILLED_BY_SERVER => seen,
            Self::NeverLaunched => Exit::new(ExitCode::ABORTED, "withdrawn before it was launched"),
            Self::AttemptFailed => Exit::new(ExitCode::KILLED_BY_SERVER, "stopped because its attempt failed"),
            Self::Preempted => Exit::new(ExitCode::PREEMPTED, "preempted, to make room for work that is owed it"),
            Self::Drained => Exit::new(ExitCode::ABORTED, "stopped because its node was drained"),
            Self::ApplicationEnded => Exit::new(ExitCode::APPLICATION_ENDED, "stopped because its application ended"),
        }
    }
}
