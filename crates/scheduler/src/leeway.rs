//! Keeps masters off the last node that could hold their tasks.

use std::collections::BTreeMap;

use hawser_model::{NodeId, NodeState, Resources, Shape};
use hawser_state::{Application, Cluster};

/// Where a master may go so that the container that its application needs can still be had.
///
/// Masters stay until their applications end. Two of them, one on each of two nodes, would wait for ever for tasks
/// that need a whole node. If each leaves room for its own need, the latest can always finish, and so can all.
#[derive(Clone, Copy)]
pub(crate) enum Leeway {
    Anywhere,
    AnywhereBut(NodeId),
    Only(NodeId),
    Nowhere,
}

impl Leeway {
    pub fn allows(self, node: NodeId) -> bool {
        match self {
            Self::Anywhere => true,
            Self::AnywhereBut(spared) => node != spared,
            Self::Only(chosen) => node == chosen,
            Self::Nowhere => false,
        }
    }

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
        let rooms = nodes.iter().filter_map(|&id| {
            let capacity = &cluster.node(id).filter(|node| node.state == NodeState::Running)?.spec.capacity;
            let room = cluster.queues().scheduling.usable(capacity).less(&index.loads[id.index()].used_by_masters);
            let room = planned.get(&id).map_or(room.clone(), |masters| room.less(masters));
            Some((id, room))
        });
        if let count @ 2.. = application.submission.needs_at_once {
            return Self::for_several(cluster, rooms, (need, count.into()), master);
        }
        let mut holders = rooms.filter(|(_, room)| need.size.fits_in(room));
        match (holders.next(), holders.next()) {
            (None, _) => Self::Nowhere,
            (Some((only, room)), None) if !need.size.plus(&master.size).fits_in(&room) => Self::AnywhereBut(only),
            _ => Self::Anywhere,
        }
    }

    fn for_several(
        cluster: &Cluster,
        rooms: impl Iterator<Item = (NodeId, Resources)>,
        (need, count): (&Shape, u64),
        master: &Shape,
    ) -> Self {
        let holds = |room: &Resources| {
            let wanted = need.size.amounts().filter(|(_, amount)| *amount > 0);
            wanted.map(|(resource, amount)| room.get(resource) / amount).min().unwrap_or(0).min(count)
        };
        let (mut all, mut most_lost, mut cheapest) = (0, 0, None);
        for (id, room) in rooms {
            let lost = holds(&room) - holds(&room.less(&master.size));
            (all, most_lost) = (all + holds(&room), lost.max(most_lost));
            if all - most_lost >= count {
                return Self::Anywhere;
            }
            let is_full = !master.size.fits_in(&cluster.index().loads[id.index()].free);
            cheapest = cheapest.into_iter().chain(master.size.fits_in(&room).then_some((lost, is_full, id))).min();
        }
        cheapest.filter(|(lost, ..)| all - lost >= count).map_or(Self::Nowhere, |(.., id)| Self::Only(id))
    }
}
