//! The limit on each user in one leaf, as YARN works it out, to the container.

use hawser_model::{Factor, QueueId, QueueTree, Resources, Share, User};
use hawser_state::index::{QueueLoad, UserLoad};
use rustc_hash::FxHashMap;

use crate::books::HAIR;
use crate::order::Scale;

/// Memory and vcores. YARN rounds each by itself, and compares two pairs by their larger shares, and then their smaller.
pub(crate) type Pair = [f64; 2];

fn pair(amount: &Resources) -> Pair {
    [amount.memory_mb as f64, amount.vcores as f64]
}

fn each(make: impl Fn(usize) -> f64) -> Pair {
    [make(0), make(1)]
}

/// The users who want more are the active ones. Its map is only looked up, never iterated.
pub(crate) struct Users<'a> {
    queues: &'a QueueTree,
    leaf: QueueId,
    load: &'a QueueLoad,
    minimum: f64,
    factor: Option<f64>,
    has_weights: bool,
    /// The smallest container.
    unit: Pair,
    active: u32,
    active_weight: f64,
    active_used: Resources,
    changed: FxHashMap<&'a User, Holder>,
    /// Until anything changes.
    usual_limit: Option<Pair>,
}

#[derive(Clone, Default)]
pub(crate) struct Holder {
    pub used: Resources,
    pub used_by_masters: Resources,
    waiting: u32,
}

impl Holder {
    fn of(load: &QueueLoad, user: &User) -> Self {
        let Some(it) = load.users.get(user) else { return Self::default() };
        Self { used: it.used.clone(), used_by_masters: it.used_by_masters.clone(), waiting: it.waiting }
    }
}

impl<'a> Users<'a> {
    /// `None` for a leaf without user limits.
    pub fn of(queues: &'a QueueTree, leaf: QueueId, load: &'a QueueLoad) -> Option<Self> {
        let (minimum, factor) =
            (queues.inherited(leaf, |it| it.user_minimum), queues.inherited(leaf, |it| it.user_factor));
        minimum.or(factor)?;
        let mut users = Self {
            queues,
            leaf,
            load,
            minimum: minimum.unwrap_or(Factor::ONE).value(),
            factor: factor.filter(|it| *it != Factor::UNLIMITED).map(Factor::value),
            has_weights: queues.chain(leaf).any(|id| !queues.spec(id).user_weights.is_empty()),
            unit: pair(&queues.scheduling.smallest).map(|it| it.max(1.0)),
            active: 0,
            active_weight: 0.0,
            active_used: Resources::default(),
            changed: FxHashMap::default(),
            usual_limit: None,
        };
        for (user, its) in load.users.iter().filter(|(_, its)| its.waiting > 0) {
            (users.active, users.active_weight) = (users.active + 1, users.active_weight + users.weight(user));
            users.active_used = users.active_used.plus(&its.used);
        }
        Some(users)
    }

    fn weight(&self, user: &User) -> f64 {
        let own = self.has_weights.then(|| self.queues.inherited(self.leaf, |it| it.user_weights.get(user)));
        own.flatten().map_or(1.0, |weight| weight.value())
    }

    pub fn holder(&self, user: &User) -> Holder {
        self.changed.get(user).cloned().unwrap_or_else(|| Holder::of(self.load, user))
    }

    /// `its` is their load before the plan.
    pub fn used<'b>(&'b self, user: &User, its: &'b UserLoad) -> &'b Resources {
        self.changed.get(user).map_or(&its.used, |holder| &holder.used)
    }

    /// `shift` changes an amount if its flag is set.
    pub fn shift(&mut self, user: &'a User, masters: bool, used: bool, shift: impl Fn(&mut Resources, bool)) {
        let holder = self.changed.entry(user).or_insert_with(|| Holder::of(self.load, user));
        shift(&mut holder.used, used);
        shift(&mut holder.used_by_masters, masters);
        shift(&mut self.active_used, used && holder.waiting > 0);
        self.usual_limit = None;
    }

    /// One of the user's applications wants no more.
    pub fn satisfy(&mut self, user: &'a User) {
        let weight = self.weight(user);
        let holder = self.changed.entry(user).or_insert_with(|| Holder::of(self.load, user));
        if holder.waiting == 1 {
            (self.active, self.active_weight) = (self.active - 1, self.active_weight - weight);
            (self.active_used, self.usual_limit) = (self.active_used.less(&holder.used), None);
        }
        holder.waiting = holder.waiting.saturating_sub(1);
    }

    /// For a user of weight 1: an even part of what the active users hold, but at least the minimum's part of the leaf,
    /// and at most its guarantee times the factor. `used` is what the leaf holds.
    pub fn usual_limit(&mut self, scale: &Scale, share: &Share, used: &Resources) -> Pair {
        if let Some(known) = self.usual_limit {
            return known;
        }
        let (unit, total) = (self.unit, pair(&scale.total));
        let ceil = |amount: f64| (amount - HAIR).ceil();
        let is_less = |a, b| scale.shares(a) < scale.shares(b);
        let larger = |a, b| if is_less(a, b) { b } else { a };
        let (capacity, ratio) = (self.capacity(scale, share), scale.measure(used) / total[0].max(1.0));
        let consumed = self.round_up(each(|it| total[it] * ratio));
        let current = if is_less(consumed, capacity) { capacity } else { each(|it| consumed[it] + unit[it]) };
        let (active_used, weights) =
            (pair(&self.active_used), if self.active > 0 { self.active_weight.max(HAIR) } else { 1.0 });
        let even = each(|it| ceil((active_used[it] + unit[it]) / weights));
        let limit = larger(even, each(|it| ceil(current[it] * self.minimum)));
        let most = self.most(capacity, share);
        *self.usual_limit.insert(self.round_up(if is_less(most, limit) { most } else { limit }))
    }

    /// What that limit could rise to.
    pub fn ceiling(&self, scale: &Scale, share: &Share) -> Pair {
        self.round_up(self.most(self.capacity(scale, share), share))
    }

    fn capacity(&self, scale: &Scale, share: &Share) -> Pair {
        let guarantee = pair(&share.guarantee);
        if scale.shares(guarantee) < scale.shares(self.unit) { self.unit } else { guarantee }
    }

    fn most(&self, capacity: Pair, share: &Share) -> Pair {
        match self.factor.filter(|_| share.guarantee.memory_mb > 0) {
            Some(factor) => each(|it| (capacity[it] * factor + HAIR).floor()),
            None => pair(&share.maximum),
        }
    }

    fn round_up(&self, amount: Pair) -> Pair {
        each(|it| ((amount[it] - HAIR) / self.unit[it]).ceil() * self.unit[it])
    }

    pub fn limit_of(&self, user: &User, usual: Pair) -> Pair {
        let weight = self.weight(user);
        each(|it| ((usual[it] * weight + HAIR) / self.unit[it]).floor() * self.unit[it])
    }

    /// The user's part of the masters' share, taken of the leaf's guarantee.
    pub fn part_of_masters(&self, user: &User) -> f64 {
        let part = (self.minimum.max(1.0 / f64::from(self.active.max(1))) * self.weight(user)).min(1.0);
        self.factor.map_or(1.0, |factor| factor * part)
    }
}
