//! Load, and the benchmarks that time it. Each runs real server processes, with their shipped defaults and real
//! syncs, and uses only the client library. Those of the scheduler alone need no process.

mod failover;
mod figure;
mod latency;
mod load;
mod members;
mod node;
mod planner;
mod replay;
mod rig;
mod throughput;

pub use failover::{Failover, failover};
pub use figure::{Figure, Target};
pub use latency::latency;
pub use load::{Churn, Load, SimulatedNodes, unmanaged_master};
pub use members::{join, members};
pub use node::{NodeLoad, node};
pub use planner::planner;
pub use replay::{Manner, Replayed, read_nodes, replay};
pub use rig::Rig;
pub use throughput::throughput;
