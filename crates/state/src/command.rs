//! Everything that can change the state. Each command is safe to apply twice, except that a second
//! [`Reserve`] wastes an id, and a [`Submit`] needs its id or its key to be known again.

use std::sync::Arc;

use hawser_model::{
    ApplicationId, AskKey, AttemptId, Change, ContainerId, Cursor, Exit, FinalStatus, GrantSerial, Incarnation,
    Locality, MasterEndpoint, NodeId, NodeSpec, Submission, User,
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
    Submit { user: User, submission: Arc<Submission> }
    Kill { application: ApplicationId, diagnostics: String }
    /// Drops the oldest finished applications.
    TrimHistory { keep: u32 }

    Register { attempt: AttemptId, endpoint: MasterEndpoint }
    /// A master's change, made when it had read up to `cursor`.
    Amend { attempt: AttemptId, cursor: Cursor, change: Change }
    /// Drops the events that a master has read.
    Acknowledge { attempt: AttemptId, cursor: Cursor }
    Finish { attempt: AttemptId, status: FinalStatus, diagnostics: String }
    /// The master has been silent for too long, or has not exited after finishing.
    ExpireMaster { attempt: AttemptId }

    /// Part of a plan. `key` is `None` for the master's own container.
    Place { attempt: AttemptId, key: Option<Arc<AskKey>>, spots: Vec<Spot> }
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
    Lose { agent: Agent }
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
