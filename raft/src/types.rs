//! The types that openraft is built with.

use std::fmt;

use bytes::Bytes;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};

use crate::machine::{Applier, Outcome};
use crate::runtime::HostRuntime;
use crate::snapshot::Chunks;

/// The random id stamped in a server's data folder. A wiped disk loses it, and with it the right to vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub u64);

impl From<u64> for ServerId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A term has at most one leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// Where its peers and clients reach it.
    pub address: String,
}

/// A command. It prints as its size alone, as commands may hold secrets.
#[derive(Clone)]
pub struct Payload(pub Bytes);

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    pub Types:
        D = Payload,
        R = Option<Outcome>,
        NodeId = ServerId,
        Node = Member,
        // The default allows several leaders in one term, and then a term fences nothing.
        LeaderId = LeaderId<u64, ServerId>,
        AsyncRuntime = HostRuntime,
);

pub(crate) type Raft = openraft::Raft<Types, Applier>;
pub(crate) type Entry = openraft::Entry<CommittedLeaderId<u64>, openraft::EntryPayload<Payload, Membership>>;
pub(crate) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(crate) type Vote = openraft::Vote<LeaderId<u64, ServerId>>;
pub(crate) type Membership = openraft::Membership<ServerId, Member>;
pub(crate) type StoredMembership = openraft::StoredMembership<CommittedLeaderId<u64>, Membership>;
pub(crate) type SnapshotMeta = openraft::SnapshotMeta<CommittedLeaderId<u64>, Membership>;
pub(crate) type Snapshot = openraft::Snapshot<CommittedLeaderId<u64>, Membership, Chunks>;

/// What an entry costs to keep. The constant stands for its key, id and checksum.
pub(crate) fn weight(entry: &Entry) -> u64 {
    64 + match &entry.payload {
        openraft::EntryPayload::Normal(command) => command.0.len() as u64,
        openraft::EntryPayload::Blank | openraft::EntryPayload::Membership(_) => 0,
    }
}
