//! Turns an error into a message and an exit code.

use std::fmt;
use std::io;
use std::process::ExitCode;

use crate::output;

pub const EXIT_CODES: &str = "Exit codes: 0 done; 1 the application or check failed; 2 bad usage or a bad file; 3 refused; 4 no quorum or unreachable.";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Failed = 1,
    Usage = 2,
    Refused = 3,
    Unavailable = 4,
}

/// An error whose kind the command itself knows.
#[derive(Debug)]
pub struct Failure(pub Kind, pub String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

/// Adds what to do when a change may or may not have been made.
pub fn if_unknown(error: hawser_client::Error, advice: &str) -> anyhow::Error {
    match error {
        hawser_client::Error::Unavailable { sent: true, .. } => {
            Failure(Kind::Unavailable, format!("{error}\nThe outcome is unknown: {advice}")).into()
        }
        _ => error.into(),
    }
}

fn of_client(error: &hawser_client::Error) -> Kind {
    match error {
        hawser_client::Error::Config(_) => Kind::Usage,
        hawser_client::Error::Refused { .. } => Kind::Refused,
        hawser_client::Error::Unavailable { .. } => Kind::Unavailable,
    }
}

fn of_io(error: &io::Error) -> Kind {
    use io::ErrorKind::*;
    match error.kind() {
        AddrInUse | ResourceBusy | PermissionDenied => Kind::Refused,
        NotFound | NotADirectory | AlreadyExists | InvalidInput | InvalidData | Unsupported | AddrNotAvailable => {
            Kind::Usage
        }
        _ => Kind::Failed,
    }
}

fn kind_of(error: &anyhow::Error) -> Kind {
    use hawser_dev::Error as Dev;
    use hawser_node::Error as Node;
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Dev::Io(error)), _) | (_, Some(Node::Disk(error))) => of_io(error),
        (Some(Dev::Cluster(error)), _) | (_, Some(Node::Cluster(error))) => of_client(error),
        (Some(Dev::Config(_) | Dev::Invalid(_) | Dev::Exited { code: Some(2), .. }), _) => Kind::Usage,
        (Some(Dev::Exited { code: Some(3), .. }), _) => Kind::Refused,
        (Some(Dev::Exited { .. }), _) => Kind::Failed,
        _ if error.is::<hawser_config::ConfigError>() || error.is::<hawser_model::Invalid>() => Kind::Usage,
        _ => (error.downcast_ref().map(|Failure(kind, _)| *kind))
            .or_else(|| error.downcast_ref().map(of_client))
            .or_else(|| error.downcast_ref().map(of_io))
            .unwrap_or(Kind::Failed),
    }
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // As in `hawser app list | head`: the reader has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {error:#}"));
    ExitCode::from(kind_of(error) as u8)
}
