//! Raft's messages over gRPC.

mod identity;
mod inbound;
mod outbound;

pub use identity::Identity;
pub(crate) use inbound::routes;
pub(crate) use outbound::{Network, Peers};
