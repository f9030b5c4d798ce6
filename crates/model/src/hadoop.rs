//! What a launch from one of Hadoop's clients has, beyond a command and its environment.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::{ExitCode, UnixMs, Url};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct HadoopLaunch {
    /// The container's token file, in Hadoop's format.
    pub credentials: Bytes,
    /// What it gives to each of the node's services, by name.
    pub service_data: BTreeMap<String, Bytes>,
    pub retry: Option<Retry>,
    /// Handed back to the master, which guards its own pages with them.
    pub view_acl: Option<String>,
    pub modify_acl: Option<String>,
    /// Added by the leader on the way to a node, and never stored in the log.
    pub master: Option<MasterAccess>,
}

impl HadoopLaunch {
    pub(crate) fn bytes(&self) -> usize {
        let services: usize = self.service_data.iter().map(|(name, data)| name.len() + data.len() + 8).sum();
        let acls: usize = self.view_acl.iter().chain(&self.modify_acl).map(String::len).sum();
        self.credentials.len() + services + acls + self.retry.as_ref().map_or(0, |retry| retry.codes.len() * 4)
    }
}

/// How a master reaches the servers.
#[derive(Clone, PartialEq, Eq)]
pub struct MasterAccess {
    /// The sealed credential of its attempt.
    pub token: Bytes,
    /// The sealed credential with which it acts as a client.
    pub delegate: Bytes,
    /// Every address at which a server answers Hadoop's clients.
    pub servers: Vec<String>,
    pub submitted_at: UnixMs,
}

/// Runs a failed command again, in the same container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Empty stands for every failure.
    pub codes: Vec<ExitCode>,
    /// `None` is for ever.
    pub limit: Option<u32>,
    pub pause: Duration,
    /// Failures longer ago than this do not count against the limit.
    pub window: Option<Duration>,
}

/// A file or folder that a node fetches by its URL, once for all the containers that may see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFile {
    pub url: Url,
    pub size: u64,
    /// It is refused if its source has another time. Hadoop gives 0 for a file on the web.
    pub modified: UnixMs,
    pub unpack: Unpack,
    /// For [`Unpack::Pattern`].
    pub pattern: Option<String>,
    pub visibility: Visibility,
}

impl SharedFile {
    /// A file without one is taken as it is found, and so is fetched anew for each application.
    pub fn has_time(&self) -> bool {
        self.modified != UnixMs(0)
    }

    /// As `run --file` names one.
    pub fn at(url: Url) -> Self {
        let (unpack, visibility) = (Unpack::Never, Visibility::Private);
        Self { url, size: 0, modified: UnixMs(0), unpack, pattern: None, visibility }
    }
}

crate::words! {
    Unpack {
        Never = "file",
        /// By the suffix of its source.
        Archive = "archive",
        /// Of a jar, only the entries that match, beside the jar itself.
        Pattern = "pattern",
    }
}

crate::words! {
    /// Who shares the node's copy.
    Visibility { Public = "public", Private = "private", Application = "application" }
}
