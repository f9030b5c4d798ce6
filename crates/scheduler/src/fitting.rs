//! Finds nodes for several containers that are of use only together: now, or as soon as enough has ended.

use std::cmp::Reverse;

use hawser_model::{Constraint, Gang, NodeId, NodeState, Rack, Resources, Scope, UnixMs};
use hawser_state::{Application, Cluster};

use crate::Conditions;
use crate::claims::Wish;
use crate::constraints::Planned;
use crate::leeway::is_lasting;
use crate::nodes::Nodes;

/// One wish for each container, in the order of their keys.
pub(crate) struct Members<'a> {
    pub all: Vec<Wish<'a>>,
    /// How many of the first must be had.
    pub fewest: usize,
}

impl<'a> Members<'a> {
    pub fn of_gang(application: &'a Application, gang: &Gang) -> Self {
        let asks = &application.attempt.asks;
        let wishes = asks.members(gang).map(|ask| Wish { application, shape: &ask.0.shape, ask: Some(ask) });
        let all = wishes.flat_map(|wish| std::iter::repeat_n(wish, wish.count() as usize)).collect();
        Self { all, fewest: asks.fewest(gang) }
    }

    /// Its gang, or if it has none, one container.
    pub fn of(wish: Wish<'a>) -> Self {
        wish.gang().map_or_else(|| Self { all: vec![wish], fewest: 1 }, |gang| Self::of_gang(wish.application, gang))
    }

    pub fn needed(&self) -> &[Wish<'a>] {
        &self.all[..self.fewest]
    }
}

