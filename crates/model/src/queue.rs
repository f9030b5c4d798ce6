//! The queues of a cluster.

use std::time::Duration;

use crate::{QueuePath, Resources};

/// A queue that holds applications, and serves them by priority and then in order of submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSpec {
    pub path: QueuePath,
    /// Waiting and running together. Submissions past it are refused.
    pub max_applications: u32,
    /// How much of the cluster its masters may hold, so that they leave room for their tasks. One always may run.
    pub master_share_percent: u32,
    /// Without it, a container is refused when no known node could hold it.
    pub max_container: Option<Resources>,
    /// How long an ask waits for its nodes before it takes their racks, and as long again before it takes any node.
    pub locality_delay: Duration,
}

impl Default for QueueSpec {
    fn default() -> Self {
        Self {
            path: QueuePath::default(),
            max_applications: 10_000,
            master_share_percent: 50,
            max_container: None,
            locality_delay: Duration::ZERO,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueTree {
    pub leaves: Vec<QueueSpec>,
}

impl Default for QueueTree {
    fn default() -> Self {
        Self { leaves: vec![QueueSpec::default()] }
    }
}

impl QueueTree {
    pub fn find(&self, name: &QueuePath) -> Option<&QueueSpec> {
        self.leaves.iter().find(|leaf| name.names(&leaf.path))
    }
}
