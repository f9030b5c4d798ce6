//! Who is served next. A new policy is a [`Policy`], and a word for it in [`Order`].

use hawser_model::{Order, Resources};

/// The lowest goes first. Among applications, a tie goes to the oldest.
pub(crate) type Key = [u64; 4];

/// How a queue stands among its siblings, or an application in its queue.
pub(crate) struct Standing<'a> {
    pub used: &'a Resources,
    /// Its guarantee; or under a parent that divides by weight, as much of its minimum as it wants.
    pub owed: &'a Resources,
    pub weight: f64,
    pub priority: i32,
    /// A queue's place in its file, and by name.
    pub position: u32,
    pub by_name: u32,
}

pub(crate) trait Policy {
    fn key(&self, it: &Standing<'_>, scale: &Scale) -> Key;

    /// Whether applications come by priority and then by age, whatever they hold. Then only the first need be looked at.
    fn follows_rank(&self) -> bool {
        false
    }
}

pub(crate) fn policy(order: Order) -> &'static dyn Policy {
    match order {
        Order::Fifo => &Fifo,
        Order::Fair => &Fair,
        Order::Drf => &Drf,
        Order::Utilization => &Utilization { by_priority: false },
        Order::Priority => &Utilization { by_priority: true },
    }
}

fn highest_first(priority: i32) -> u64 {
    (i64::from(i32::MAX) - i64::from(priority)) as u64
}

struct Fifo;

impl Policy for Fifo {
    fn key(&self, it: &Standing<'_>, _: &Scale) -> Key {
        [highest_first(it.priority), 0, 0, 0]
    }

    fn follows_rank(&self) -> bool {
        true
    }
}

/// Those below their minimums come first, and those with no weight last. The bits of a float that is not negative sort
/// as it does.
fn by_weight(it: &Standing<'_>, [most, next]: [f64; 2], owed: f64) -> Key {
    let (tier, by) = match (most < owed, it.weight > 0.0) {
        (true, _) => (0, owed),
        (false, true) => (1, it.weight),
        (false, false) => (2, 1.0),
    };
    [tier, (most / by).to_bits(), (next / by).to_bits(), it.by_name.into()]
}

struct Fair;

impl Policy for Fair {
    fn key(&self, it: &Standing<'_>, _: &Scale) -> Key {
        by_weight(it, [it.used.memory_mb as f64, 0.0], it.owed.memory_mb as f64)
    }
}

struct Drf;

impl Policy for Drf {
    fn key(&self, it: &Standing<'_>, scale: &Scale) -> Key {
        let (shares, dominant) = scale.largest(it.used);
        let is_owed = *it.owed != Resources::default();
        by_weight(it, shares, if is_owed { scale.worth(dominant, it.owed.get(dominant)) } else { 0.0 })
    }
}

struct Utilization {
    by_priority: bool,
}

impl Policy for Utilization {
    fn key(&self, it: &Standing<'_>, scale: &Scale) -> Key {
        let (used, owed) = (scale.measure(it.used), scale.measure(it.owed));
        let ratio = used / if owed > 0.0 { owed } else { scale.measure(&scale.total).max(1.0) };
        let urgency = if self.by_priority { u64::from(ratio >= 1.0) << 32 | highest_first(it.priority) } else { 0 };
        [u64::from(owed == 0.0) << 33 | urgency, ratio.to_bits(), !owed.to_bits(), it.position.into()]
    }
}

/// Makes amounts of different resources comparable: each is worth the same share of a partition's memory, in MiB.
pub(crate) struct Scale {
    pub total: Resources,
    vcore: f64,
}

impl Scale {
    pub fn new(total: Resources, counts_vcores: bool) -> Self {
        let vcore = if counts_vcores { total.memory_mb as f64 / total.vcores.max(1) as f64 } else { 0.0 };
        Self { total, vcore }
    }

    fn worth(&self, resource: &str, amount: u64) -> f64 {
        match resource {
            _ if amount == 0 => 0.0,
            Resources::MEMORY => amount as f64,
            Resources::VCORES => amount as f64 * self.vcore,
            name => amount as f64 * self.total.memory_mb as f64 / self.total.amount_of(name).max(1) as f64,
        }
    }

    /// The two largest shares, and the resource of the first.
    pub fn largest<'a>(&self, amount: &'a Resources) -> ([f64; 2], &'a str) {
        let with = |([most, next], dominant): ([f64; 2], &'a str), name, share: f64| {
            if share > most { ([share, most], name) } else { ([most, next.max(share)], dominant) }
        };
        let memory = ([amount.memory_mb as f64, 0.0], Resources::MEMORY);
        let mut largest = with(memory, Resources::VCORES, amount.vcores as f64 * self.vcore);
        if amount.has_named() {
            largest = amount.named().fold(largest, |largest, (name, it)| with(largest, name, self.worth(name, it)));
        }
        largest
    }

    /// Of memory and vcores, the larger first.
    pub fn shares(&self, [memory, vcores]: [f64; 2]) -> [f64; 2] {
        [memory.max(vcores * self.vcore), memory.min(vcores * self.vcore)]
    }

    /// The amount that has this share of each resource.
    pub fn like_all(&self, share: f64) -> Resources {
        let part = share / self.total.memory_mb.max(1) as f64;
        self.total.map(|_, amount| (amount as f64 * part).round() as u64)
    }

    /// Its dominant share.
    pub fn measure(&self, amount: &Resources) -> f64 {
        self.largest(amount).0[0]
    }
}
