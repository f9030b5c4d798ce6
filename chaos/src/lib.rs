//! Two ways to find out whether Hawser keeps its promises: [`sim`], on simulated time from one seed, and [`real`], on
//! real processes. They share a workload of ordinary clients, the history that it records, and the judge of that
//! history. Neither has a hook that changes how Hawser behaves.

mod admin;
mod history;
mod judge;
pub mod real;
pub mod sim;
mod workload;

pub use history::{Event, History, Record};
pub use judge::Verdict;
