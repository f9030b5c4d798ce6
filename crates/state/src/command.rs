//! Everything that can change the state. Each command is safe to apply twice, except that a second
//! [`Reserve`] wastes an id, a [`Submit`] needs its id or its key to be known again, and [`MoveClock`] is never repeated.

use std::sync::Arc;
use std::time::Duration;

use hawser_model::service::{Publication, ServiceChange, ServiceName};
use hawser_model::{
    ApplicationId, AskKey, AttemptId, Change, ContainerId, Cursor, Exit, FinalStatus, GrantSerial, HostLists,
    Incarnation, Locality, MasterEndpoint, MemberChange, NodeEdit, NodeId, NodeName, NodeSpec, Partition, QueuePath,
    QueueTree, Resize, Submission, UnixMs, User,
};

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? })+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Command {
            $($name($name)),+
        }
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type),*
            }

            impl From<$name> for Command {
                fn from(command: $name) -> Self {
                    Self::$name(command)
                }
            }
        )+
    };
}

commands! {
    /// Gives out an application id, for a later [`Submit`].
    Reserve { user: User }
    /// `queue` is the whole path that the leader chose. `parent` is the application that submits it, if one does.
    Submit { user: User, submission: Arc<Submission>, queue: QueuePath, parent: Option<ApplicationId> }
    Adjust { application: ApplicationId, adjustment: Adjustment }
    /// Gives up an attempt on a person's word.
    FailAttempt { attempt: AttemptId, cause: String }
    Kill { application: ApplicationId, diagnostics: String }
    /// Drops the oldest finished applications.
    TrimHistory { keep: u32 }

    /// Does nothing unless the queues' version is still `replaces`.
    SetQueues { queues: Arc<QueueTree>, replaces: u64 }
    /// Removes the created queues that hold nothing.
    PruneQueues {}

    /// Does nothing if the service has changed since the version `seen`, or is not `owner`'s. One that is made leaves
    /// its `key` in the ledger. `queue` is the whole path that the leader chose, if the service is to start or move.
    ChangeService {
        by: User, owner: User, name: ServiceName, change: ServiceChange, seen: u64, key: u64, queue: Option<QueuePath>
    }
    /// A service's master says how its instances stand.
    Publish { attempt: AttemptId, publication: Publication }

    Register { attempt: AttemptId, endpoint: MasterEndpoint }
    /// A master's change, made when it had read up to `cursor`.
    Amend { attempt: AttemptId, cursor: Cursor, change: Change }
    /// Each wish is answered by an event: at once, or for a container that is to grow, when its node has room.
    AskResize { attempt: AttemptId, cursor: Cursor, resizes: Vec<Resize> }
    /// Gives the master the token of this generation, if that is the next.
    RenewToken { attempt: AttemptId, generation: u32 }
    /// Drops the events that a master has read.
    Acknowledge { attempt: AttemptId, cursor: Cursor }
    Finish { attempt: AttemptId, status: FinalStatus, diagnostics: String }
    /// The master has been silent for too long, or has not exited after finishing.
    ExpireMaster { attempt: AttemptId }

    /// Part of a plan. `key` is `None` for the master's own container. With no spots, it gives up a gang whose timeout has
    /// passed.
    Place { attempt: AttemptId, key: Option<Arc<AskKey>>, spots: Vec<Spot> }
    /// Part of a plan. Gives a container the larger size that it waits for.
    Grow { container: ContainerId }
    /// Part of a plan. Lets an application that a limit has held back have containers.
    Admit { application: ApplicationId }
    /// Part of a plan. Tells masters that these are about to be preempted, and that those no longer are.
    Warn { doomed: Vec<ContainerId>, reprieved: Vec<ContainerId> }
    /// Part of a plan. Stops those of them whose masters have been warned, or whose time limits are up.
    Preempt { containers: Vec<ContainerId> }
    /// Withdraws the grants below `before` that have not been launched.
    ExpireGrants { before: GrantSerial }

    /// A node with no containers starts a new incarnation, if its last one is still `replaces`. From the
    /// store that already has the running incarnation, it is a repeat.
    Join { spec: NodeSpec, store: u64, replaces: Incarnation }
    /// A node has come back with its containers, and with other settings.
    Describe { agent: Agent, spec: NodeSpec }
    Report { agent: Agent, started: Vec<ContainerId>, ended: Vec<Ended> }
    /// All the containers that a node has started and whose end is not yet acknowledged.
    Reconcile { agent: Agent, held: Vec<ContainerId> }
    /// A node has removed the files of these applications.
    Cleared { agent: Agent, applications: Vec<ApplicationId> }
    Lose { agent: Agent }

    EditNodes { nodes: Vec<NodeName>, edit: NodeEdit }
    /// Stops what a draining node still has. If that is nothing, its drain is over.
    Vacate { node: NodeId }
    /// The nodes that they bar are drained `within` this time.
    SetHosts { lists: Arc<HostLists>, within: Duration }
    /// Nodes lose those that are removed.
    EditLabels { added: Vec<Partition>, removed: Vec<Partition> }

    /// Records who did what, if `command` succeeds or there is none.
    Audited { user: User, what: String, command: Option<Arc<Command>> }
    /// It is refused unless `after` is how many have been begun.
    BeginMemberChange { change: MemberChange, after: u64 }
    EndMemberChange { number: u64, undone: Option<String> }
    RaiseLevel { level: u32 }
    /// The clock has jumped `from` one time to that of this entry. Whatever is being timed keeps the time that it has left.
    MoveClock { from: UnixMs }
    /// Marks the place in the log at which replicas are compared.
    Examine { mark: u64 }
}

impl Command {
    /// The level from which servers understand it. Give a new kind, or a new meaning, the next [`crate::LEVEL`].
    pub fn level(&self) -> u32 {
        match self {
            Self::Audited(Audited { command: Some(command), .. }) => command.level(),
            _ => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Adjustment {
    Priority(i32),
    Deadline(UnixMs),
    Queue(QueuePath),
    TrackingUrl(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub node: NodeId,
    pub locality: Locality,
}

/// One incarnation of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent {
    pub node: NodeId,
    pub incarnation: Incarnation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ended {
    pub id: ContainerId,
    pub exit: Exit,
}
