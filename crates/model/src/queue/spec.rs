//! One queue.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::settings::{choices, settings};
use super::{Amount, Factor, Names, Quota};
use crate::{Invalid, Partition, QueuePath, User, require};

choices! {
    /// Which of a parent's queues, or of a leaf's applications, is served next.
    Order {
        /// Applications by priority, and then by age.
        Fifo = "fifo",
        /// What is below its minimum, and then the least memory for its weight.
        Fair = "fair",
        /// The same, by the resource of which each has the largest share.
        Drf = "drf",
        /// The queue that uses least of its guarantee.
        Utilization = "utilization",
        /// Queues below their guarantees, by priority; and then the others, by priority.
        Priority = "priority",
    }
}

choices! {
    /// Which of the nodes that have room a container is given.
    Placement {
        /// The one with most free memory.
        Spread = "spread",
        /// One with few GPUs and little memory free, which leaves others whole for large asks.
        Pack = "pack",
    }
}

impl Order {
    /// Whether a parent with this order divides its room by weights and minimums, and not by guarantees.
    pub fn is_by_weight(self) -> bool {
        matches!(self, Self::Fair | Self::Drf)
    }
}

/// Users, and groups after an `@`. `*` stands for everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl(pub Names);

impl Acl {
    pub fn allows(&self, user: &User, groups: &[String]) -> bool {
        self.0.0.iter().any(|name| match name.strip_prefix('@') {
            Some(group) => groups.iter().any(|it| it == group),
            None => name == "*" || name == user.as_str(),
        })
    }

    pub fn names_groups(&self) -> bool {
        self.0.0.iter().any(|name| name.starts_with('@'))
    }
}

impl FromStr for Acl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `docs/queues.md` says what each key means. From `master_share` on, a queue that has no value takes its parent's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSpec {
    pub path: QueuePath,
    pub is_parent: bool,
    /// From a template, for an application.
    pub is_created: bool,
    pub is_stopped: bool,
    /// A tree fills it in.
    pub order: Option<Order>,
    pub guarantee: Quota,
    pub maximum: Quota,
    pub minimum: Quota,
    pub weight: Factor,
    pub priority: i32,
    pub label_guarantees: BTreeMap<Partition, Quota>,
    pub label_maximums: BTreeMap<Partition, Quota>,
    pub submitters: Option<Acl>,
    pub administrators: Option<Acl>,
    pub max_applications: Option<u32>,
    pub max_user_applications: Option<u32>,
    pub max_running: Option<u32>,
    pub max_created: Option<u32>,
    pub user_weights: BTreeMap<User, Factor>,

    pub master_share: Option<Factor>,
    pub user_minimum: Option<Factor>,
    pub user_factor: Option<Factor>,
    pub labels: Option<Names>,
    pub default_label: Option<Partition>,
    pub max_container: Quota,
    pub max_lifetime: Option<Duration>,
    pub default_lifetime: Option<Duration>,
    pub is_preemptable: Option<bool>,
    pub preempts_within: Option<bool>,
    pub minimum_timeout: Option<Duration>,
    pub fair_timeout: Option<Duration>,
    pub fair_threshold: Option<Factor>,
    pub placement: Option<Placement>,
}

settings!(QueueSpec {
    "name" => path, "parent" => is_parent, "created" => is_created, "stopped" => is_stopped, "order" => order,
    "guarantee" => guarantee, "maximum" => maximum, "minimum" => minimum, "weight" => weight, "priority" => priority,
    "submit" => submitters, "administer" => administrators, "max-applications" => max_applications,
    "max-user-applications" => max_user_applications, "max-running" => max_running, "max-created" => max_created,
    "master-share" => master_share, "user-minimum" => user_minimum, "user-factor" => user_factor, "labels" => labels,
    "default-label" => default_label, "max-container" => max_container, "max-lifetime" => max_lifetime,
    "default-lifetime" => default_lifetime, "preemptable" => is_preemptable, "preempt-within" => preempts_within,
    "minimum-timeout" => minimum_timeout, "fair-timeout" => fair_timeout, "fair-threshold" => fair_threshold,
    "placement" => placement;
    "label-guarantee" => label_guarantees, "label-maximum" => label_maximums, "user-weight" => user_weights
});

impl Default for QueueSpec {
    fn default() -> Self {
        Self {
            path: QueuePath::root(),
            is_parent: false,
            is_created: false,
            is_stopped: false,
            order: None,
            guarantee: Quota::default(),
            maximum: Quota::default(),
            minimum: Quota::default(),
            weight: Factor::ONE,
            priority: 0,
            label_guarantees: BTreeMap::new(),
            label_maximums: BTreeMap::new(),
            submitters: None,
            administrators: None,
            max_applications: None,
            max_user_applications: None,
            max_running: None,
            max_created: None,
            user_weights: BTreeMap::new(),
            master_share: None,
            user_minimum: None,
            user_factor: None,
            labels: None,
            default_label: None,
            max_container: Quota::default(),
            max_lifetime: None,
            default_lifetime: None,
            is_preemptable: None,
            preempts_within: None,
            minimum_timeout: None,
            fair_timeout: None,
            fair_threshold: None,
            placement: None,
        }
    }
}

impl QueueSpec {
    pub fn leaf(path: QueuePath) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn parent(path: QueuePath) -> Self {
        Self { path, is_parent: true, ..Self::default() }
    }

    pub fn order(&self) -> Order {
        self.order.unwrap_or(if self.is_parent { Order::Fair } else { Order::Fifo })
    }

    pub(super) fn has_guarantee(&self) -> bool {
        !self.guarantee.is_empty() || !self.label_guarantees.is_empty()
    }

    /// Checks what does not depend on other queues.
    pub fn validate(&self) -> Result<(), Invalid> {
        let (path, order) = (&self.path, self.order());
        match self.is_parent {
            true => require!(order != Order::Fifo, "{path} holds queues, and fifo orders only applications"),
            false => require!(
                order.is_by_weight() || order == Order::Fifo,
                "{path} holds applications, and {order} orders only queues"
            ),
        }
        let mut bounds = [&self.maximum, &self.minimum].into_iter().chain(self.label_maximums.values());
        let has_weight = bounds.any(|bound| bound.amounts().any(|it| matches!(it, Amount::Weight(_))));
        require!(!has_weight, "only a guarantee can be a weight, and {path} has one as a maximum or a minimum");
        require!(self.maximum.raised_to(&self.minimum) == self.maximum, "the minimum of {path} is over its maximum");
        let is_fixed = self.max_container.amounts().all(|it| matches!(it, Amount::Fixed(_)));
        require!(is_fixed, "the largest container of {path} must be in fixed amounts");
        for (what, share) in [("user minimum", self.user_minimum), ("fair threshold", self.fair_threshold)] {
            require!(share <= Some(Factor::ONE), "the {what} of {path} is over 100%");
        }
        Ok(())
    }
}
