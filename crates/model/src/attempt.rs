//! One run of an application's master, as people are shown it.

use crate::{AttemptId, ContainerId, MasterEndpoint, UnixMs};

crate::words! {
    AttemptState {
        /// Its master waits for a container.
        Scheduled = "SCHEDULED",
        /// Its master has a container, or is unmanaged, and has yet to register.
        Launched = "LAUNCHED",
        Running = "RUNNING",
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptReport {
    pub id: AttemptId,
    pub state: AttemptState,
    pub master: Option<ContainerId>,
    pub endpoint: MasterEndpoint,
    pub diagnostics: String,
    pub started_at: UnixMs,
    pub ended_at: Option<UnixMs>,
}
