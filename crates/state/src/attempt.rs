//! One run of an application's master.

use hawser_model::{AttemptId, AttemptReport, ContainerId, Cursor, MasterEndpoint, NodeId, NodeName, UnixMs};
use imbl::OrdSet;

use crate::{Asks, Outbox};

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub stage: Stage,
    pub master: Option<ContainerId>,
    /// Where the master before this one failed.
    pub avoid: Option<NodeId>,
    pub endpoint: MasterEndpoint,
    pub next_container: u64,
    /// Of the last change that was applied.
    pub sequence: u64,
    pub asks: Asks,
    pub blacklist: OrdSet<NodeName>,
    pub outbox: Outbox,
    pub started_at: UnixMs,
    /// Where the outbox began when the master last registered.
    pub registered_at: Cursor,
    pub renewal: Renewal,
}

impl Attempt {
    pub(crate) fn new(id: AttemptId, stage: Stage, now: UnixMs) -> Self {
        Self {
            id,
            stage,
            master: None,
            avoid: None,
            endpoint: MasterEndpoint::default(),
            next_container: ContainerId::MASTER_SEQUENCE + 1,
            sequence: 0,
            asks: Asks::default(),
            blacklist: OrdSet::new(),
            outbox: Outbox::default(),
            started_at: now,
            registered_at: Cursor(0),
            renewal: Renewal { at: now, ..Renewal::default() },
        }
    }

    /// The generation of the oldest token that its master may still hold.
    pub fn oldest_token(&self) -> u32 {
        self.renewal.generation.saturating_sub(u32::from(self.outbox.start < self.renewal.event))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// For a container in which to run the master.
    Waiting,
    /// The master has its container, or is unmanaged, and has yet to register.
    Starting,
    Registered,
}

/// The latest change of a master's token.
///
/// The new token is an event, and the old one holds until that has been read. So no master can miss a renewal, however
/// long it is away and whoever leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Renewal {
    pub generation: u32,
    pub at: UnixMs,
    /// Just past the event.
    pub event: Cursor,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormerAttempt {
    pub report: AttemptReport,
    /// Whether its failure was its own doing.
    pub counts: bool,
}
