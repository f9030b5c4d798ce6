//! Why a command was turned down.

use hawser_model::{ApplicationId, AttemptId, ContainerId, Cursor, Invalid, Partition, QueuePath, Quota, Resources};

/// A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The queues, as they are now, do not allow it.
    #[error(transparent)]
    Queue(Invalid),
    /// `holder` is a queue, a user in one, or the cluster.
    #[error("{holder} already holds its limit of {limit} applications; submit again when some have ended")]
    QueueFull { holder: String, limit: u32 },
    #[error("someone else has changed the queues meanwhile; look at them, and try again")]
    QueuesChanged,
    #[error("queue {queue} may not use the nodes with the label {label}")]
    ForeignLabel { queue: QueuePath, label: Partition },
    #[error("queue {queue} allows a container of {max}, not {asked}; ask for less or raise that limit")]
    ContainerTooLarge { queue: QueuePath, asked: Resources, max: Quota },
    #[error("no node could ever fit {asked}: the most that any has is {largest}; ask for less or add a larger node")]
    NoNodeFits { asked: Resources, largest: Resources },
    #[error(
        "no node could ever fit {asked} beside the application's master, which takes {master}; ask for less or add a node"
    )]
    NoRoomBesideMaster { asked: Resources, master: Resources },
    #[error("no node could ever fit this: {}", match .0 {
        Some(label) => format!("none has the label {label}"),
        None => "every node has a label, and it names none".into(),
    })]
    EmptyPartition(Option<Partition>),
    #[error("{0} was not reserved by this user, or was forgotten; reserve another id")]
    NotReserved(ApplicationId),
    #[error("this cluster has given out all its application ids")]
    OutOfIds,
    #[error("there is no {0} in this cluster or its history")]
    UnknownApplication(ApplicationId),
    #[error("{0} has ended")]
    ApplicationEnded(ApplicationId),
    #[error("{0} is not its application's current attempt")]
    StaleAttempt(AttemptId),
    #[error("the master of {0} must register first")]
    NotRegistered(AttemptId),
    #[error("cursor {} is outside the outbox, which runs from {} to {}", .cursor.0, .start.0, .end.0)]
    BadCursor { cursor: Cursor, start: Cursor, end: Cursor },
    #[error("{0} is not a container that this master was granted")]
    ForeignContainer(ContainerId),
    #[error("{0} is not running")]
    UnknownContainer(ContainerId),
    #[error("there is no {0}")]
    UnknownAttempt(AttemptId),
    #[error("this incarnation of the node has ended")]
    StaleNode,
    #[error("there is no node {0}; `hawser node list` shows them")]
    UnknownNode(String),
    /// The servers, as they are now, do not allow it.
    #[error(transparent)]
    Members(Invalid),
    #[error("another change of the servers is under way ({0}); wait for it, and see `hawser member list`")]
    MembersChanging(String),
    #[error("someone else has changed the servers meanwhile; see `hawser member list`, and try again")]
    MembersChanged,
    #[error("this needs every server to understand level {needed}, and some are at {level}; finish the upgrade first")]
    NotUnderstood { needed: u32, level: u32 },
}
