//! Says why an application waits, by the same limits and the same room that a plan goes by.

use std::collections::BTreeMap;
use std::fmt;

use hawser_model::{ContainerId, Locality, NodeId, NodeName, NodeState, QueueSpec, Resources, Shape};
use hawser_state::{Application, Cluster, Group, Phase, Stage};

use crate::Conditions;
use crate::limits::{Leeway, MasterBudget};
use crate::placement::delay_left;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    MasterShare {
        limit: Resources,
        used: Resources,
    },
    NoRoomForTasks,
    MasterStarting,
    /// It has a grant there that cannot be started.
    SilentNode(NodeName),
    UnreadEvents,
    RoomToGrow(ContainerId),
    NoNodes,
    /// Nodes, counted by the first check that each failed.
    NoNodeFits {
        size: Resources,
        rejected: BTreeMap<&'static str, usize>,
    },
    /// A node has room, so the next plan gives it to this application or to one ahead of it.
    Turn,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MasterShare { limit, used } => write!(f, "the queue's masters hold {used} of their share of {limit}"),
            Self::NoRoomForTasks => {
                f.write_str("no running node could hold one of its tasks beside the masters that are there")
            }
            Self::SilentNode(node) => {
                write!(f, "{node} is silent, and has a container to start; it must return or be lost")
            }
            Self::MasterStarting => f.write_str("its master has not registered yet"),
            Self::UnreadEvents => f.write_str("its master has not read its earlier grants"),
            Self::RoomToGrow(container) => write!(f, "{container} is to grow, and its node has no room"),
            Self::NoNodes => f.write_str("no node has joined the cluster"),
            Self::NoNodeFits { size, rejected } => {
                let counts: Vec<_> = rejected.iter().map(|(cause, count)| format!("{count} {cause}")).collect();
                write!(f, "no node fits {size}: {}", counts.join(", "))
            }
            Self::Turn => f.write_str("its turn in the queue"),
        }
    }
}

/// Why the first thing that `application` wants has not been granted. It looks at every node, so it is for people
/// who ask, and no part of a plan.
pub fn explain(cluster: &Cluster, application: &Application, conditions: Conditions<'_>) -> Option<Wait> {
    let queue = cluster.queue(&application.queue).ok().filter(|_| application.ending.is_none())?;
    let attempt = &application.attempt;
    let survey = Survey { cluster, application, queue, conditions };
    if let Some(master) = application.waiting_master() {
        let budget = MasterBudget::of(cluster, queue);
        return Some(match Leeway::of(cluster, application, &master.shape, &BTreeMap::new()) {
            _ if cluster.facts().nodes.is_empty() => Wait::NoNodes,
            _ if !budget.allows(&master.shape.size) => Wait::MasterShare { limit: budget.limit, used: budget.used },
            Leeway::Nowhere => Wait::NoRoomForTasks,
            Leeway::AnywhereBut(spared) => survey.nodes(&master.shape, None, Some(spared)),
            Leeway::Anywhere => survey.nodes(&master.shape, None, None),
        });
    }
    let mut stranded = conditions
        .silent
        .iter()
        .filter(|node| application.nodes.contains(*node))
        .flat_map(|&node| cluster.containers_on(node));
    if let Some(it) = stranded.find(|it| it.phase == Phase::Granted && it.grant.id.application() == application.id) {
        return Some(Wait::SilentNode(cluster.node(it.grant.node)?.spec.name.clone()));
    }
    if attempt.stage == Stage::Starting {
        return Some(Wait::MasterStarting);
    }
    let Some((key, group)) = attempt.asks.groups().next() else {
        let growing = cluster.index().growing.iter().find(|it| it.application() == application.id)?;
        return Some(Wait::RoomToGrow(*growing));
    };
    Some(if attempt.outbox.room_for_grants() == 0 {
        Wait::UnreadEvents
    } else {
        survey.nodes(&key.shape, Some(group), None)
    })
}

struct Survey<'a> {
    cluster: &'a Cluster,
    application: &'a Application,
    queue: &'a QueueSpec,
    conditions: Conditions<'a>,
}

impl Survey<'_> {
    fn nodes(&self, shape: &Shape, group: Option<&Group>, spared: Option<NodeId>) -> Wait {
        let mut rejected = BTreeMap::new();
        for (position, node) in self.cluster.facts().nodes.iter().enumerate() {
            let free = &self.cluster.index().loads[position].free;
            let levels = [Locality::Node, Locality::Rack, Locality::Any];
            let level = group.map(|group| (group, levels.into_iter().find(|&level| group.allows(&node.spec, level))));
            let cause = match level {
                _ if node.spec.partition != shape.partition => "with another label",
                _ if !self.application.can_run_on(&node.spec) => "only for Hadoop's applications",
                _ if node.state == NodeState::Lost => "lost",
                _ if self.conditions.silent.contains(&NodeId(position as u32)) => "silent",
                _ if self.application.attempt.blacklist.contains(&node.spec.name) => "blacklisted",
                _ if spared == Some(NodeId(position as u32)) => "kept free for its tasks",
                Some((_, None)) => "not asked for",
                _ if free.memory_mb < shape.size.memory_mb => "short of memory",
                _ if free.vcores < shape.size.vcores => "short of vcores",
                _ if !shape.size.fits_in(free) => "short of a named resource",
                Some((group, Some(level))) if !delay_left(self.queue, group, level, self.conditions.now).is_zero() => {
                    "passed over while it waits for a nearer one"
                }
                _ => return Wait::Turn,
            };
            *rejected.entry(cause).or_default() += 1;
        }
        if rejected.is_empty() { Wait::NoNodes } else { Wait::NoNodeFits { size: shape.size.clone(), rejected } }
    }
}
