//! The real binary, as real processes on loopback.

mod access;
mod allocate;
mod chaos;
mod errors;
mod failover;
mod garbage;
mod hadoop;
mod history;
mod import;
mod node;
mod queues;
mod run;
mod soak;
mod support;
mod upkeep;
