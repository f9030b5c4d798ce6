//! The agent on each worker: it starts containers for valid tokens, watches them, keeps their logs, and serves
//! the output of maps.
//! Never touches Raft or queues.
//!
//! [`Agent`] is the logic, and reaches the machine only through a [`Journal`] and an [`Executor`]. [`Node`] joins it to
//! a real folder, real processes and a port.

mod agent;
mod cache;
mod executor;
mod fetch;
mod health;
mod http;
mod image;
mod journal;
mod launcher;
mod local;
mod logs;
mod machine;
mod node;
mod ports;
mod process;
mod services;
mod shuffle;

pub use agent::{Agent, Desk, Error, Refusal, Standing, Steering};
pub use executor::{Adopted, Executor, Process};
pub use fetch::{FETCH_COMMAND, fetch_files};
pub use image::image_variables;
pub use journal::{FileJournal, Journal, MemoryJournal};
pub use node::Node;
pub use process::{SUPERVISOR_COMMAND, stop_all_containers, supervise};
pub use services::Services;
