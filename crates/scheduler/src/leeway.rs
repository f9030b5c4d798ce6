//! Keeps masters out of the last room that could hold their tasks.

use std::collections::BTreeMap;

use hawser_model::service::ServiceSpec;
use hawser_model::{Constraint, NodeId, NodeSpec, NodeState, Resources, Scope, Shape, TagCount, Terms};
use hawser_state::{Application, Cluster};

use crate::books::Books;

/// Where a master may go so that the containers that its application needs can still be had.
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

/// Whether it is no use for a gang to wait for its master to go: a service has no end, and a gang may wait in turn.
pub(crate) fn is_lasting(cluster: &Cluster, application: &Application) -> bool {
    application.submission.needs_at_once > 1
        || application.submission.kind == ServiceSpec::KIND
        || cluster.index().with_gangs.contains(&application.id)
}

/// What a submission says that it will need at once.
struct Need<'a> {
    size: &'a Resources,
    count: u64,
    terms: Option<&'a Terms>,
}

/// A node, and what the masters on it leave.
type Room<'a> = (NodeId, &'a NodeSpec, Resources);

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
        books: &Books<'_>,
        application: &Application,
        master: &Shape,
        planned: &BTreeMap<NodeId, Resources>,
    ) -> Self {
        let (cluster, submission) = (books.cluster, &application.submission);
        let Some(Shape { size, partition }) = &submission.needs else { return Self::Anywhere };
        let need = Need { size, count: submission.needs_at_once.max(1).into(), terms: submission.needs_terms.as_ref() };
        let index = cluster.index();
        let nodes = index.pools.find(partition, None, false).map_or(&[][..], |pool| index.pools.get(pool).nodes());
        let rooms = nodes.iter().filter_map(|&id| {
            let spec = &cluster.node(id).filter(|node| node.state == NodeState::Running)?.spec;
            let room =
                cluster.queues().scheduling.usable(&spec.capacity).less(&index.loads[id.index()].used_by_masters);
            Some((id, spec, planned.get(&id).map_or(room.clone(), |masters| room.less(masters))))
        });
        let leeway = match need.count {
            _ if books.bar_to_need(application, master).is_some() => Self::Nowhere,
            // It is in the way of nothing yet, and its master will say what it waits for.
            _ if rooms.clone().next().is_some() && !rooms.clone().any(|(_, spec, _)| need.suits(spec)) => {
                Self::Anywhere
            }
            1 => need.for_one(rooms, master),
            _ => match need.for_several(cluster, rooms.clone(), master) {
                Self::Nowhere => need.for_several(cluster, without_passers(cluster, rooms.collect()), master),
                leeway => leeway,
            },
        };
        // One that gives up in time cannot be in the way for ever, and it takes a master to give up.
        let gives_up = need.terms.and_then(|terms| terms.gang?.timeout).is_some();
        if gives_up && matches!(leeway, Self::Nowhere) { Self::Anywhere } else { leeway }
    }
}

/// Gives back the room of masters that can finish wherever one more goes. Or a stream of them would keep a gang out.
fn without_passers<'a>(cluster: &Cluster, rooms: Vec<Room<'a>>) -> impl Iterator<Item = Room<'a>> {
    let mut largest = Vec::from_iter(rooms.iter().map(|(.., room)| room));
    largest.sort_by_key(|room| std::cmp::Reverse(room.memory_mb));
    let has_a_choice = |need: &Shape| largest.get(..2).is_some_and(|two| two.iter().all(|it| need.size.fits_in(it)));
    let mut passing: BTreeMap<NodeId, Resources> = BTreeMap::new();
    for application in cluster.facts().applications.values().filter(|it| !is_lasting(cluster, it)) {
        let submission = &application.submission;
        let is_choosy = submission.needs_terms.as_ref().is_some_and(|it| !it.constraints.is_empty());
        if let Some(master) = application.master_container()
            && !is_choosy
            && submission.needs.as_ref().is_none_or(has_a_choice)
        {
            let sum = passing.entry(master.grant.node).or_default();
            *sum = sum.plus(&master.grant.key.shape.size);
        }
    }
    rooms.into_iter().map(move |(id, spec, room)| (id, spec, room.plus(&passing.remove(&id).unwrap_or_default())))
}

impl Need<'_> {
    fn constraints(&self) -> &[Constraint] {
        self.terms.map_or(&[], |terms| &terms.constraints)
    }

    fn suits(&self, node: &NodeSpec) -> bool {
        self.constraints().iter().all(|it| !matches!(it, Constraint::Attribute(test) if !test.holds_for(node)))
    }

    /// How many of them `room` on `node` could hold.
    fn held_by(&self, node: &NodeSpec, room: &Resources) -> u64 {
        let per_node = self.constraints().iter().filter_map(|constraint| match constraint {
            Constraint::Count(TagCount { scope: Scope::Node, tag, most: Some(most), .. }) => {
                self.terms?.tags.contains(tag).then_some(u64::from(*most) + 1)
            }
            _ => None,
        });
        let wanted = self.size.amounts().filter(|(_, amount)| *amount > 0);
        let fitting = wanted.map(|(resource, amount)| room.get(resource) / amount).chain(per_node);
        fitting.fold(if self.suits(node) { self.count } else { 0 }, u64::min)
    }

    fn for_one<'a>(&self, rooms: impl Iterator<Item = Room<'a>>, master: &Shape) -> Leeway {
        let mut holders = rooms.filter(|(_, spec, room)| self.size.fits_in(room) && self.suits(spec));
        match (holders.next(), holders.next()) {
            (None, _) => Leeway::Nowhere,
            (Some((only, _, room)), None) if !self.size.plus(&master.size).fits_in(&room) => Leeway::AnywhereBut(only),
            _ => Leeway::Anywhere,
        }
    }

    fn for_several<'a>(&self, cluster: &Cluster, rooms: impl Iterator<Item = Room<'a>>, master: &Shape) -> Leeway {
        let together = self.constraints().iter().filter_map(|constraint| match constraint {
            Constraint::Together(together) => Some(together.scope),
            _ => None,
        });
        let scope = together.min();
        // For each node, rack or cluster that must hold them all: how many it could, and the most that a master costs.
        let mut homes: BTreeMap<_, (u64, u64)> = BTreeMap::new();
        let (mut ample, mut candidates) = (None, Vec::new());
        for (id, spec, room) in rooms {
            let home = ((scope == Some(Scope::Node)).then_some(id), scope.map(|_| &spec.rack));
            let held = self.held_by(spec, &room);
            let lost = held - self.held_by(spec, &room.less(&master.size));
            let (all, most_lost) = homes.entry(home).or_default();
            (*all, *most_lost) = (*all + held, lost.max(*most_lost));
            if *all - *most_lost >= self.count || (*all >= self.count && *ample.get_or_insert(home) != home) {
                return Leeway::Anywhere;
            }
            let is_full = !master.size.fits_in(&cluster.index().loads[id.index()].free);
            candidates.extend(master.size.fits_in(&room).then_some((lost, is_full, id, home)));
        }
        let Some(ample) = ample else { return Leeway::Nowhere };
        let costs =
            candidates.into_iter().map(|(lost, is_full, id, home)| (u64::from(home == ample) * lost, is_full, id));
        let cheapest = costs.min().filter(|(lost, ..)| homes[&ample].0 - lost >= self.count);
        cheapest.map_or(Leeway::Nowhere, |(.., id)| Leeway::Only(id))
    }
}
