//! Tells a node that cannot start tasks from a job that cannot be started.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_model::{Finished, NodeName};

/// With more nodes set aside than this, and than a third of all, the fault is unlikely to be theirs.
const MAX_SUSPECTS: usize = 5;
/// How often all the nodes get another chance before the job is given up.
const AMNESTIES: u32 = 2;
/// How long a job with nothing running waits for a node that is not set aside.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// The nodes on which a start has failed, and which are blacklisted meanwhile.
#[derive(Default)]
pub(super) struct Suspects {
    nodes: BTreeSet<NodeName>,
    amnesties: u32,
    pub last_failure: String,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn start_failed(&mut self, finished: &Finished) {
        self.nodes.insert(finished.node.clone());
        self.last_failure = format!(
            "task {} could not start on {}: {}",
            finished.key.request_id, finished.node, finished.exit.diagnostics
        );
    }

    pub fn task_ran(&mut self) {
        self.amnesties = 0;
    }

    pub fn are_too_many(&self, running_nodes: u32, nothing_runs: bool) -> bool {
        let are_all = nothing_runs && self.nodes.len() >= running_nodes.max(1) as usize;
        are_all || self.nodes.len() > MAX_SUSPECTS.max(running_nodes as usize / 3)
    }

    /// Gives the nodes that may be tried again, or `None` if the job is hopeless.
    pub fn pardon(&mut self) -> Option<BTreeSet<NodeName>> {
        self.amnesties += 1;
        (self.amnesties <= AMNESTIES).then(|| std::mem::take(&mut self.nodes))
    }
}
