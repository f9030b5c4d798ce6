//! Chooses the containers that make room for one ask: from the fullest queue, its last application, and its newest
//! container. Masters go last.

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{ApplicationId, NodeId, QueueId, Resources};
use hawser_state::{Application, Container};
use rustc_hash::{FxHashMap, FxHashSet};

use super::starvation::Claimant;
use super::{Round, is_stopping};
use crate::leeway::Leeway;

/// Who may still have something to give. In each list the first to go is last.
#[derive(Default)]
pub(super) struct Givers<'a> {
    leaves: Vec<QueueId>,
    /// For how many more asks that order will do.
    uses_left: usize,
    applications: FxHashMap<QueueId, Vec<&'a Application>>,
    containers: FxHashMap<ApplicationId, Vec<&'a Container>>,
    /// Sizes for which no node could be emptied, from one [`Round::vantage`].
    hopeless: BTreeSet<(&'a Resources, bool, Option<QueueId>)>,
}

/// The highest goes first. One whose master has been warned stays the choice, so that its time runs out.
fn dispensability(container: &Container) -> impl Ord + use<> {
    (!container.grant.id.is_master(), container.warned_at.is_some(), container.grant.serial)
}

impl<'a> Round<'a> {
    /// The node on which the ask will fit. If there can be none, nothing is evicted.
    pub fn make_room(&mut self, claimant: Claimant<'a>) -> Option<NodeId> {
        let (wish, size) = (claimant.wish, &claimant.wish.shape.size);
        let (cluster, conditions, is_hadoop) = (self.cluster, self.conditions, wish.application.submission.is_hadoop);
        let leeway = if wish.ask.is_none() {
            Leeway::of(&self.books, wish.application, wish.shape, &BTreeMap::new())
        } else {
            Leeway::Anywhere
        };
        let suits = move |round: &Self, node| {
            leeway.allows(node)
                && claimant.rack.is_none_or(|rack| cluster.node(node).is_some_and(|it| it.spec.rack == *rack))
                && wish.could_use(cluster, conditions, node)
                && round.planned.allows(cluster, wish, node)
        };
        let mut evicted = Vec::new();
        while let Some(full) = self.books.capped_by(claimant.leaf, size) {
            let victim = self.first_victim(claimant, Some(full), |_, it| Some(it));
            let Some(victim) = victim else {
                evicted.into_iter().for_each(|it| self.spare(it));
                return None;
            };
            self.evict_for(victim, &mut evicted);
        }
        let is_plain = evicted.is_empty() && !claimant.within && matches!(leeway, Leeway::Anywhere);
        let search = (size, is_hadoop, self.vantage(claimant.leaf));
        let node = self.nodes.find(self.nodes.reach(None, is_hadoop), size, |it| suits(self, it)).or_else(|| {
            if is_plain && self.givers.hopeless.contains(&search) {
                return None;
            }
            let mut tried = FxHashSet::default();
            self.first_victim(claimant, None, |round, first| {
                let node = first.grant.node;
                let is_new = tried.insert((node, first.grant.id.is_master()));
                (is_new && suits(round, node) && round.empty_node(claimant, first, &mut evicted)).then_some(node)
            })
        });
        self.givers.hopeless.extend((node.is_none() && is_plain && !wish.is_choosy()).then_some(search));
        // What was taken first may have been made needless by what was taken later.
        for victim in evicted.into_iter().rev() {
            self.spare(victim);
            if let Some(node) = node
                && !(size.fits_in(self.nodes.free(node)) && self.books.capped_by(claimant.leaf, size).is_none())
            {
                self.evict(victim);
                let freed = Vec::from_iter(self.with_its_gang(victim).map(|it| it.grant.node));
                self.emptied.extend(freed.into_iter().chain([node]));
            }
        }
        node
    }

    fn evict_for(&mut self, container: &'a Container, evicted: &mut Vec<&'a Container>) {
        self.evict(container);
        evicted.push(container);
    }

    /// Evicts `first`, and as much else on its node as the ask needs. If that cannot be enough, it evicts nothing.
    fn empty_node(&mut self, claimant: Claimant<'a>, first: &'a Container, evicted: &mut Vec<&'a Container>) -> bool {
        let (node, size, kept) = (first.grant.node, &claimant.wish.shape.size, evicted.len());
        self.evict_for(first, evicted);
        if !size.fits_in(self.nodes.free(node)) {
            let others =
                self.cluster.containers_on(node).filter(|it| first.grant.id.is_master() || !it.grant.id.is_master());
            let mut others = Vec::from_iter(others);
            others.sort_by_key(|it| dispensability(it));
            for other in others.into_iter().rev() {
                let lack = size.less(self.nodes.free(node));
                let helps = lack.narrowed(&other.grant.key.shape.size) != Resources::default();
                let Some(owner) = self.cluster.application(other.grant.id.application()).filter(|_| helps) else {
                    continue;
                };
                let leaf = self.cluster.queue_of(owner);
                if self.may_take_from(claimant, leaf, false) && self.is_takeable(claimant, owner, leaf, other) {
                    self.evict_for(other, evicted);
                }
            }
        }
        let fits = size.fits_in(self.nodes.free(node));
        evicted.drain(if fits { evicted.len() } else { kept }..).for_each(|it| self.spare(it));
        fits
    }

