//! Who holds a token.

use crate::{ApplicationId, AttemptId, OwnedUpload, User};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// An administrator may act on the applications of others.
    Person {
        user: User,
        is_admin: bool,
    },
    /// May act for this one attempt, and only while it is current.
    Master {
        attempt: AttemptId,
        /// Counts the renewals of its token.
        generation: u32,
    },
    /// An application as a client. While it lasts, it may read and submit as its user, and change itself and what it
    /// has submitted.
    Delegate(ApplicationId),
    Node,
    /// May read this one file from the servers.
    Download(OwnedUpload),
}
