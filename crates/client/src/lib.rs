//! The library for submitters and masters, and the built-in masters behind `hawser run` and `hawser service`.
//! It finds the leader, follows it through failovers, and repeats calls, all of which are safe to repeat.
//! Never touches a server's internals.
//!
//! [`Client`] submits and watches applications. [`Master`] is an application's own side: `examples/master.rs` is a
//! whole one.

mod client;
mod connection;
mod doctor;
mod error;
pub mod job;
mod launcher;
mod logs;
mod master;
mod members;
mod queues;
pub mod service;
mod status;
mod upkeep;
pub mod uploads;

pub use client::{Client, Details, Submitted};
pub use connection::{Authorized, Backoff, Connection, Leader};
pub use doctor::{Finding, Severity};
pub use error::{Error, Result};
pub use hawser_config::ClientConfig;
pub use hawser_host::Host;
pub use hawser_model as model;
pub use launcher::Launcher;
pub use logs::{LogEvent, LogQuery, Logs, Output};
pub use master::Master;
pub use members::{Examination, Handing, MemberPlan, MemberWish, Outlook, Ready, UnderWay};
pub use queues::{QueueChange, Queueing};
pub use status::{ClusterStatus, OwnView, Role, ServerStatus};
pub use tonic::Code;
pub use upkeep::EditedNodes;
