//! The real binary, as real processes on loopback.

mod access;
mod allocate;
mod errors;
mod failover;
mod history;
mod node;
mod run;
mod soak;
mod support;
