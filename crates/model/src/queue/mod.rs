//! The queues of a cluster. YARN's Capacity, Fair and FIFO schedulers are settings of this one tree.

mod amounts;
mod rules;
mod scheduling;
mod settings;
mod shares;
mod spec;
mod tree;

pub use amounts::{Amount, Factor, Quota};
pub use rules::{Action, Create, Otherwise, Rule, Who};
pub use scheduling::{Delay, Scheduling};
pub use settings::{Names, Settings};
pub use shares::Share;
pub use spec::{Acl, Order, Placement, QueueSpec};
pub use tree::{QueueId, QueueTree};
