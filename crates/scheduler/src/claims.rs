//! Room that is kept on a node for one ask, so that smaller ones do not take it bit by bit as it comes free.
//!
//! Claims are the leader's own. A new leader makes them again, and until then an ask loses only its head start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hawser_model::{
    AskKey, AttemptId, Constraint, Gang, NodeId, NodeState, Partition, Resources, Shape, Terms, UnixMs,
};
use hawser_state::{Application, Cluster, Group};

use crate::Conditions;
use crate::constraints::Planned;

/// How many nodes of a partition may be reserved at once, at most.
const RESERVED_NODES: usize = 32;
const FIRST_SPAN: Duration = Duration::from_secs(60);

/// One container that an application wants.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub application: &'a Application,
    pub shape: &'a Shape,
    /// `None` for its master.
    pub ask: Option<(&'a Arc<AskKey>, &'a Group)>,
}

impl<'a> Wish<'a> {
    pub fn first_of(application: &'a Application) -> Option<Self> {
        let master = application.waiting_master().map(|master| Self { application, shape: &master.shape, ask: None });
        master.or_else(|| Self::after(application, None))
    }

    fn after(application: &'a Application, key: Option<&AskKey>) -> Option<Self> {
        let ask = application.attempt.asks.group_after(key)?;
        Some(Self { application, shape: &ask.0.shape, ask: Some(ask) })
    }

    /// The one that is served next.
    pub fn next(&self) -> Option<Self> {
        Self::after(self.application, Some(self.ask?.0))
    }

    pub fn all_of(application: &'a Application) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::first_of(application), Self::next)
    }

    pub fn count(self) -> u32 {
        self.ask.map_or(1, |(_, group)| group.total.count)
    }

    pub fn key(self) -> Option<Arc<AskKey>> {
        self.ask.map(|(key, _)| key.clone())
    }

    pub fn terms(self) -> Option<&'a Terms> {
        self.ask?.0.terms.as_deref()
    }

    pub fn gang(self) -> Option<&'a Gang> {
        self.terms()?.gang.as_ref()
    }

    pub fn constraints(self) -> &'a [Constraint] {
        self.terms().map_or(&[], |terms| &terms.constraints)
    }

    pub fn time_limit(self) -> Option<Duration> {
        self.terms()?.time_limit
    }

    /// Whether a search that fails for it may not for another of its size.
    pub fn is_choosy(self) -> bool {
        !self.application.attempt.blacklist.is_empty()
            || !self.constraints().is_empty()
            || self.ask.is_some_and(|(_, group)| !group.total.relax_locality)
    }

    /// Whether it could go there if the node were empty, leaving its constraints aside.
    pub fn could_use(self, cluster: &Cluster, conditions: Conditions<'_>, id: NodeId) -> bool {
        let Some(node) = cluster.node(id).filter(|it| it.state == NodeState::Running && !it.shrunk) else {
            return false;
        };
        node.spec.partition == self.shape.partition
            && !conditions.silent.contains(&id)
            && self.application.can_run_on(&node.spec)
            && self.shape.size.fits_in(&cluster.queues().scheduling.usable(&node.spec.capacity))
            && !self.application.attempt.blacklist.contains(&node.spec.name)
            && self.ask.is_none_or(|(_, group)| group.level_for(&node.spec).is_some())
    }

    /// Whether that is so even while the masters there stay, as they do until their applications end.
    pub fn could_wait_for(self, cluster: &Cluster, conditions: Conditions<'_>, id: NodeId) -> bool {
        let needed = self.shape.size.plus(&cluster.index().loads[id.index()].used_by_masters);
        let holds = |capacity: &Resources| needed.fits_in(&cluster.queues().scheduling.usable(capacity));
        cluster.node(id).is_some_and(|node| holds(&node.spec.capacity)) && self.could_use(cluster, conditions, id)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub attempt: AttemptId,
    pub key: Option<Arc<AskKey>>,
    pub node: NodeId,
    /// Containers are being preempted for it. Otherwise it is a reservation, and only waits.
    pub is_forced: bool,
    /// When the time limits of what is in its way will have made room.
    pub due: Option<UnixMs>,
}

impl Claim {
    pub fn new(wish: Wish<'_>, node: NodeId, is_forced: bool) -> Self {
        Self { attempt: wish.application.attempt.id, key: wish.key(), node, is_forced, due: None }
    }

    pub fn gang(&self) -> Option<(AttemptId, Gang)> {
        Some((self.attempt, *self.key.as_ref()?.gang()?))
    }

    /// Whether they can be met only together.
    pub fn goes_with(&self, other: &Self) -> bool {
        self.gang().is_some() && self.gang() == other.gang()
    }

