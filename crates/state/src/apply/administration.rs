//! The audit trail, the cluster's level, and the record of a change of servers.

use std::sync::Arc;
use std::time::Duration;

use hawser_model::limits::{AUDIT_ENTRIES, AUDIT_ENTRY_BYTES};
use hawser_model::{AuditEntry, Departure, Peer, User, require};

use super::{Reply, Step};
use crate::command::{Audited, BeginMemberChange, EndMemberChange, RaiseLevel};
use crate::{Cluster, Command, Refusal};

/// A server that was removed longer ago than this many is not told so. It is still refused.
const DEPARTURES: usize = 1000;
/// How long the command line goes on trying.
const REPEATED_WITHIN: Duration = Duration::from_secs(5);

impl Cluster {
    /// A command that some member cannot read must never be logged: it would stop that server.
    pub fn check_understood(&self, command: &Command) -> Result<(), Refusal> {
        let (needed, level) = (command.level(), self.facts.administration.level);
        if needed > level { Err(Refusal::NotUnderstood { needed, level }) } else { Ok(()) }
    }
}

impl Step<'_> {
    pub(super) fn audited(&mut self, Audited { user, what, command }: Audited) -> Result<Reply, Refusal> {
        let reply = command.map_or(Ok(Reply::Done), |command| self.run(Arc::unwrap_or_clone(command)))?;
        self.audit(user, &what);
        Ok(reply)
    }

    /// A call that is repeated after a failover is recorded once.
    pub(super) fn audit(&mut self, user: User, what: &str) {
        let what = match what.len() {
            ..=AUDIT_ENTRY_BYTES => what.to_owned(),
            _ => format!("{}...", &what[..what.floor_char_boundary(AUDIT_ENTRY_BYTES - 3)]),
        };
        let audit = &mut self.cluster.facts.administration.audit;
        if audit
            .last()
            .is_none_or(|last| (&last.user, &last.what) != (&user, &what) || self.now.since(last.at) > REPEATED_WITHIN)
        {
            audit.push_back(AuditEntry { at: self.now, user, what });
        }
        if audit.len() > AUDIT_ENTRIES {
            audit.pop_front();
        }
    }

    pub(super) fn raise_level(&mut self, RaiseLevel { level }: RaiseLevel) -> Result<(), Refusal> {
        let administration = &mut self.cluster.facts.administration;
        administration.level = administration.level.max(level);
        Ok(())
    }

    pub(super) fn begin_member_change(&mut self, command: BeginMemberChange) -> Result<(), Refusal> {
        let (BeginMemberChange { change, after }, administration) = (command, &mut self.cluster.facts.administration);
        if let Some(current) = &administration.member_change {
            // Removing a server that is still joining is how its addition is called off.
            let calls_off = change.joiner.is_none() && change.leaver == current.joiner;
            return match () {
                () if (&current.joiner, &current.leaver) == (&change.joiner, &change.leaver) => Ok(()),
                () if calls_off && administration.member_changes == after => {
                    administration.member_change = None;
                    self.begin_member_change(BeginMemberChange { change, after })
                }
                () => Err(Refusal::MembersChanging(current.to_string())),
            };
        }
        if administration.member_changes != after {
            return Err(Refusal::MembersChanged);
        }
        (administration.member_change, administration.undone) = (Some(change), None);
        administration.member_changes += 1;
        Ok(())
    }

    pub(super) fn end_member_change(&mut self, command: EndMemberChange) -> Result<(), Refusal> {
        let (EndMemberChange { number, undone }, administration) = (command, &mut self.cluster.facts.administration);
        require!(administration.member_changes == number, "change {number} of the servers has been superseded");
        let Some(change) = administration.member_change.take() else { return Ok(()) };
        administration.undone = undone.clone();
        match undone {
            None => {
                let heir = change.joiner.as_ref().map(|it| format!(", and {} took its place", it.name));
                let cause = format!("{} removed it{}", change.by, heir.unwrap_or_default());
                change.leaver.iter().for_each(|leaver| self.depart(leaver, &cause));
                self.audit(change.by.clone(), &change.to_string());
            }
            Some(cause) => {
                change.joiner.iter().for_each(|it| self.depart(it, &format!("its addition was undone, as {cause}")));
                self.audit(change.by.clone(), &format!("{change}: undone, as {cause}"));
            }
        }
        Ok(())
    }

    fn depart(&mut self, server: &Peer, cause: &str) {
        let departures = &mut self.cluster.facts.administration.departures;
        departures.push_back(Departure { server: server.clone(), cause: cause.into(), at: self.now });
        if departures.len() > DEPARTURES {
            departures.pop_front();
        }
    }
}
