//! Finds nodes for one application, a container at a time: by priority, and then on the nodes that it names, in its
//! racks, anywhere.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::time::Duration;

use hawser_model::limits::GANG_CONTAINERS;
use hawser_model::{Locality, NodeId, NodeName, QueueId, Rack, Resources, Scheduling, UnixMs};
use hawser_state::command::Spot;
use hawser_state::{Application, Group, Row};

use crate::claims::Wish;
use crate::fitting::size_of;
use crate::leeway::Leeway;
use crate::planner::Planner;

/// How much longer a group must wait before it may be placed at `locality`, among this many nodes.
pub(crate) fn delay_left(
    scheduling: &Scheduling,
    nodes: u32,
    group: &Group,
    locality: Locality,
    now: UnixMs,
) -> Duration {
    let for_nodes = (locality > Locality::Node && !group.nodes.is_empty()).then_some(scheduling.node_delay);
    let for_racks = (locality > Locality::Rack && !group.racks.is_empty()).then_some(scheduling.rack_delay);
    let delay: Duration = for_nodes.into_iter().chain(for_racks).map(|delay| delay.among(nodes)).sum();
    delay.saturating_sub(now.since(group.since))
}

/// One application's part in a plan. Room only shrinks during a plan, so it never goes back to what it has passed.
pub(crate) struct Asker<'a> {
    application: &'a Application,
    leaf: QueueId,
    search: Option<Search<'a>>,
    /// Sorted.
    blacklist: Vec<NodeId>,
    room_in_outbox: usize,
    packs: bool,
    /// In this partition.
    pub pending: u64,
    pub used: Resources,
}

type Rows<'a, K, V> = Option<Peekable<Box<dyn Iterator<Item = (&'a K, &'a V)> + 'a>>>;

/// For one wish.
struct Search<'a> {
    wish: Wish<'a>,
    left: u32,
    nodes: Rows<'a, NodeName, u32>,
    racks: Rows<'a, Rack, Row>,
    /// For the row that is next.
    placed_for_row: u32,
    placed_in: BTreeMap<&'a Rack, u32>,
    is_delayed: bool,
    place: Option<usize>,
}

impl<'a> Asker<'a> {
    pub fn new(planner: &Planner<'a, '_>, application: &'a Application, leaf: QueueId, used: Resources) -> Self {
        let (attempt, partition, index) = (&application.attempt, planner.partition, planner.cluster.index());
        let mut blacklist = Vec::new();
        if !attempt.blacklist.is_empty() {
            blacklist.extend(attempt.blacklist.iter().filter_map(|name| index.node_ids.get(name).copied()));
            blacklist.sort();
        }
        let asked = attempt.asks.shapes().filter(|(shape, _)| shape.partition == *partition).map(|(_, count)| count);
        Self {
            application,
            leaf,
            search: Search::from_wish(Wish::first_of(application), planner),
            blacklist,
            room_in_outbox: if application.waiting_master().is_some() { 1 } else { attempt.outbox.room_for_grants() },
            packs: planner.books.packs(leaf),
            pending: asked.sum::<u64>().max(1),
            used,
        }
    }

    /// False if it can get no more in this plan.
    pub fn grant_one(&mut self, planner: &mut Planner<'a, '_>) -> bool {
        let (application, leaf, is_hadoop) = (self.application, self.leaf, self.application.submission.is_hadoop);
        while let Some(search) = self.search.as_mut().filter(|_| self.room_in_outbox > 0) {
            let (wish, size) = (search.wish, &search.wish.shape.size);
            let is_allowed = search.left > 0
                && planner.books.capped_by(leaf, size).is_none()
                && (wish.ask.is_some() || planner.books.master_bar(leaf, &application.user, size).is_none());
            if let Some(gang) = wish.gang() {
                // Its turn comes with its first ask.
                let is_first = application
                    .attempt
                    .asks
                    .members(gang)
                    .next()
                    .is_some_and(|(key, _)| Some(key) == wish.ask.map(|it| it.0));
                let has_room = self.room_in_outbox >= GANG_CONTAINERS as usize;
                if let Some(granted) = (is_first && has_room).then(|| planner.grant_gang(application, gang)).flatten() {
                    let wanted: u64 =
                        application.attempt.asks.members(gang).map(|it| u64::from(it.1.total.count)).sum();
                    (self.pending, self.used) =
                        (self.pending.saturating_sub(wanted), self.used.plus(&size_of(&granted)));
                    self.room_in_outbox -= granted.len();
                    return true;
                } else if is_first {
                    planner.reserve_for_gang(application, gang);
                }
            } else if is_allowed && (!planner.is_backfilling || wish.time_limit().is_some()) {
                if let Some(spot) = search.next(planner, &self.blacklist, self.packs) {
                    planner.grant(wish, leaf, spot, &mut search.place);
                    (search.left, self.room_in_outbox) = (search.left - 1, self.room_in_outbox - 1);
                    (self.pending, self.used) = (self.pending.saturating_sub(1), self.used.plus(size));
                    return true;
                }
                if !search.is_delayed {
                    planner.reserve(wish);
                }
            }
            let is_worth_it = |_: &Wish<'_>| {
                application.attempt.asks.shapes().any(|(shape, _)| planner.may_serve(leaf, &shape.size, is_hadoop))
            };
            self.search = Search::from_wish(wish.next().filter(is_worth_it), planner);
        }
        false
    }
}

