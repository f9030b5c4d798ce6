//! Changes to the set of servers, and the record of what administrators have done.

use std::fmt;

use crate::limits::{NAME_BYTES, check_length};
use crate::{Invalid, UnixMs, User, require};

/// A server, as the others know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The random id in its data folder. A server that replaces another may have its name and address, but not this.
    pub store: u64,
    pub name: String,
    pub address: String,
}

impl Peer {
    /// A server's name is also that of its files.
    pub fn check_name(name: &str) -> Result<(), Invalid> {
        check_length("a server's name", name.len(), NAME_BYTES)?;
        let is_plain =
            name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        require!(is_plain, "{name:?} cannot name a server: use letters, digits, dots and dashes");
        Ok(())
    }
}

/// It is recorded before it begins, so whichever server leads can finish it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberChange {
    pub by: User,
    pub joiner: Option<Peer>,
    pub leaver: Option<Peer>,
}

impl fmt::Display for MemberChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.joiner, &self.leaver) {
            (Some(new), Some(old)) => write!(f, "replace {} with {} at {}", old.name, new.name, new.address),
            (Some(new), None) => write!(f, "add {} at {}", new.name, new.address),
            (None, Some(old)) => write!(f, "remove {}", old.name),
            (None, None) => f.write_str("change no server"),
        }
    }
}

/// A server that is a member no more, and what it is told if it calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    pub server: Peer,
    pub cause: String,
    pub at: UnixMs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    pub at: UnixMs,
    pub user: User,
    pub what: String,
}