pub(crate) fn size_of(wishes: &[Wish<'_>]) -> Resources {
    wishes.iter().fold(Resources::default(), |sum, wish| sum.plus(&wish.shape.size))
}

/// Room, and what has been put in it.
pub(crate) struct Fitter<'a, 'r> {
    pub cluster: &'a Cluster,
    pub conditions: Conditions<'a>,
    pub nodes: &'r mut Nodes<'a>,
    pub planned: &'r mut Planned,
    pub packs: bool,
}

/// Where some containers will fit.
pub(crate) struct Prospect {
    pub nodes: Vec<NodeId>,
    /// By when, if time limits say.
    pub at: Option<UnixMs>,
}

impl<'a> Fitter<'a, '_> {
    /// Takes room for one container. The node must have `ample` free.
    pub fn put(&mut self, wish: Wish<'a>, ample: &Resources, rack: Option<&Rack>) -> Option<NodeId> {
        let (cluster, is_hadoop) = (self.cluster, wish.application.submission.is_hadoop);
        let reach = self.nodes.reach(rack.or(self.planned.rack_of(cluster, wish)), is_hadoop);
        let suits = |node| wish.could_use(cluster, self.conditions, node) && self.planned.allows(cluster, wish, node);
        let node = self.nodes.find_by(self.packs, reach, ample, suits)?;
        self.nodes.take(node, &wish.shape.size);
        self.planned.shift(cluster, wish, node, 1);
        Some(node)
    }

    pub fn take_back(&mut self, wish: Wish<'a>, node: NodeId) {
        self.nodes.give(node, &wish.shape.size);
        self.planned.shift(self.cluster, wish, node, -1);
    }

    /// Takes room for all of them, or for none. The largest go first, and none is moved once it is placed, so this can
    /// miss a way to fit mixed sizes into the very last room.
    pub fn put_all(&mut self, wishes: &[Wish<'a>]) -> Option<Vec<NodeId>> {
        let mut order = Vec::from_iter(0..wishes.len());
        // What must be near a tag comes after what may have it.
        let follows =
            |wish: Wish<'_>| wish.constraints().iter().any(|it| matches!(it, Constraint::Count(it) if it.least > 0));
        let bulk = |size: &Resources| (size.named().map(|it| it.1).sum::<u64>(), size.memory_mb, size.vcores);
        order.sort_by_key(|&at| (follows(wishes[at]), Reverse(bulk(&wishes[at].shape.size))));
        if !self.planned.chooses_rack(self.cluster, wishes) {
            return self.put_in_order(wishes, &order, None);
        }
        let mut racks = self.cluster.index().pools.racks(&wishes.first()?.shape.partition);
        racks.find_map(|rack| self.put_in_order(wishes, &order, Some(rack)))
    }

    /// Takes room for as many of the first as fit, if that is `fewest` or more. Each number is tried afresh, as a larger
    /// one may need another rack or node.
    pub fn put_most(&mut self, wishes: &[Wish<'a>], fewest: usize) -> Option<Vec<NodeId>> {
        let mut fits = |count: usize| {
            let nodes = self.put_all(&wishes[..count]);
            wishes.iter().zip(nodes.iter().flatten()).for_each(|(&wish, &node)| self.take_back(wish, node));
            nodes.is_some()
        };
        let further = Vec::from_iter(fewest + 1..=wishes.len());
        let count = match further.is_empty() || !fits(fewest) {
            true => fewest,
            false => fewest + further.partition_point(|&count| fits(count)),
        };
        self.put_all(&wishes[..count])
    }

    fn put_in_order(&mut self, wishes: &[Wish<'a>], order: &[usize], rack: Option<&Rack>) -> Option<Vec<NodeId>> {
        let mut nodes = vec![NodeId(0); wishes.len()];
        for (done, &at) in order.iter().enumerate() {
            let (wish, founding) = (wishes[at], self.planned.founding(self.cluster, wishes[at]));
            // It chooses the node for all that must be with it.
            let ample = founding.filter(|it| it.scope == Scope::Node).map(|together| {
                let is_bound = |it: &Wish<'_>| it.constraints().contains(&Constraint::Together(together.clone()));
                size_of(&Vec::from_iter(order[done..].iter().map(|&at| wishes[at]).filter(is_bound)))
            });
            let rack = rack.filter(|_| founding.is_some());
            let Some(node) = self.put(wish, ample.as_ref().unwrap_or(&wish.shape.size), rack) else {
                order[..done].iter().for_each(|&at| self.take_back(wishes[at], nodes[at]));
                return None;
            };
            nodes[at] = node;
        }
        Some(nodes)
    }

    /// Where they will fit soonest: once the containers with time limits have ended, in turn; or failing that, once the
    /// fewest nodes have emptied, of tasks and then of masters. It takes no room, and looks at every node.
    ///
    /// With `shuns_old`, the nodes whose containers have run for longest come last, as those may never end.
    pub fn prospect(&mut self, wishes: &[Wish<'a>], shuns_old: bool) -> Option<Prospect> {
        let (cluster, index, partition) = (self.cluster, self.cluster.index(), &wishes.first()?.shape.partition);
        let is_usable = |id: NodeId| {
            let is_well = |it: &hawser_state::Node| it.state == NodeState::Running && !it.shrunk;
            cluster.node(id).is_some_and(|it| is_well(it) && it.spec.partition == *partition)
                && !self.conditions.silent.contains(&id)
        };
        let limited = index.time_limits.iter().filter_map(|&(at, id)| Some((at, &cluster.container(id)?.grant)));
        let limited = limited.filter(|(_, grant)| is_usable(grant.node));
        let mut reliefs =
            Vec::from_iter(limited.map(|(at, grant)| (Some(at), grant.node, grant.key.shape.size.clone())));

        let unlimited =
            |node| cluster.containers_on(node).filter(|it| !it.grant.id.is_master() && it.grant.ends_by().is_none());
        let mut busy = Vec::from_iter((0..index.loads.len() as u32).map(NodeId).filter(|&node| is_usable(node)));
        busy.sort_by_cached_key(|&node| {
            let oldest = unlimited(node).filter(|_| shuns_old).map(|it| it.grant.at).min();
            (oldest.map(Reverse), Reverse(self.nodes.free(node).memory_mb))
        });
        let held = |node: NodeId| {
            let by_this_plan = index.loads[node.index()].free.less(self.nodes.free(node));
            unlimited(node).fold(by_this_plan, |sum, it| sum.plus(&it.grant.key.shape.size))
        };
        reliefs.extend(busy.iter().map(|&node| (None, node, held(node))).filter(|it| it.2.memory_mb > 0));

        let is_passing = |id| cluster.application(id).is_some_and(|it| !is_lasting(cluster, it));
        let masters = |node| {
            let all = cluster.containers_on(node).map(|it| &it.grant);
            all.filter(|it| it.id.is_master() && is_passing(it.id.application()))
        };
        // The oldest is the likeliest never to end.
        busy.sort_by_cached_key(|&node| masters(node).map(|it| it.at).min().map(Reverse));
        let of_masters = |node| masters(node).fold(Resources::default(), |sum, it| sum.plus(&it.key.shape.size));
        reliefs.extend(busy.iter().map(|&node| (None, node, of_masters(node))).filter(|it| it.2.memory_mb > 0));

        let after = |count: usize| {
            let (mut nodes, mut planned) = (self.nodes.clone(), self.planned.clone());
            reliefs[..count].iter().for_each(|(_, node, size)| nodes.give(*node, size));
            Fitter { nodes: &mut nodes, planned: &mut planned, ..*self }.put_all(wishes)
        };
        let (mut too_few, mut enough, mut nodes) = (0, reliefs.len(), after(reliefs.len())?);
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match after(middle) {
                Some(sooner) => (enough, nodes) = (middle, sooner),
                None => too_few = middle,
            }
        }
        Some(Prospect { nodes, at: reliefs[..enough].last().and_then(|it| it.0) })
    }
}
