//! The real state and the real scheduler, with nodes and masters that answer at once, on a clock that is set by hand.
//! Starts no process, and calls nobody.

mod sandbox;
mod scenario;

pub use sandbox::{News, Sandbox};
pub use scenario::{Outcome, Played, play};
