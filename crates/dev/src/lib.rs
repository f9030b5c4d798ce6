//! Makes a cluster's folders and files, and runs a whole cluster as processes on this machine.
//! It uses only what an operator could: files, the `hawser` binary, signals and the client library.

mod cluster;
mod layout;
mod process;

use std::io;

pub use cluster::{ClusterSpec, DevCluster, Lifetime};
pub use layout::{Kind, Layout, Site, init};
pub use process::UNTIL_STDIN_CLOSES;
pub use rustix::process::Signal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Config(#[from] hawser_config::ConfigError),
    #[error(transparent)]
    Cluster(#[from] hawser_client::Error),
    /// What was asked for cannot be done.
    #[error(transparent)]
    Invalid(#[from] hawser_model::Invalid),
    #[error("{name} stopped while starting: {last_words}")]
    Exited { name: String, code: Option<i32>, last_words: String },
}

pub type Result<T> = std::result::Result<T, Error>;
