//! Who is owed room, and who has too much.

use std::collections::BTreeMap;
use std::time::Duration;

use hawser_model::{ApplicationId, Factor, Order, QueueId, QueuePath, Resources, UnixMs};
use hawser_state::Application;

use super::Round;
use crate::books::HAIR;
use crate::claims::Wish;

const USUAL_FAIR_THRESHOLD: Factor = Factor::percent(50);

/// Since when each has been short: an application of its fair share, and a queue of its minimum.
#[derive(Default)]
pub(crate) struct Clocks(BTreeMap<Starving, UnixMs>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Starving {
    Application(ApplicationId),
    Queue(QueuePath),
}

/// Which of its timeouts have passed.
#[derive(Clone, Copy, Default)]
pub(super) struct Hunger {
    for_fair_share: bool,
    for_minimum: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub wish: Wish<'a>,
    pub leaf: QueueId,
    /// Whether it may take from other leaves, and from its own.
    pub across: bool,
    pub within: bool,
    /// The only one in which room is of use.
    pub rack: Option<&'a hawser_model::Rack>,
}

impl<'a> Round<'a> {
    /// By memory alone, where that is all that the leaf's shares go by.
    fn measure(&self, leaf: QueueId, amount: &Resources) -> f64 {
        let queues = self.books.queues;
        let is_by_memory = self.is_fair && queues.chain(leaf).take(2).all(|id| queues.spec(id).order() != Order::Drf);
        if is_by_memory { amount.memory_mb as f64 } else { self.books.scale.measure(amount) }
    }

    /// An even part of its leaf's, or in a leaf that serves in order, all of that for the first.
    fn fair_share_of(&mut self, application: &Application, leaf: QueueId) -> f64 {
        let whole = self.books.fair_share(leaf);
        let (whole, all) = (self.measure(leaf, &whole), self.tenants.get(&leaf).map_or(&[][..], Vec::as_slice));
        match self.books.queues.spec(leaf).order() {
            Order::Fifo if all.first().is_some_and(|first| first.id == application.id) => whole,
            Order::Fifo => 0.0,
            _ => whole / all.len().max(1) as f64,
        }
    }

    fn is_short_of_fair_share(&mut self, application: &Application, leaf: QueueId) -> bool {
        let threshold = self.books.queues.inherited(leaf, |it| it.fair_threshold).unwrap_or(USUAL_FAIR_THRESHOLD);
        let used = self.used_by(application.id).clone();
        self.measure(leaf, &used) + HAIR < self.fair_share_of(application, leaf) * threshold.value()
    }

    fn is_short_of_minimum(&self, leaf: QueueId) -> bool {
        self.measure(leaf, self.books.used(leaf)) + HAIR < self.measure(leaf, &self.books.share(leaf).minimum)
    }

    /// What it holds, over what it is owed.
    pub fn fullness(&mut self, id: QueueId) -> f64 {
        let owed = if self.is_fair { self.books.fair_share(id) } else { self.books.share(id).guarantee.clone() };
        self.measure(id, self.books.used(id)) / self.measure(id, &owed).max(HAIR)
    }

    /// The applications that may be owed room, those of the emptiest leaves first.
    pub fn starved(&mut self, clocks: Option<&mut Clocks>) -> Vec<(&'a Application, Hunger)> {
        let (queues, load, now) = (self.books.queues, self.books.load, self.now());
        let in_use = self.books.scale.measure(self.books.used(QueueId::ROOT)) / self.books.scale.total.memory_mb as f64;
        let is_busy = in_use >= queues.scheduling.preemption_min_use.value();
        let waiting = self.tenants.keys().copied().filter(|&leaf| is_busy && load.queue(leaf).waiting > 0);
        let mut leaves =
            Vec::from_iter(waiting.collect::<Vec<_>>().into_iter().map(|it| (self.fullness(it).to_bits(), it)));
        leaves.sort();

        let (mut still_short, mut starved) = (BTreeMap::new(), Vec::new());
        let mut has_waited = |who: Starving, timeout: Duration| {
            let Some(clocks) = &clocks else { return true };
            let since = clocks.0.get(&who).copied().unwrap_or(now);
            still_short.insert(who, since);
            now.since(since) >= timeout
        };
        for (_, leaf) in leaves {
            let minimum_timeout =
                queues.inherited(leaf, |it| it.minimum_timeout).filter(|_| self.is_short_of_minimum(leaf));
            let for_minimum =
                minimum_timeout.is_some_and(|it| has_waited(Starving::Queue(queues.spec(leaf).path.clone()), it));
            let fair_timeout = queues.inherited(leaf, |it| it.fair_timeout);
            for application in self.tenants[&leaf].clone() {
                let wants_more = application.waiting_master().is_some()
                    || (application.attempt.asks.pending() > 0 && application.attempt.outbox.room_for_grants() > 0);
                let timeout = fair_timeout.filter(|_| wants_more && self.is_short_of_fair_share(application, leaf));
                let for_fair_share = timeout.is_some_and(|it| has_waited(Starving::Application(application.id), it));
                if wants_more && (!self.is_fair || for_minimum || for_fair_share) {
                    starved.push((application, Hunger { for_fair_share, for_minimum }));
                }
            }
        }
        clocks.into_iter().for_each(|clocks| clocks.0 = std::mem::take(&mut still_short));
        starved
    }

    /// `None` if it is owed no more, or if a limit that preemption cannot lift would keep it from having more.
    pub fn claimant(
        &mut self,
        wish: Wish<'a>,
        size: &Resources,
        leaf: QueueId,
        hunger: Hunger,
    ) -> Option<Claimant<'a>> {
        let application = wish.application;
        let preempts_within = self.books.queues.inherited(leaf, |it| it.preempts_within);
        let (across, within) = if self.is_fair {
            let for_fair_share = hunger.for_fair_share && self.is_short_of_fair_share(application, leaf);
            let for_minimum = hunger.for_minimum && self.is_short_of_minimum(leaf);
            (for_fair_share || for_minimum, for_fair_share && preempts_within.unwrap_or(true))
        } else {
            let guarantee = self.measure(leaf, &self.books.share(leaf).guarantee);
            let is_owed = self.measure(leaf, &self.books.used(leaf).plus(size)) <= guarantee + HAIR;
            (is_owed, preempts_within == Some(true) && self.fullness(leaf) >= 0.5)
        };
        let is_allowed = (across || within)
            && !self.books.is_over_limit(leaf, &application.user)
            && (wish.ask.is_some() || self.books.master_bar(leaf, &application.user, size).is_none());
        is_allowed.then_some(Claimant { wish, leaf, across, within, rack: None })
    }

    /// Whether some application of `leaf` might have to give something up. `is_capped` says that the claimant is held
    /// back by a maximum that they share: there, slack for the one would be a shortfall for the other.
    pub fn may_take_from(&mut self, claimant: Claimant<'_>, leaf: QueueId, is_capped: bool) -> bool {
        let queues = self.books.queues;
        if queues.inherited(leaf, |it| it.is_preemptable) == Some(false) {
            return false;
        } else if leaf == claimant.leaf {
            return claimant.within;
        } else if self.is_fair || !claimant.across {
            return claimant.across && self.leaf_can_spare(leaf, &Resources::default());
        }
        let slack = if is_capped { 0.0 } else { queues.scheduling.preemption_slack.value() };
        let is_over = |id, slack: f64| {
            self.measure(id, self.books.used(id))
                > self.measure(id, &self.books.share(id).guarantee) * (1.0 + slack) + HAIR
        };
        is_over(leaf, slack)
            && queues.chain(leaf).take_while(|&id| !queues.is_within(claimant.leaf, id)).all(|id| is_over(id, 0.0))
    }

    /// Under fair shares, whether it would still have its own.
    pub fn can_spare(&mut self, victim: &Application, leaf: QueueId, size: &Resources) -> bool {
        let left = self.used_by(victim.id).less(size);
        self.measure(leaf, &left) + HAIR >= self.fair_share_of(victim, leaf)
    }

    /// The same for a leaf, whose share may be held by one application while another has no use for its part.
    fn leaf_can_spare(&mut self, leaf: QueueId, size: &Resources) -> bool {
        let share = self.books.fair_share(leaf);
        self.measure(leaf, &self.books.used(leaf).less(size)) + HAIR >= self.measure(leaf, &share)
    }

    /// Leaves for which this is the same may take the same containers from others.
    pub fn vantage(&mut self, leaf: QueueId) -> Option<QueueId> {
        match self.is_fair {
            true => self.leaf_can_spare(leaf, &Resources::default()).then_some(leaf),
            false => self.books.queues.parent(leaf),
        }
    }

    /// For an application in a leaf that [`Round::may_take_from`] allows. No rule lets the victim take the room back.
    pub fn may_take(&mut self, claimant: Claimant<'_>, victim: &Application, leaf: QueueId, size: &Resources) -> bool {
        let (taker, asked) = (claimant.wish.application, &claimant.wish.shape.size);
        if victim.id == taker.id {
            return false;
        } else if self.is_fair {
            return self.can_spare(victim, leaf, size) && (leaf == claimant.leaf || self.leaf_can_spare(leaf, size));
        } else if leaf != claimant.leaf {
            return true;
        }
        let (queues, is_outranked) = (self.books.queues, victim.priority < taker.priority);
        let by_priority = queues.scheduling.preempts_by_priority;
        let standings = self.books.user_standing(leaf, &victim.user).zip(self.books.user_standing(leaf, &taker.user));
        match standings.filter(|_| victim.user != taker.user) {
            _ if by_priority && victim.priority != taker.priority => is_outranked,
            Some(((its, its_limit), (own, own_limit))) => {
                self.measure(leaf, &its.less(size)) + HAIR >= its_limit
                    && self.measure(leaf, &own.plus(asked)) <= own_limit + HAIR
            }
            None if queues.spec(leaf).order() == Order::Fifo => is_outranked && victim.user == taker.user,
            None => {
                let (its, own) = (self.used_by(victim.id).less(size), self.used_by(taker.id).plus(asked));
                self.measure(leaf, &its) >= self.measure(leaf, &own)
            }
        }
    }
}
