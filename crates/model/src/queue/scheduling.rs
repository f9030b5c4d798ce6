//! What holds for all queues.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::settings::{Text, settings};
use super::{Factor, Names};
use crate::limits::APPLICATIONS;
use crate::{Invalid, Resources, User, require};

/// `docs/queues.md` says what each key means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduling {
    pub counts_vcores: bool,
    pub smallest: Resources,
    pub increment: Resources,
    pub charges_unmanaged: bool,
    pub max_applications: u32,
    pub max_priority: Option<i32>,
    pub user_max_running: Option<u32>,
    pub max_running_of: BTreeMap<User, u32>,
    pub groups: BTreeMap<User, Names>,
    pub short_names: bool,
    pub reserves: bool,
    pub node_delay: Delay,
    pub rack_delay: Delay,
    pub preempts: bool,
    pub preemption_interval: Duration,
    pub preemption_warning: Duration,
    pub preemption_slack: Factor,
    pub preemption_min_use: Factor,
    pub preempts_by_priority: bool,
}

settings!(Scheduling {
    "count-vcores" => counts_vcores, "smallest-container" => smallest, "container-increment" => increment,
    "charge-unmanaged" => charges_unmanaged, "max-applications" => max_applications, "max-priority" => max_priority,
    "user-max-running" => user_max_running, "short-names" => short_names, "reserve" => reserves,
    "node-delay" => node_delay, "rack-delay" => rack_delay, "preempt" => preempts,
    "preempt-interval" => preemption_interval, "preempt-warning" => preemption_warning,
    "preempt-slack" => preemption_slack, "preempt-min-use" => preemption_min_use,
    "preempt-by-priority" => preempts_by_priority;
    "max-running-of" => max_running_of, "groups" => groups
});

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            counts_vcores: true,
            smallest: Resources::default(),
            increment: Resources::default(),
            charges_unmanaged: false,
            max_applications: 10_000,
            max_priority: None,
            user_max_running: None,
            max_running_of: BTreeMap::new(),
            groups: BTreeMap::new(),
            short_names: true,
            reserves: true,
            node_delay: Delay::default(),
            rack_delay: Delay::default(),
            preempts: false,
            preemption_interval: Duration::from_secs(3),
            preemption_warning: Duration::from_secs(15),
            preemption_slack: Factor::ZERO,
            preemption_min_use: Factor::ZERO,
            preempts_by_priority: false,
        }
    }
}

impl Scheduling {
    /// The size that one of Hadoop's applications gets for `asked`. Its masters expect this, and others do not.
    pub fn round(&self, asked: &Resources) -> Resources {
        asked.map(|resource, amount| {
            let step = self.increment.get(resource).max(1);
            amount.max(self.smallest.get(resource)).div_ceil(step).saturating_mul(step)
        })
    }

    /// What may be granted of a node's capacity.
    pub fn usable(&self, capacity: &Resources) -> Resources {
        let mut usable = capacity.clone();
        if !self.counts_vcores {
            usable.vcores = u64::MAX / 2;
        }
        usable
    }

    pub fn max_running(&self, user: &User) -> Option<u32> {
        self.max_running_of.get(user).copied().or(self.user_max_running)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require!(self.max_applications <= APPLICATIONS, "a cluster holds at most {APPLICATIONS} applications");
        require!(self.preemption_interval.as_millis() >= 10, "preemption runs at most every 10ms");
        Ok(())
    }
}

/// How long an ask waits for a nearer node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    pub time: Duration,
    /// YARN waits for this many heartbeats from any nodes, and at most for one from each. `time` is then their interval.
    pub heartbeats: Option<u32>,
}

impl Delay {
    pub fn among(self, nodes: u32) -> Duration {
        self.heartbeats.map_or(self.time, |missed| self.time.saturating_mul(missed.min(nodes)) / nodes.max(1))
    }
}

impl FromStr for Delay {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.split_once("heartbeats of") {
            Some((count, time)) => Self { time: Text::read(time.trim())?, heartbeats: Text::read(count.trim())? },
            None => Self { time: Text::read(text)?, heartbeats: None },
        })
    }
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heartbeats.iter().try_for_each(|count| write!(f, "{count} heartbeats of "))?;
        humantime::format_duration(self.time).fmt(f)
    }
}
