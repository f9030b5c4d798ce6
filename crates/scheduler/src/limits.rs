//! What a queue may not exceed, whatever room the nodes have.

use hawser_model::{QueueSpec, Resources};
use hawser_state::Cluster;

/// The masters' share of a queue. Without one, masters could take all the room, and wait for ever for their tasks.
pub(crate) struct MasterBudget {
    pub limit: Resources,
    pub used: Resources,
}

impl MasterBudget {
    pub fn of(cluster: &Cluster, queue: &QueueSpec) -> Self {
        let capacity = &cluster.index().capacity;
        let share = |amount: u64| (u128::from(amount) * u128::from(queue.master_share_percent) / 100) as u64;
        let scalars = Resources::new(share(capacity.memory_mb), share(capacity.vcores));
        Self {
            limit: capacity.named().fold(scalars, |limit, (name, amount)| limit.with(name, share(amount))),
            used: cluster
                .index()
                .demand
                .queue(&queue.path)
                .map(|load| load.used_by_masters.clone())
                .unwrap_or_default(),
        }
    }

    /// The first master is always allowed, or a small cluster could run nothing.
    pub fn allows(&self, size: &Resources) -> bool {
        self.used == Resources::default() || size.fits_in(&self.limit.less(&self.used))
    }

    pub fn spend(&mut self, size: &Resources) {
        self.used = self.used.plus(size);
    }
}
