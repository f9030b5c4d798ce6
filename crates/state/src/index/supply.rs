//! What the running nodes of one partition offer, and how the queues divide it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hawser_model::{Partition, QueueTree, Resources, Share};

/// Changes whenever its owner does, so that a planner can keep what it has worked out. It is no part of the state:
/// all stamps are equal, and only [`Stamp::number`] tells them apart.
#[derive(Clone, Copy, Debug)]
pub struct Stamp(u64);

impl Stamp {
    pub fn number(self) -> u64 {
        self.0
    }
}

impl Default for Stamp {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl PartialEq for Stamp {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default)]
pub struct Supply {
    pub total: Resources,
    pub nodes: u32,
    pub stamp: Stamp,
    /// Worked out when they are first needed, so thousands of nodes can join without that.
    shares: OnceLock<Vec<Share>>,
}

impl PartialEq for Supply {
    fn eq(&self, other: &Self) -> bool {
        (&self.total, self.nodes) == (&other.total, other.nodes)
    }
}

impl Supply {
    pub(crate) fn shares(&self, queues: &QueueTree, partition: &Option<Partition>) -> &[Share] {
        self.shares.get_or_init(|| queues.divide(partition, &self.total))
    }

    pub(super) fn forget_shares(&mut self) {
        (self.shares, self.stamp) = Default::default();
    }

    pub(super) fn add(&mut self, capacity: &Resources) {
        *self = Self { total: self.total.plus(capacity), nodes: self.nodes + 1, ..Self::default() };
    }

    /// Gives how many nodes are left.
    pub(super) fn remove(&mut self, capacity: &Resources) -> u32 {
        *self = Self { total: self.total.less(capacity), nodes: self.nodes - 1, ..Self::default() };
        self.nodes
    }
}
