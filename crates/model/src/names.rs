//! Names that people choose. Each is checked once, when it is made, and is cheap to copy.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::limits::{NAME_BYTES, check_length};
use crate::{Invalid, require};

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    check_length(what, name.len(), NAME_BYTES)?;
    require!(!name.is_empty(), "{what} is empty");
    require!(
        !name.chars().any(|c| c.is_control() || c.is_whitespace()),
        "{what} has a space or a control character: {name:?}"
    );
    Ok(())
}

macro_rules! name {
    ($($(#[$doc:meta])* $name:ident = $what:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(name: &str) -> Result<Self, Invalid> {
                check_name($what, name).map(|()| Self(name.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )+};
}

name! {
    User = "the user's name";
    /// The host name by which asks, and HDFS, know a node.
    NodeName = "the node's name";
    Rack = "the rack's name";
    /// A label that sets nodes aside for the asks that name it.
    Partition = "the label";
    /// As in `root.default`.
    QueuePath = "the queue's name";
}

impl Default for Rack {
    fn default() -> Self {
        Self("/default-rack".into())
    }
}

/// As in YARN, this name also stands for naming no queue, and leaves the choice to the cluster's rules.
impl Default for QueuePath {
    fn default() -> Self {
        Self("default".into())
    }
}

impl QueuePath {
    pub const ROOT: &str = "root";

    pub fn root() -> Self {
        Self(Self::ROOT.into())
    }

    pub fn child(&self, name: &str) -> Result<Self, Invalid> {
        format!("{self}.{name}").parse()
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self(self.0.rsplit_once('.')?.0.into()))
    }

    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split('.')
    }

    pub fn last(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// Without its leading `root.`.
    pub fn relative(&self) -> &str {
        self.0.strip_prefix("root.").unwrap_or(&self.0)
    }

    /// Whether this is `path`, with or without its leading `root.`.
    pub fn names(&self, path: &Self) -> bool {
        self == path || self.as_str() == path.relative()
    }
}

/// The parts of `host:port`, with 0 for a port that is missing. An IPv6 host keeps its brackets.
pub fn host_and_port(address: &str) -> (&str, u16) {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    (host, port.parse().unwrap_or(0))
}