    /// `None` if it is no longer wanted.
    pub fn wish<'a>(&self, cluster: &'a Cluster) -> Option<Wish<'a>> {
        let application = cluster.attempt(self.attempt).ok()?;
        Some(match &self.key {
            None => Wish { application, shape: &application.waiting_master()?.shape, ask: None },
            Some(key) => {
                let ask =
                    application.attempt.asks.group(key).filter(|_| application.attempt.outbox.room_for_grants() > 0)?;
                Wish { application, shape: &ask.0.shape, ask: Some(ask) }
            }
        })
    }
}

/// Of one partition.
#[derive(Default)]
pub(crate) struct Claims {
    /// In the order in which they are met.
    pub all: Vec<Claim>,
    /// How many of those are gangs', during a plan.
    pub of_gangs: usize,
    /// For each attempt that has reserved and not yet got its room: when it first did, and its last node.
    waits: BTreeMap<AttemptId, (UnixMs, NodeId)>,
    /// When no room could last be found for an attempt's gang, however much were to end.
    pub searched_in_vain: BTreeMap<AttemptId, UnixMs>,
}

/// What holds the room that a reservation waits for may itself be waiting for the room that is kept. So a reservation
/// lapses for as long as it has held, and then holds for twice as long: both sides get on, however long their tasks are.
fn holds(since: UnixMs, now: UnixMs) -> bool {
    let spans = now.since(since).as_secs() / FIRST_SPAN.as_secs() + 2;
    let cycle = 1 << spans.ilog2();
    spans - cycle < cycle / 2
}

impl Claims {
    /// Drops those that could never be met, or that have lapsed.
    pub fn review(&mut self, cluster: &Cluster, conditions: Conditions<'_>) {
        let (mut counts, now) = (BTreeMap::new(), conditions.now);
        let mut is_good = |claim: &Claim| {
            let Some(wish) = claim.wish(cluster) else { return false };
            let count = counts.entry((claim.attempt, wish.ask.map(|(key, _)| key))).or_insert(0);
            // One that is sure to be met need not lapse.
            let is_on_its_way = claim.due.is_some_and(|due| now < due.after(FIRST_SPAN));
            let is_in_force = is_on_its_way || self.waits.get(&claim.attempt).is_some_and(|wait| holds(wait.0, now));
            // A gang may be waiting for masters to go.
            let could_be_met = match claim.is_forced || claim.gang().is_some() {
                true => wish.could_use(cluster, conditions, claim.node),
                false => wish.could_wait_for(cluster, conditions, claim.node),
            };
            let is_good = could_be_met && (claim.is_forced || is_in_force);
            let is_good = is_good && (claim.gang().is_some() || Planned::default().allows(cluster, wish, claim.node));
            *count += u32::from(is_good);
            is_good && *count <= wish.count()
        };
        let is_whole = |claims: &[Claim]| {
            let fewest = |(attempt, gang)| Some(cluster.attempt(attempt).ok()?.attempt.asks.fewest(&gang));
            claims[0].gang().is_none_or(|gang| fewest(gang) == Some(claims.len()))
        };
        let all = std::mem::take(&mut self.all);
        let good = all.chunk_by(Claim::goes_with).filter(|it| is_whole(it) && it.iter().all(&mut is_good));
        self.all = good.flatten().cloned().collect();
    }

    pub fn forget_those_who_left(&mut self, cluster: &Cluster, partition: &Option<Partition>) {
        let still_waits = |it: &Application| Wish::all_of(it).any(|wish| wish.shape.partition == *partition);
        self.waits.retain(|&attempt, _| cluster.attempt(attempt).is_ok_and(still_waits));
        self.searched_in_vain.clear();
    }

    pub fn has_room(&self, nodes: u32) -> bool {
        self.all.len() - self.of_gangs < RESERVED_NODES.min(nodes.div_ceil(2) as usize)
    }

    /// An attempt has one reservation at a time.
    pub fn may_reserve(&self, attempt: AttemptId, now: UnixMs) -> bool {
        self.all.iter().all(|it| it.attempt != attempt)
            && self.waits.get(&attempt).is_none_or(|wait| holds(wait.0, now))
    }

    /// The node on which the attempt has waited in vain.
    pub fn last_node(&self, attempt: AttemptId) -> Option<NodeId> {
        self.waits.get(&attempt).map(|wait| wait.1)
    }

    pub fn begin_wait(&mut self, attempt: AttemptId, node: NodeId, now: UnixMs) {
        self.waits.entry(attempt).or_insert((now, node)).1 = node;
    }

    /// Replaces those of the last round of preemption. They come before any reservation.
    pub fn force(&mut self, forced: Vec<Claim>) {
        let gangs = BTreeSet::from_iter(forced.iter().filter_map(Claim::gang));
        self.all.retain(|claim| !claim.is_forced && claim.gang().is_none_or(|gang| !gangs.contains(&gang)));
        self.all.splice(..0, forced);
    }

    pub fn met(&mut self, attempt: AttemptId) {
        self.waits.remove(&attempt);
    }
}
