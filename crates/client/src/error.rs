//! What can go wrong with a call.

use std::error::Error as _;

use hawser_config::ConfigError;
use hawser_model::Invalid;
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The call was understood and turned down. Repeating it will not help.
    #[error("{message}")]
    Refused { code: Code, message: String },
    #[error("no leader answers: there is no quorum, or it cannot be reached{}", list(.answers))]
    Unavailable {
        /// Whether the call may have reached a leader. If so, a change may or may not have been made.
        sent: bool,
        /// Each server that was tried, and its last answer.
        answers: Vec<(String, String)>,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

fn list(answers: &[(String, String)]) -> String {
    answers.iter().map(|(server, answer)| format!("\n  {server}: {answer}")).collect()
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Refused { code: Code::InvalidArgument, message: invalid.0 }
    }
}

impl Error {
    /// The refusal that `status` holds, or `None` if it is a fault that another try may get past.
    pub fn refusal(status: &Status) -> Option<Self> {
        let is_passing = matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal);
        // Only a status that the transport made up has a source.
        (!is_passing && status.source().is_none())
            .then(|| Self::Refused { code: status.code(), message: status.message().into() })
    }
}
