//! The service layer's errors, as the exceptions that YARN's clients expect.

use hawser_hadoop_wire::{Class, Exception};
use hawser_model::Invalid;
use hawser_server::service::Error;
use hawser_state::Refusal;

pub(super) enum Failure {
    NotLeader,
    /// The same call may succeed in a moment.
    NotYet(String),
    Thrown(Exception),
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl From<Exception> for Failure {
    fn from(exception: Exception) -> Self {
        Self::Thrown(exception)
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::Thrown(invalid.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let class = match &error {
            Error::NotLeader(_) => return Self::NotLeader,
            Error::NotYet(_) | Error::Refused(Refusal::StaleNode) => return Self::NotYet(error.to_string()),
            Error::Unauthenticated => Class::InvalidToken,
            // Wrapped, as YARN wraps it. Older clients would retry the bare class for ever.
            Error::Forbidden(cause) => {
                return Class::Yarn.with(format_args!("{}: {cause}", Class::AccessControl.name())).into();
            }
            Error::History(_) | Error::Upload(_) => Class::Yarn,
            Error::Refused(refusal) => match refusal {
                Refusal::UnknownApplication(_) => Class::ApplicationNotFound,
                Refusal::UnknownAttempt(_) | Refusal::StaleAttempt(_) => Class::AttemptNotFound,
                Refusal::NotRegistered(_) | Refusal::BadCursor { .. } => Class::NotRegistered,
                Refusal::ContainerTooLarge { .. } | Refusal::NoNodeFits { .. } | Refusal::NoRoomBesideMaster { .. } => {
                    Class::InvalidResource
                }
                Refusal::EmptyPartition(_) | Refusal::ForeignLabel { .. } => Class::InvalidLabel,
                Refusal::ForeignContainer(_) => Class::InvalidRelease,
                Refusal::Invalid(_)
                | Refusal::Queue(_)
                | Refusal::QueuesChanged
                | Refusal::UnknownNode(_)
                | Refusal::MembersChanging(_)
                | Refusal::Members(_)
                | Refusal::MembersChanged
                | Refusal::NotUnderstood { .. }
                | Refusal::QueueFull { .. }
                | Refusal::NotReserved(_)
                | Refusal::OutOfIds
                | Refusal::ApplicationEnded(_)
                | Refusal::UnknownContainer(_)
                | Refusal::StaleNode => Class::Yarn,
            },
        };
        class.with(error).into()
    }
}

/// For a master's call: whatever says that its attempt is over becomes `class`.
pub(super) fn when_over(class: Class) -> impl Fn(Error) -> Failure {
    move |error| match error {
        Error::Refused(Refusal::UnknownApplication(_) | Refusal::ApplicationEnded(_) | Refusal::StaleAttempt(_)) => {
            class.with(error).into()
        }
        other => other.into(),
    }
}
