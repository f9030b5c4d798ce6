//! Who holds a token.

use crate::{AttemptId, User};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// An administrator may act on the applications of others.
    Person {
        user: User,
        is_admin: bool,
    },
    /// May act for this one attempt, and only while it is current.
    Master(AttemptId),
    Node,
}
