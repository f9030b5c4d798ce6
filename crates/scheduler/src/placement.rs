//! Finds nodes for one application at a time: by priority, then on the nodes that it names, in its racks, anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_model::{ContainerId, Locality, NodeId, QueueSpec, Rack, Resources, Shape, UnixMs};
use hawser_state::command::{Grow, Place, Spot};
use hawser_state::{Application, Cluster, Container, Group};

use crate::limits::Leeway;
use crate::scratch::{Reach, Scratch};
use crate::{Conditions, GRANTS_PER_PLAN, Plan};

pub(crate) struct Planner<'a> {
    cluster: &'a Cluster,
    now: UnixMs,
    scratch: Scratch<'a>,
    /// Shapes that a whole search found no room for. Room only shrinks during a plan. Each says whether
    /// the search took in stock NodeManagers.
    exhausted: BTreeSet<(&'a Shape, bool)>,
    /// The masters that this plan has put on each node.
    masters: BTreeMap<NodeId, Resources>,
    grants_left: usize,
    plan: Plan,
}

/// How much longer a group must wait before it may be placed at `locality`.
pub(crate) fn delay_left(queue: &QueueSpec, group: &Group, locality: Locality, now: UnixMs) -> Duration {
    let narrower_levels = match locality {
        Locality::Node => 0,
        Locality::Rack => u32::from(!group.nodes.is_empty()),
        Locality::Any => u32::from(!group.nodes.is_empty()) + u32::from(!group.racks.is_empty()),
    };
    // After the clock is set back the wait is unknown, and is taken to be over.
    let waited = now.0.checked_sub(group.since.0).map_or(Duration::MAX, Duration::from_millis);
    queue.locality_delay.saturating_mul(narrower_levels).saturating_sub(waited)
}

impl<'a> Planner<'a> {
    pub fn new(cluster: &'a Cluster, conditions: Conditions<'_>) -> Self {
        let mut scratch = Scratch::new(cluster.index());
        conditions.silent.iter().for_each(|&node| drop(scratch.hide(node)));
        let (exhausted, masters, plan) = Default::default();
        Self { cluster, now: conditions.now, scratch, exhausted, masters, grants_left: GRANTS_PER_PLAN, plan }
    }

    pub fn finish(self) -> Plan {
        self.plan
    }

    fn reach(&self, shape: &Shape, rack: Option<&Rack>, is_hadoop: bool) -> Reach {
        let find = |stock| self.cluster.index().pools.find(&shape.partition, rack, stock);
        [find(false), is_hadoop.then(|| find(true)).flatten()]
    }

    /// False only if nothing of this shape can be placed in the rest of the plan.
    pub fn may_place(&self, shape: &Shape, is_hadoop: bool) -> bool {
        self.grants_left > 0
            && !self.exhausted.contains(&(shape, is_hadoop))
            && self.reach(shape, None, is_hadoop).into_iter().flatten().any(|it| self.scratch.may_hold(it, &shape.size))
    }

    pub fn grow(&mut self, container: ContainerId) {
        let Some(Container { grant, wanted_size: Some(size), .. }) = self.cluster.container(container) else { return };
        let more = size.less(&grant.key.shape.size);
        if self.grants_left > 0 && more.fits_in(self.scratch.free(grant.node)) {
            self.scratch.take(grant.node, &more);
            self.grants_left -= 1;
            self.plan.growths.push(Grow { container });
        }
    }

    /// A master goes back to the node on which the last one failed only if no other has room.
    pub fn place_master(&mut self, application: &Application, shape: &'a Shape) -> bool {
        let is_hadoop = application.submission.is_hadoop;
        let pools = self.reach(shape, None, is_hadoop);
        let spared = match Leeway::of(self.cluster, application, shape, &self.masters) {
            Leeway::Anywhere => None,
            Leeway::AnywhereBut(node) => Some(node),
            Leeway::Nowhere => return false,
        };
        let mut find_without = |nodes: &[Option<NodeId>]| {
            let hidden: Vec<_> = nodes.iter().flatten().map(|&node| self.scratch.hide(node)).collect();
            let found = self.scratch.find(pools, &shape.size);
            hidden.into_iter().rev().for_each(|hidden| self.scratch.reveal(hidden));
            found
        };
        let Some(node) = find_without(&[spared, application.attempt.avoid]).or_else(|| find_without(&[spared])) else {
            self.exhausted.extend(spared.is_none().then_some((shape, is_hadoop)));
            return false;
        };
        self.masters.entry(node).and_modify(|all| *all = all.plus(&shape.size)).or_insert_with(|| shape.size.clone());
        self.scratch.take(node, &shape.size);
        self.grants_left -= 1;
        let spots = vec![Spot { node, locality: Locality::Any }];
        self.plan.places.push(Place { attempt: application.attempt.id, key: None, spots });
        true
    }