    fn is_takeable(
        &mut self,
        claimant: Claimant<'_>,
        owner: &Application,
        leaf: QueueId,
        container: &'a Container,
    ) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        let (id, node) = (container.grant.id, container.grant.node);
        let size = self.size_with_its_gang(container);
        let is_going = |it: &Container| is_stopping(it) || self.victims.contains(&it.grant.id);
        // A silent node could not confirm the end, and one that has too much would have no room to give.
        !is_going(container)
            && !self.conditions.silent.contains(&node)
            && self.cluster.node(node).is_some_and(|it| !it.shrunk)
            && (!id.is_master() || owner.containers.values().all(|it| it.grant.id == id || is_going(it)))
            && self.may_take(claimant, owner, leaf, &size)
    }

    /// Offers `take` each container that the claimant may have, in the order in which they should go, until it takes one.
    fn first_victim<T>(
        &mut self,
        claimant: Claimant<'a>,
        beneath: Option<QueueId>,
        mut take: impl FnMut(&mut Self, &'a Container) -> Option<T>,
    ) -> Option<T> {
        self.rank_leaves();
        for masters in [false, true] {
            for at in (0..self.givers.leaves.len()).rev() {
                let leaf = self.givers.leaves[at];
                self.steps_left = self.steps_left.checked_sub(1)?;
                let is_concerned = beneath.is_none_or(|full| self.books.queues.is_within(leaf, full));
                if !is_concerned || !self.may_take_from(claimant, leaf, beneath.is_some()) {
                    continue;
                }
                for at in (0..self.count_givers(leaf)).rev() {
                    let owner = self.givers.applications[&leaf][at];
                    self.steps_left = self.steps_left.checked_sub(1)?;
                    if !self.may_take(claimant, owner, leaf, &Resources::default()) {
                        continue;
                    }
                    for at in (0..self.count_containers(owner)).rev() {
                        let container = self.givers.containers[&owner.id][at];
                        if container.grant.id.is_master() == masters
                            && self.steps_left > 0
                            && self.is_takeable(claimant, owner, leaf, container)
                            && let Some(taken) = take(self, container)
                        {
                            return Some(taken);
                        }
                    }
                }
            }
        }
        None
    }

    /// By how full each of their parents is, from the top down, and then they themselves.
    fn rank_leaves(&mut self) {
        if self.givers.uses_left == 0 {
            let queues = self.books.queues;
            let mut leaves = Vec::from_iter(self.tenants.keys().copied());
            leaves.retain(|leaf| self.givers.applications.get(leaf).is_none_or(|left| !left.is_empty()));
            leaves.sort_by_cached_key(|&leaf| {
                let mut path = Vec::from_iter(queues.chain(leaf).map(|id| self.fullness(id).to_bits()));
                path.reverse();
                path
            });
            (self.givers.uses_left, self.givers.leaves) = (leaves.len() / 8 + 1, leaves);
        }
        self.givers.uses_left -= 1;
    }

    /// Lists the leaf's applications if that has not been done, and drops the last ones while they have nothing to give.
    fn count_givers(&mut self, leaf: QueueId) -> usize {
        let mut left = self.givers.applications.remove(&leaf).unwrap_or_else(|| self.tenants[&leaf].clone());
        while let Some(&last) = left.last()
            && (self.count_containers(last) == 0
                || (self.is_fair && !self.can_spare(last, leaf, &Resources::new(1, 0))))
        {
            left.pop();
        }
        self.givers.applications.entry(leaf).or_insert(left).len()
    }

    /// The same for an application's containers.
    fn count_containers(&mut self, owner: &'a Application) -> usize {
        let left = self.givers.containers.entry(owner.id).or_insert_with(|| {
            let here = owner.containers.values().filter(|it| it.grant.key.shape.partition == *self.partition);
            let mut all = Vec::from_iter(here.filter(|it| !is_stopping(it)));
            all.sort_by_key(|it| dispensability(it));
            all
        });
        while left.pop_if(|last| self.victims.contains(&last.grant.id)).is_some() {}
        left.len()
    }
}
