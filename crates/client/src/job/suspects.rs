//! Tells a node that cannot start tasks from a job that cannot be started.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_model::{Delivery, Finished, NodeName};

/// With more nodes set aside than this, and than a third of all, the fault is unlikely to be theirs.
const MAX_SUSPECTS: usize = 5;
/// How often all the nodes get another chance before the job is given up.
const AMNESTIES: u32 = 2;
/// With nothing else happening for this long, the nodes that were set aside are tried again.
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

    /// After a delivery: the nodes that may be tried again now, or `None` if the job is hopeless. A job is never given
    /// up while a task of it runs, or while it only waits for room on a node that has not failed it.
    pub fn review(&mut self, delivery: &Delivery, nothing_runs: bool) -> Option<BTreeSet<NodeName>> {
        let (count, running) = (self.nodes.len(), delivery.running_nodes as usize);
        let are_too_many =
            delivery.blacklist_bars_all || count >= running.max(1) || count > MAX_SUSPECTS.max(running / 3);
        let counts = nothing_runs && are_too_many && count > 0;
        self.amnesties += u32::from(counts);
        let pardons = counts || delivery.events.is_empty();
        (self.amnesties <= AMNESTIES).then(|| if pardons { std::mem::take(&mut self.nodes) } else { BTreeSet::new() })
    }
}