impl<'a> Search<'a> {
    /// For the first wish from this one on that is for the plan's partition.
    fn from_wish(mut next: Option<Wish<'a>>, planner: &Planner<'a, '_>) -> Option<Self> {
        fn rows<'a, K, V>(rows: impl Iterator<Item = (&'a K, &'a V)> + 'a) -> Rows<'a, K, V> {
            Some(Iterator::peekable(Box::new(rows)))
        }
        while next?.shape.partition != *planner.partition {
            next = next?.next();
        }
        let (wish, group) = (next?, next?.ask.map(|(_, group)| group));
        // What the first turn has used of the rows is not known in the second.
        let group = group.filter(|_| !planner.is_backfilling);
        Some(Self {
            wish,
            left: planner.left(wish),
            nodes: group.filter(|it| !it.nodes.is_empty()).and_then(|it| rows(it.nodes.iter())),
            racks: group.filter(|it| !it.racks.is_empty()).and_then(|it| rows(it.racks.iter())),
            placed_for_row: 0,
            placed_in: BTreeMap::new(),
            is_delayed: false,
            place: None,
        })
    }

    fn next(&mut self, planner: &mut Planner<'a, '_>, blacklist: &[NodeId], packs: bool) -> Option<Spot> {
        let (Wish { application, shape, ask }, cluster) = (self.wish, planner.cluster);
        let (size, is_hadoop) = (&shape.size, application.submission.is_hadoop);
        if !planner.may_place(size, is_hadoop) {
            return None;
        }
        let Some((_, group)) = ask else { return self.for_master(planner, packs) };
        let (wish, search) = (self.wish, self.wish.terms().map(|terms| (application.id, size, terms)));
        let is_welcome = |planner: &Planner<'_, '_>, node: NodeId| {
            blacklist.binary_search(&node).is_err()
                && (search.is_none()
                    || (planner.planned.allows(cluster, wish, node) && planner.is_in_time(node, wish.time_limit())))
        };
        while let Some(rows) = &mut self.nodes
            && let Some(&(name, &count)) = rows.peek()
        {
            if let Some((id, node)) = cluster.node_named(name).filter(|_| self.placed_for_row < count)
                && size.fits_in(planner.nodes.free(id))
                && node.spec.partition == shape.partition
                && application.can_run_on(&node.spec)
                && is_welcome(planner, id)
            {
                self.placed_for_row += 1;
                *self.placed_in.entry(&node.spec.rack).or_default() += 1;
                return Some(Spot { node: id, locality: Locality::Node });
            }
            self.placed_for_row = 0;
            rows.next();
        }
        while let Some(rows) = &mut self.racks
            && let Some(&(rack, row)) = rows.peek()
        {
            let placed = self.placed_in.entry(rack).or_default();
            if row.relax_locality && *placed < row.count {
                self.is_delayed = is_delayed(planner, group, Locality::Rack);
                let reach = planner.nodes.reach(Some(rack), is_hadoop);
                if self.is_delayed {
                    return None;
                } else if let Some(node) = planner.nodes.find_by(packs, reach, size, |it| is_welcome(planner, it)) {
                    *placed += 1;
                    return Some(Spot { node, locality: Locality::Rack });
                }
            }
            rows.next();
        }
        self.is_delayed = group.total.relax_locality && is_delayed(planner, group, Locality::Any);
        if self.is_delayed || !group.total.relax_locality || search.is_some_and(|it| planner.hopeless.contains(&it)) {
            return None;
        }
        let reach = planner.nodes.reach(planner.planned.rack_of(cluster, wish), is_hadoop);
        let node = planner.nodes.find_by(packs, reach, size, |it| is_welcome(planner, it));
        if node.is_none() {
            let is_plain = blacklist.is_empty() && wish.constraints().is_empty() && !planner.is_backfilling;
            planner.exhausted.extend(is_plain.then_some((size, is_hadoop)));
            planner.hopeless.extend(search);
        }
        Some(Spot { node: node?, locality: Locality::Any })
    }

    /// A master goes back to the node on which the last one failed only if no other has room.
    fn for_master(&self, planner: &mut Planner<'a, '_>, packs: bool) -> Option<Spot> {
        let Wish { application, shape, .. } = self.wish;
        let (is_hadoop, leeway) = (application.submission.is_hadoop, planner.leeway(self.wish));
        if matches!(leeway, Leeway::Nowhere) {
            return None;
        }
        let reach = planner.nodes.reach(None, is_hadoop);
        let find_but =
            |avoided| planner.nodes.find_by(packs, reach, &shape.size, |it| leeway.allows(it) && Some(it) != avoided);
        let node = find_but(application.attempt.avoid).or_else(|| find_but(None));
        planner
            .exhausted
            .extend((node.is_none() && matches!(leeway, Leeway::Anywhere)).then_some((&shape.size, is_hadoop)));
        Some(Spot { node: node?, locality: Locality::Any })
    }
}

fn is_delayed(planner: &mut Planner<'_, '_>, group: &Group, locality: Locality) -> bool {
    if group.nodes.is_empty() && group.racks.is_empty() {
        return false;
    }
    let left =
        delay_left(&planner.books.queues.scheduling, planner.node_count, group, locality, planner.conditions.now);
    if !left.is_zero() {
        planner.again_in(left);
    }
    !left.is_zero()
}
