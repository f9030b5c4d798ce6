//! A replicated log for any state machine: openraft, its store, its transport and its snapshots.
//!
//! Commands are bytes here. This crate never touches applications, queues or containers.

mod compaction;
mod history;
mod log;
mod machine;
mod membership;
mod moves;
mod replica;
mod runtime;
mod snapshot;
mod stopped;
mod store;
mod takeover;
mod transport;
mod types;
mod view;
mod wire;

pub use history::History;
pub use machine::{Checkpoint, Outcome, StateMachine};
pub use membership::Reseat;
pub use replica::{NotLeader, Progress, Replica};
pub use stopped::{Remains, found, is_blank, readdress, replay};
pub use store::{Change, DiskStore, Draft, Flushed, Space, Store};
pub use transport::{Identity, Prober, Standing};
pub use types::{Member, ServerId, Term};
pub use view::{Seat, View};
pub use wire::pb::Chunk;

/// The two halves of a replica's storage as openraft sees them, for its conformance suite.
pub mod storage {
    pub use crate::log::Log;
    pub use crate::machine::Applier;
    pub use crate::types::Types;
}
