//! Why a command was turned down.

use hawser_model::{ApplicationId, AttemptId, ContainerId, Cursor, Invalid, Partition, QueuePath, Resources};

/// A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("there is no queue {asked}; the queues are: {known}")]
    UnknownQueue { asked: QueuePath, known: String },
    #[error("queue {queue} already holds its limit of {limit} applications; submit again when some have ended")]
    QueueFull { queue: QueuePath, limit: u32 },
    #[error("queue {queue} allows a container of {max}, not {asked}; ask for less or raise that limit")]
    ContainerTooLarge { queue: QueuePath, asked: Resources, max: Resources },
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
}
