//! What masters may not take, whatever room the nodes have.

use std::collections::BTreeMap;

use hawser_model::{NodeId, NodeState, QueueSpec, Resources, Shape};
use hawser_state::{Application, Cluster};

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

/// Where a master may go so that the container that its application needs can still be had.
///
/// Masters stay until their applications end. Two of them, one on each of two nodes, would wait for ever for tasks
/// that need a whole node. If each leaves room for its own need, the latest can always finish, and so can all.
pub(crate) enum Leeway {
    Anywhere,
    AnywhereBut(NodeId),
    Nowhere,
}

impl Leeway {
    /// `planned` holds the masters that the plan has already placed on each node.
    pub fn of(
        cluster: &Cluster,
        application: &Application,
        master: &Shape,
        planned: &BTreeMap<NodeId, Resources>,
    ) -> Self {
        let Some(need) = &application.submission.needs else { return Self::Anywhere };
        let index = cluster.index();
        let nodes =
            index.pools.find(&need.partition, None, false).map_or(&[][..], |pool| index.pools.get(pool).nodes());
        let mut holders = nodes.iter().filter_map(|&id| {
            let capacity = &cluster.node(id).filter(|node| node.state == NodeState::Running)?.spec.capacity;
            let room = capacity.less(&index.loads[id.index()].used_by_masters);
            let room = planned.get(&id).map_or(room.clone(), |masters| room.less(masters));
            need.size.fits_in(&room).then_some((id, room))
        });
        match (holders.next(), holders.next()) {
            (None, _) => Self::Nowhere,
            (Some((only, room)), None) if !need.size.plus(&master.size).fits_in(&room) => Self::AnywhereBut(only),
            _ => Self::Anywhere,
        }
    }
}
