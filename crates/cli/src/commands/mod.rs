//! One module for each command: its arguments, and what it prints.

pub mod app;
pub mod audit;
pub mod backup;
pub mod bench;
pub mod chaos;
pub mod daemon;
pub mod dev;
pub mod hadoop_conf;
pub mod import;
pub mod init;
pub mod logs;
pub mod member;
pub mod node;
pub mod queue;
mod queue_file;
pub mod run;
pub mod service;
pub mod simulate;
pub mod status;
mod why;

use hawser_model::User;

/// The name of the person who is running this. It is the account's, since that is what Hadoop's clients go by.
fn local_user() -> anyhow::Result<User> {
    let id = nix::unistd::getuid();
    let account = nix::unistd::User::from_uid(id).ok().flatten().map(|account| account.name);
    Ok(account.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| format!("user-{id}")).parse()?)
}
