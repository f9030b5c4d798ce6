//! One module for each command: its arguments, and what it prints.

pub mod app;
pub mod bench;
pub mod chaos;
pub mod daemon;
pub mod dev;
pub mod init;
pub mod logs;
pub mod node;
pub mod run;
pub mod status;

use hawser_model::User;

/// The name of the person who is running this.
fn local_user() -> anyhow::Result<User> {
    let name = ["USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok()?.parse().ok());
    let by_id = || match rustix::process::getuid().as_raw() {
        0 => "root".parse(),
        id => format!("user-{id}").parse(),
    };
    Ok(name.map_or_else(by_id, Ok)?)
}
