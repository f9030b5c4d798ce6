//! The state and the planner together, with the invariants and a snapshot checked after every step.

mod gang_limits;
mod gangs;
mod hadoop;
mod harness;
mod lifecycle;
mod placement;
mod preemption;
mod queues;
mod random;
mod reservations;
mod trees;
