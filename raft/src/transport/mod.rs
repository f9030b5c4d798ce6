//! Raft's messages over gRPC.

mod identity;
mod inbound;
mod outbound;
mod probe;

pub use identity::Identity;
pub(crate) use inbound::routes;
pub(crate) use outbound::{Network, Peers};
pub(crate) use probe::Answerer;
pub use probe::{Prober, Standing};
