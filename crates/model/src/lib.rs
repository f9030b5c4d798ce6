//! The nouns of a cluster, in YARN's shapes, and the rules that make one valid.
//! Never touches I/O, async code or wire types.

mod administration;
mod application;
mod ask;
mod attempt;
mod container;
mod delivery;
mod hadoop;
mod ids;
mod launch;
pub mod limits;
mod names;
mod node;
mod principal;
mod queue;
mod report;
mod resources;
pub mod service;
mod terms;
mod upload;
mod url;

pub use administration::{AuditEntry, Departure, MemberChange, Peer};
pub use application::{ApplicationState, FinalStatus, MasterEndpoint, MasterSpec, Submission};
pub use ask::{Ask, AskKey, Change, Locality, Place, Shape};
pub use attempt::{AttemptReport, AttemptState};
pub use container::{Completion, Consumption, ContainerState, Exit, ExitCode, Grant, Resize, Signal};
pub use delivery::{Container, Delivery, Event, Finished, NodeChange, Registration};
pub use hadoop::{HadoopLaunch, MasterAccess, Retry, SharedFile, Unpack, Visibility};
pub use ids::{ApplicationId, AttemptId, ClusterId, ContainerId, Cursor, GrantSerial, Incarnation, NodeId, UnixMs};
pub use launch::{FileSource, LaunchSpec, LocalFile, Program};
pub use names::{NodeName, Partition, QueuePath, Rack, User, host_and_port};
pub use node::{Drain, HostLists, NodeEdit, NodeManager, NodeSpec, NodeState, Overrides};
pub use principal::Principal;
pub use queue::{
    Acl, Action, Amount, Create, Delay, Factor, Names, Order, Otherwise, Placement, QueueId, QueueSpec, QueueTree,
    Quota, Rule, Scheduling, Settings, Share, Who,
};
pub use report::{
    ApplicationFilter, ApplicationReport, Consumed, ContainerReport, Endings, LogSource, NodeReport, QueueReport,
    Usage, Why,
};
pub use resources::{Mebibytes, Resources};
pub use terms::{AttributeTest, Constraint, Gang, Scope, TagCount, Terms, Together};
pub use upload::{OwnedUpload, Upload};
pub use url::{Scheme, Url};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Why a value cannot be accepted, in words for the person who gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Returns [`Invalid`] with the message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Invalid(format!($($message)+)).into());
        }
    };
}

/// An enum without data whose variants print as the given words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$variant_doc])* $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word),+
                })
            }
        }
    };
}
use words;
