//! The reasons for a wait, in words.

use std::collections::BTreeMap;
use std::fmt;

use hawser_model::{Constraint, ContainerId, NodeName, QueuePath, Resources, User};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    RunningLimit {
        holder: String,
        limit: u32,
    },
    /// Of the queue's masters, or of one user's among them.
    MasterShare {
        user: Option<User>,
        limit: Resources,
        used: Resources,
        asked: Resources,
    },
    QueueMaximum {
        queue: QueuePath,
        used: Resources,
        maximum: Resources,
        asked: Resources,
    },
    UserLimit {
        user: User,
        used: Resources,
        limit: Resources,
    },
    GangOverUserLimit {
        user: User,
        used: Resources,
        asked: Resources,
        limit: Resources,
    },
    NoRoomForTasks,
    /// For this many at once.
    NoRoomForGang(u32),
    MasterStarting,
    /// It has a grant there that cannot be started.
    SilentNode(NodeName),
    UnreadEvents,
    RoomToGrow(ContainerId),
    NoNodes,
    /// Room is being kept for it there.
    Claimed {
        node: NodeName,
        is_forced: bool,
    },
    /// Nodes have room for some of its containers, and not for all that it needs.
    Gang {
        needed: usize,
        prospect: GangProspect,
    },
    /// Nodes, counted by the first check that each failed, and the one that lacks least room.
    NoNodeFits {
        size: Resources,
        rejected: BTreeMap<Miss, u64>,
        nearest: Option<(NodeName, Resources)>,
        /// One that rules some out.
        constraint: Option<Constraint>,
    },
    /// A node has room, so the next plan gives it to this application or to one ahead of it.
    Turn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GangProspect {
    /// On this many nodes.
    Reserved(usize),
    /// Once enough has ended.
    Later,
    /// Its constraints go by what others run.
    Constrained,
    /// Not even if every task were to end.
    Never,
}

/// Why a node cannot take a container: a key for scripts, and words.
pub(crate) type Miss = (&'static str, &'static str);

impl Wait {
    /// A key for scripts, and what to do.
    pub fn reason_and_advice(&self) -> (&'static str, String) {
        let (reason, advice) = match self {
            Self::RunningLimit { .. } => ("running_limit", "wait for one of those to end, or raise the limit."),
            Self::MasterShare { .. } => {
                ("master_share", "wait for an application to end, or raise the masters' share.")
            }
            Self::QueueMaximum { asked, maximum, .. } if !asked.fits_in(maximum) => {
                ("queue_maximum", "waiting will not help. Ask for less, move to another queue, or raise the maximum.")
            }
            Self::QueueMaximum { .. } => ("queue_maximum", "wait for its containers to end, or move to another queue."),
            Self::UserLimit { .. } => {
                ("user_limit", "wait for the user's containers to end, or raise the user limits.")
            }
            Self::GangOverUserLimit { .. } => ("user_limit", "ask for fewer, or raise the user limits."),
            Self::NoRoomForTasks => ("no_room_for_tasks", "wait for an application to end, or add a node."),
            Self::NoRoomForGang(_) => {
                ("no_room_for_tasks", "ask for fewer, add nodes, or wait for other gangs to end.")
            }
            Self::MasterStarting => ("master_starting", "if this lasts, see `hawser logs --master`."),
            Self::SilentNode(_) => ("silent_node", "see `hawser node list`."),
            Self::UnreadEvents => ("unread_events", "see `hawser logs --master`."),
            Self::RoomToGrow(_) => ("room_to_grow", "wait for containers on that node to end."),
            Self::NoNodes => ("no_nodes", "start a node."),
            Self::Claimed { is_forced: true, .. } => ("preempting", "wait for their masters' warning to run out."),
            Self::Claimed { .. } => ("reserved", "wait for containers on that node to end."),
            Self::Gang { prospect: GangProspect::Never, .. } => {
                ("gang", "no task's end will help. Ask for fewer, loosen its constraints, or add nodes.")
            }
            Self::Gang { .. } => ("gang", "wait for containers to end, or give the gang a lower minimum."),
            Self::NoNodeFits { constraint: Some(Constraint::Attribute(_)), nearest: None, .. } => {
                ("constraint", "give a node that attribute, or loosen its constraints.")
            }
            Self::NoNodeFits { constraint: Some(_), nearest: None, .. } => {
                ("constraint", "wait for tagged containers to start or end, or loosen its constraints.")
            }
            Self::NoNodeFits { nearest: Some((_, free)), size, .. }
                if (1..size.memory_mb).contains(&free.memory_mb) =>
            {
                let less = hawser_model::Mebibytes(free.memory_mb);
                return ("no_node_fits", format!("ask for {less} or less, or wait for containers to end."));
            }
            Self::NoNodeFits { nearest: Some(_), .. } => ("no_node_fits", "wait for containers to end."),
            Self::NoNodeFits { .. } => ("no_node_fits", "no container's end will help. Change the ask, or the nodes."),
            Self::Turn => ("turn", "nothing: it is about to be served."),
        };
        (reason, advice.into())
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RunningLimit { holder, limit } => {
                write!(f, "{holder} already runs its limit of {limit} applications")
            }
            Self::MasterShare { user, limit, used, asked } => {
                let whose = user.as_ref().map_or("the queue", User::as_str);
                write!(f, "{whose}'s masters hold {used} of their share of {limit}, and its own needs {asked}")
            }
            Self::QueueMaximum { queue, used, maximum, asked } => {
                write!(f, "queue {queue} holds {used} of its maximum of {maximum}, and has no room for {asked}")
            }
            Self::UserLimit { user, used, limit } => {
                write!(f, "{user} holds {used}, and has reached the user limit of {limit}")
            }
            Self::GangOverUserLimit { user, used, asked, limit } => {
                write!(f, "its gang needs {asked}, and {user} holds {used} of the {limit} that one user may have")
            }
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
            Self::Claimed { node, is_forced: true } => {
                write!(f, "containers are being preempted to make room on {node}")
            }
            Self::Claimed { node, .. } => write!(f, "no node fits it yet, and it has reserved {node}"),
            Self::NoRoomForGang(count) => {
                write!(f, "the running nodes could not hold {count} of its tasks at once beside the masters")
            }
            Self::Gang { needed, prospect } => {
                write!(f, "its gang needs {needed} containers at once, ")?;
                match prospect {
                    GangProspect::Reserved(1) => f.write_str("and has reserved a node"),
                    GangProspect::Reserved(nodes) => write!(f, "and has reserved {nodes} nodes"),
                    GangProspect::Later => f.write_str("and there is not yet room for all"),
                    GangProspect::Constrained => f.write_str("and too few nodes meet its constraints now"),
                    GangProspect::Never => f.write_str("and the nodes could not hold them even if every task ended"),
                }
            }
            Self::NoNodeFits { size, rejected, constraint, .. } => {
                let mut counts = Vec::from_iter(rejected.iter().map(|((_, words), count)| (words, count)));
                counts.sort();
                let counts = Vec::from_iter(counts.into_iter().map(|(words, count)| format!("{count} {words}")));
                write!(f, "no node fits {size}: {}", counts.join(", "))?;
                constraint.iter().try_for_each(|it| write!(f, "; it wants {it}"))
            }
            Self::Turn => f.write_str("its turn in the queue"),
        }
    }
}
