//! What administrators have decided about the cluster as a whole.

use std::sync::Arc;

use hawser_model::{AuditEntry, Departure, HostLists, MemberChange, Partition};
use imbl::{OrdSet, Vector};

/// The kinds of command that this version understands. It goes up with each release that adds one.
pub const LEVEL: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Administration {
    /// Every member has said that it understands the commands of this level, and none above it is logged.
    pub level: u32,
    /// `None` until they are first set.
    pub hosts: Option<Arc<HostLists>>,
    /// Those that have been declared. A node may have any other, too.
    pub labels: OrdSet<Partition>,
    pub member_change: Option<MemberChange>,
    /// How many have been begun.
    pub member_changes: u64,
    /// Why the last to end was undone, if it was.
    pub undone: Option<String>,
    /// These two hold the latest ones, oldest first.
    pub departures: Vector<Departure>,
    pub audit: Vector<AuditEntry>,
}

impl Default for Administration {
    fn default() -> Self {
        let (hosts, labels, member_change, member_changes, undone, departures, audit) = Default::default();
        Self { level: LEVEL, hosts, labels, member_change, member_changes, undone, departures, audit }
    }
}
