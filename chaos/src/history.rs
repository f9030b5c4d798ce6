//! What the clients saw, what the containers did, and what was done to the cluster, in order.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use hawser_model::{ApplicationId, ApplicationState, ContainerId, FinalStatus};
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use tokio::time::Instant;

fn text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// A call is recorded when it returns. Its `began` is how long the history was when it was made, so everything before
/// that position happened before the call.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Submitted {
        began: usize,
        key: String,
        #[serde(serialize_with = "text")]
        id: ApplicationId,
    },
    KillSent {
        #[serde(serialize_with = "text")]
        id: ApplicationId,
    },
    Killed {
        #[serde(serialize_with = "text")]
        id: ApplicationId,
    },
    Read {
        began: usize,
        #[serde(serialize_with = "text")]
        id: ApplicationId,
        /// `None` if it was not found.
        seen: Option<Seen>,
    },
    /// A master has raised its ask by this many.
    Asked {
        #[serde(serialize_with = "text")]
        id: ApplicationId,
        more: u32,
    },
    Granted {
        #[serde(serialize_with = "text")]
        container: ContainerId,
        node: String,
    },
    Released {
        #[serde(serialize_with = "text")]
        container: ContainerId,
    },
    /// Its master has heard that it is about to be preempted.
    Warned {
        #[serde(serialize_with = "text")]
        container: ContainerId,
    },
    Completed {
        #[serde(serialize_with = "text")]
        container: ContainerId,
        exit_code: i32,
    },
    /// A grant took this long, and ends here.
    Paused {
        ms: u64,
    },
    /// From the container itself. `task` is its index in a job.
    Started {
        #[serde(serialize_with = "text")]
        container: ContainerId,
        node: String,
        task: Option<u32>,
    },
    /// A change of the workload's service has taken effect.
    ServiceReady {
        version: u64,
    },
    /// In these two, `began` is from before the service was started or resumed.
    TooFewReady {
        began: usize,
        ready: u32,
        least: u32,
    },
    /// An instance has another container than this, though nothing about it was changed.
    InstanceLost {
        began: usize,
        #[serde(serialize_with = "text")]
        container: ContainerId,
        node: String,
    },
    Leader {
        term: u64,
        name: String,
    },
    Fault {
        kind: String,
        target: String,
        for_ms: u64,
    },
    /// The containers that a node has, until `for_ms` from now, may rightly die.
    Harm {
        node: String,
        for_ms: u64,
    },
    /// A node's agent is killed now. A container that it has recorded and not yet spawned can never start.
    AgentKilled {
        node: String,
    },
    Violation {
        what: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Seen {
    pub name: String,
    pub attempts: u32,
    #[serde(serialize_with = "text")]
    pub state: ApplicationState,
    #[serde(serialize_with = "text")]
    pub final_status: FinalStatus,
}

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub at_ms: u64,
    #[serde(flatten)]
    pub event: Event,
}

/// Clones add to the same history.
#[derive(Clone)]
pub struct History {
    began: Instant,
    records: Arc<Mutex<Vec<Record>>>,
}

impl History {
    pub(crate) fn begin() -> Self {
        Self { began: Instant::now(), records: Arc::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.lock().clone()
    }

    pub fn has_violation(&self) -> bool {
        self.records.lock().iter().any(|record| matches!(record.event, Event::Violation { .. }))
    }

    pub(crate) fn position(&self) -> usize {
        self.records.lock().len()
    }

    pub(crate) fn add(&self, event: Event) {
        self.records.lock().push(Record { at_ms: self.elapsed().as_millis() as u64, event });
    }

    pub(crate) fn violation(&self, what: impl Display) {
        tracing::error!("violation: {what}");
        self.add(Event::Violation { what: what.to_string() });
    }

    pub(crate) fn fault(&self, kind: impl Display, target: &str, lasts: Duration) {
        tracing::warn!("fault: {kind} {target} for {lasts:?}");
        self.add(Event::Fault { kind: kind.to_string(), target: target.into(), for_ms: lasts.as_millis() as u64 });
    }

    pub(crate) fn harm(&self, node: &str, lasts: Duration) {
        self.add(Event::Harm { node: node.into(), for_ms: lasts.as_millis() as u64 });
    }
}
