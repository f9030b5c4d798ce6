//! A container's grant and its end.

use std::fmt;
use std::sync::Arc;

use crate::{AskKey, ContainerId, GrantSerial, Incarnation, Locality, NodeId, Resources, UnixMs};

/// The right to run one container on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub id: ContainerId,
    pub key: Arc<AskKey>,
    pub locality: Locality,
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub serial: GrantSerial,
    pub at: UnixMs,
    /// Counts the changes of its size, which is the one in `key`.
    pub version: u32,
}

/// A master's wish to make one of its containers larger or smaller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub container: ContainerId,
    /// The one that the master knows.
    pub version: u32,
    pub size: Resources,
    pub grows: bool,
}

crate::words! {
    /// Sent to the process group of a container's command.
    Signal {
        Quit = "SIGQUIT", Terminate = "SIGTERM", Kill = "SIGKILL",
        Hangup = "SIGHUP", Interrupt = "SIGINT", User1 = "SIGUSR1", User2 = "SIGUSR2",
    }
}

crate::words! {
    ContainerState {
        /// Granted, and not yet started.
        Allocated = "ALLOCATED",
        Running = "RUNNING",
        /// Told to stop. It holds its room until its node confirms the end.
        Stopping = "STOPPING",
        Complete = "COMPLETE",
    }
}

/// The process's own status, 128 plus the signal that killed it, or one of YARN's negative codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitCode(pub i32);

impl ExitCode {
    pub const SUCCESS: Self = Self(0);
    /// Its files could not be fetched, or its command could not be run.
    pub const NOT_STARTED: Self = Self(-1000);
    /// Released, never launched in time, or lost with its node.
    pub const ABORTED: Self = Self(-100);
    pub const DISKS_FAILED: Self = Self(-101);
    pub const PREEMPTED: Self = Self(-102);
    pub const OUT_OF_MEMORY: Self = Self(-104);
    pub const KILLED_BY_MASTER: Self = Self(-105);
    pub const KILLED_BY_SERVER: Self = Self(-106);
    pub const APPLICATION_ENDED: Self = Self(-107);
    pub const OUT_OF_TIME: Self = Self(-108);

    /// Such an end uses up none of a master's attempts, and none of a task's retries.
    pub fn is_the_clusters_doing(self) -> bool {
        matches!(self, Self::ABORTED | Self::DISKS_FAILED | Self::PREEMPTED | Self::KILLED_BY_SERVER)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub code: ExitCode,
    pub diagnostics: Arc<str>,
    /// `None` if its node did not measure it.
    pub peak: Option<Consumption>,
}

/// What a container really used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumption {
    pub cpu_ms: u64,
    pub peak_memory_mb: u64,
}

impl Exit {
    pub fn new(code: ExitCode, diagnostics: impl Into<Arc<str>>) -> Self {
        Self { code, diagnostics: diagnostics.into(), peak: None }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.diagnostics {
            "" => write!(f, "exit code {}", self.code.0),
            diagnostics => write!(f, "exit code {} ({diagnostics})", self.code.0),
        }
    }
}

/// A container has ended, and all its processes are gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: ContainerId,
    pub key: Arc<AskKey>,
    pub node: NodeId,
    pub exit: Exit,
}

impl Grant {
    /// When its time limit is up.
    pub fn ends_by(&self) -> Option<UnixMs> {
        Some(self.at.after(self.key.terms.as_ref()?.time_limit?))
    }
}
