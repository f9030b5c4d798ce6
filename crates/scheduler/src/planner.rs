//! One plan, for one partition: what it has granted so far, and what that leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_model::{ApplicationId, AskKey, ContainerId, Gang, Locality, NodeId, Partition, QueueId, Resources, Terms};
use hawser_state::command::{Grow, Place, Spot};
use hawser_state::{Cluster, Container};

use crate::backfill::Kept;
use crate::books::Books;
use crate::claims::{Claim, Claims, Wish};
use crate::constraints::Planned;
use crate::fitting::Members;
use crate::leeway::Leeway;
use crate::nodes::Nodes;
use crate::{Conditions, Plan};

pub(crate) struct Planner<'a, 'p> {
    pub cluster: &'a Cluster,
    pub partition: &'a Option<Partition>,
    pub conditions: Conditions<'a>,
    pub books: Books<'a>,
    pub nodes: Nodes<'a>,
    pub node_count: u32,
    /// Sizes that a whole search found no room for. Room only shrinks during a plan. Each says whether the search took
    /// in stock NodeManagers.
    pub exhausted: BTreeSet<(&'a Resources, bool)>,
    /// The same for one application's asks that have constraints.
    pub hopeless: BTreeSet<(ApplicationId, &'a Resources, &'a Terms)>,
    pub planned: Planned,
    pub served_gangs: BTreeSet<(ApplicationId, &'a Gang)>,
    pub kept: BTreeMap<NodeId, Kept>,
    /// Whether what is kept is on offer, to those who will give it back in time.
    pub is_backfilling: bool,
    /// Sizes for which there is no node to reserve.
    unreservable: BTreeSet<(&'a Resources, bool)>,
    /// The masters that this plan has put on each node.
    masters: BTreeMap<NodeId, Resources>,
    /// How many containers of each ask have gone to claims; or if it has a time limit, and so a second turn, at all.
    claimed: BTreeMap<(ApplicationId, Option<&'a AskKey>), u32>,
    pub claims: &'p mut Claims,
    pub grants_left: usize,
    pub plan: &'p mut Plan,
}

impl<'a, 'p> Planner<'a, 'p> {
    pub fn new(
        cluster: &'a Cluster,
        partition: &'a Option<Partition>,
        conditions: Conditions<'a>,
        claims: &'p mut Claims,
        grants: usize,
        plan: &'p mut Plan,
    ) -> Self {
        let mut nodes = Nodes::new(cluster.index(), partition);
        nodes.hide(conditions.silent);
        let (exhausted, unreservable, masters, claimed) = Default::default();
        let (hopeless, planned, served_gangs, kept, is_backfilling) = Default::default();
        Self {
            cluster,
            partition,
            conditions,
            books: Books::new(cluster, partition),
            nodes,
            node_count: cluster.index().supplies.get(partition).map_or(0, |supply| supply.nodes),
            exhausted,
            hopeless,
            planned,
            served_gangs,
            kept,
            is_backfilling,
            unreservable,
            masters,
            claimed,
            claims,
            grants_left: grants,
            plan,
        }
    }

    /// False only if nothing of this size can be placed in the rest of the plan.
    pub fn may_place(&self, size: &Resources, is_hadoop: bool) -> bool {
        self.nodes.may_hold(size, is_hadoop) && !self.exhausted.contains(&(size, is_hadoop))
    }

    /// Whether it is worth an application's turn.
    pub fn may_serve(&self, leaf: QueueId, size: &Resources, is_hadoop: bool) -> bool {
        (self.may_place(size, is_hadoop) || self.may_reserve(size, is_hadoop))
            && self.books.capped_by(leaf, size).is_none()
    }

    pub fn is_over(&self) -> bool {
        let most = self.nodes.most_free_memory();
        let mut small_enough = self.books.load.wants.keys().take_while(|want| want.size.memory_mb <= most);
        self.grants_left == 0 || !small_enough.any(|want| self.may_place(&want.size, want.is_hadoop))
    }

    pub fn again_in(&mut self, delay: Duration) {
        self.plan.again_in(delay);
    }

    pub fn leeway(&self, wish: Wish<'_>) -> Leeway {
        match wish.ask {
            None => Leeway::of(&self.books, wish.application, wish.shape, &self.masters),
            Some(_) => Leeway::Anywhere,
        }
    }

    /// How many are still to be granted.
    pub fn left(&self, wish: Wish<'a>) -> u32 {
        let claimed = self.claimed.get(&(wish.application.id, wish.ask.map(|(key, _)| &**key)));
        wish.count().saturating_sub(claimed.copied().unwrap_or(0))
    }

    /// `place` remembers where in the plan the other grants of this wish are.
    pub fn grant(&mut self, wish: Wish<'a>, leaf: QueueId, spot: Spot, place: &mut Option<usize>) {
        let (size, places) = (&wish.shape.size, &mut self.plan.places);
        let at = *place.get_or_insert_with(|| {
            places.push(Place { attempt: wish.application.attempt.id, key: wish.key(), spots: Vec::new() });
            places.len() - 1
        });
        places[at].spots.push(spot);
        self.nodes.take(spot.node, size);
        self.books.charge(leaf, &wish.application.user, size, wish.ask.is_none());
        self.grants_left = self.grants_left.saturating_sub(1);
        if wish.ask.is_none() {
            let masters = self.masters.entry(spot.node).or_default();
            *masters = masters.plus(size);
        } else if wish.terms().is_some() {
            self.planned.shift(self.cluster, wish, spot.node, 1);
            if wish.time_limit().is_some() {
                let claimed = self.claimed_of(wish);
                *claimed = claimed.saturating_add(1);
            }
        }
    }

    fn claimed_of(&mut self, wish: Wish<'a>) -> &mut u32 {
        self.claimed.entry((wish.application.id, wish.ask.map(|(key, _)| &**key))).or_default()
    }

    pub fn grow(&mut self, container: ContainerId) {
        let Some(application) = self.cluster.application(container.application()) else { return };
        let Some(Container { grant, wanted_size: Some(size), .. }) = self.cluster.container(container) else { return };
        let (more, leaf, user) =
            (size.less(&grant.key.shape.size), self.cluster.queue_of(application), &application.user);
        if self.grants_left > 0
            && grant.key.shape.partition == *self.partition
            && more.fits_in(self.nodes.free(grant.node))
            && self.books.growth_bar(leaf, user, grant, &more).is_none()
        {
            self.nodes.take(grant.node, &more);
            self.books.charge(leaf, user, &more, container.is_master());
            self.grants_left -= 1;
            self.plan.growths.push(Grow { container });
        }
    }

    /// Grants those whose room has come free, and keeps the room of the others from everyone.
    pub fn meet_claims(&mut self) {
        self.claims.of_gangs = 0;
        for claims in std::mem::take(&mut self.claims.all).chunk_by(Claim::goes_with) {
            let Some(wish) = claims[0].wish(self.cluster) else { continue };
            let (application, is_forced) = (wish.application, claims[0].is_forced);
            let still_waits = match wish.gang() {
                Some(gang) => {
                    self.grant_gang(application, gang).is_none()
                        && (is_forced || self.may_have(application, &Members::of(wish)))
                }
                None => self.meet(wish, &claims[0]),
            };
            if still_waits {
                self.keep_room(claims.into());
            }
        }
    }

    /// Says whether it still waits.
    fn meet(&mut self, wish: Wish<'a>, claim: &Claim) -> bool {
        let (application, size, leaf) = (wish.application, &wish.shape.size, self.cluster.queue_of(wish.application));
        let is_allowed = self.books.bar(leaf, &application.user, size, wish.ask.is_none()).is_none()
            && self.leeway(wish).allows(claim.node)
            && self.planned.allows(self.cluster, wish, claim.node);
        if !is_allowed || self.left(wish) == 0 || !size.fits_in(self.nodes.free(claim.node)) {
            return is_allowed || claim.is_forced;
        }
        // The rows for nodes and racks are not counted here, so an ask that insists on them gets no more now.
        let strict = wish.ask.map(|(_, group)| group).filter(|group| !group.total.relax_locality);
        let level = strict.and_then(|group| group.level_for(&self.cluster.node(claim.node)?.spec));
        let before = *self.claimed_of(wish);
        self.grant(wish, leaf, Spot { node: claim.node, locality: level.unwrap_or(Locality::Any) }, &mut None);
        *self.claimed_of(wish) = if strict.is_some() { u32::MAX } else { before + 1 };
        self.claims.met(claim.attempt);
        false
    }

    fn may_reserve(&self, size: &Resources, is_hadoop: bool) -> bool {
        self.books.queues.scheduling.reserves
            && !self.is_backfilling
            && ((self.claims.has_room(self.node_count) && !self.unreservable.contains(&(size, is_hadoop)))
                || (self.claims.of_gangs == 0 && !self.cluster.index().with_gangs.is_empty()))
    }

    /// For a wish whose turn has come, and that fits nowhere: keeps what is free on the node that has most.
    pub fn reserve(&mut self, wish: Wish<'a>) {
        let (attempt, size, is_hadoop) =
            (&wish.application.attempt, &wish.shape.size, wish.application.submission.is_hadoop);
        let has_room = self.claims.has_room(self.node_count) && !self.unreservable.contains(&(size, is_hadoop));
        if !has_room || !self.may_reserve(size, is_hadoop) || !self.claims.may_reserve(attempt.id, self.conditions.now)
        {
            return;
        }
        let (leeway, reach, any_room) = (self.leeway(wish), self.nodes.reach(None, is_hadoop), Resources::new(1, 0));
        let find_but = |avoided: Option<NodeId>| {
            self.nodes.find(reach, &any_room, |node| {
                Some(node) != avoided
                    && leeway.allows(node)
                    && wish.could_wait_for(self.cluster, self.conditions, node)
                    && self.planned.allows(self.cluster, wish, node)
                    && !self.kept.contains_key(&node)
            })
        };
        let last = self.claims.last_node(attempt.id);
        let is_choosy = wish.is_choosy() || !matches!(leeway, Leeway::Anywhere);
        match last.and_then(|_| find_but(last)).or_else(|| find_but(None)) {
            Some(node) => {
                self.claims.begin_wait(attempt.id, node, self.conditions.now);
                self.keep_room(vec![Claim::new(wish, node, false)]);
            }
            None => self.unreservable.extend((!is_choosy).then_some((size, is_hadoop))),
        }
    }
}