    pub fn place_asks(&mut self, application: &'a Application, queue: &QueueSpec) {
        let (attempt, cluster, is_hadoop) = (&application.attempt, self.cluster, application.submission.is_hadoop);
        let blacklisted = attempt.blacklist.iter().filter_map(|name| cluster.index().node_ids.get(name));
        let hidden: Vec<_> = blacklisted.map(|&node| self.scratch.hide(node)).collect();
        let mut room_in_outbox = attempt.outbox.room_for_grants();
        for (key, group) in attempt.asks.groups() {
            if !self.may_place(&key.shape, is_hadoop) {
                match attempt.asks.shapes().any(|shape| self.may_place(shape, is_hadoop)) {
                    true => continue,
                    false => break,
                }
            }
            let wanted = (group.total.count as usize).min(room_in_outbox).min(self.grants_left);
            let spots = self.place_group(application, queue, &key.shape, group, wanted, hidden.is_empty());
            room_in_outbox -= spots.len();
            self.grants_left -= spots.len();
            if !spots.is_empty() {
                self.plan.places.push(Place { attempt: attempt.id, key: Some(key.clone()), spots });
            }
        }
        hidden.into_iter().rev().for_each(|hidden| self.scratch.reveal(hidden));
    }

    fn place_group(
        &mut self,
        application: &Application,
        queue: &QueueSpec,
        shape: &'a Shape,
        group: &Group,
        wanted: usize,
        sees_all: bool,
    ) -> Vec<Spot> {
        let (mut spots, is_hadoop) = (Vec::new(), application.submission.is_hadoop);
        let mut placed_in: BTreeMap<&Rack, usize> = BTreeMap::new();
        for (name, &count) in &group.nodes {
            if spots.len() == wanted {
                return spots;
            }
            let Some((id, node)) = self.cluster.node_named(name) else { continue };
            if node.spec.partition == shape.partition && application.can_run_on(&node.spec) {
                let count = (count as usize).min(wanted - spots.len());
                let has_room = |scratch: &Scratch<'_>| shape.size.fits_in(scratch.free(id)).then_some(id);
                *placed_in.entry(&node.spec.rack).or_default() +=
                    self.fill(&mut spots, shape, Locality::Node, count, has_room);
            }
        }
        let mut racks = group.racks.iter().filter(|(_, row)| row.relax_locality).peekable();
        if spots.len() < wanted && racks.peek().is_some() && self.has_waited(queue, group, Locality::Rack) {
            for (rack, row) in racks {
                let pools = self.reach(shape, Some(rack), is_hadoop);
                let left = (row.count as usize).saturating_sub(placed_in.get(rack).copied().unwrap_or(0));
                let count = left.min(wanted - spots.len());
                self.fill(&mut spots, shape, Locality::Rack, count, |scratch| scratch.find(pools, &shape.size));
            }
        }
        if spots.len() < wanted && group.total.relax_locality && self.has_waited(queue, group, Locality::Any) {
            let (pools, count) = (self.reach(shape, None, is_hadoop), wanted - spots.len());
            let placed = self.fill(&mut spots, shape, Locality::Any, count, |scratch| scratch.find(pools, &shape.size));
            if placed < count && sees_all {
                self.exhausted.insert((shape, is_hadoop));
            }
        }
        spots
    }

    /// Places up to `count` containers on the nodes that `next` gives. Returns how many it placed.
    fn fill(
        &mut self,
        spots: &mut Vec<Spot>,
        shape: &Shape,
        locality: Locality,
        count: usize,
        next: impl Fn(&Scratch<'_>) -> Option<NodeId>,
    ) -> usize {
        for placed in 0..count {
            let Some(node) = next(&self.scratch) else { return placed };
            self.scratch.take(node, &shape.size);
            spots.push(Spot { node, locality });
        }
        count
    }

    fn has_waited(&mut self, queue: &QueueSpec, group: &Group, locality: Locality) -> bool {
        let left = delay_left(queue, group, locality, self.now);
        if !left.is_zero() {
            self.plan.again_in = Some(self.plan.again_in.map_or(left, |sooner| sooner.min(left)));
        }
        left.is_zero()
    }
}
