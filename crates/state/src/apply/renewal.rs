//! Makes a state that may be out of date fit to serve again, after a restore or a forced recovery.
//!
//! Its clients may have been told of things that it lacks. So every counter jumps past any value that it could have
//! reached, going by the clock, and whatever was signed for running work is void. A master that its node still has is
//! restarted, as it may have read events that are lost. One that is gone may have finished, so is not run again.

use std::collections::BTreeSet;

use hawser_model::{ApplicationId, ApplicationState, ContainerId, FinalStatus, NodeId, UnixMs, User, require};

use super::Step;
use crate::{Cluster, Effect, Refusal, StopReason};

/// Epochs count seconds from here, the start of 2026.
const FIRST_SECOND: u64 = 1_767_225_600;
/// No cluster makes this many grants in a millisecond.
const SERIALS_PER_MS: u64 = 1 << 20;

pub struct Revival {
    pub user: User,
    /// For the audit trail.
    pub what: String,
    /// Signs for running work from now on.
    pub key: [u8; 32],
    /// Whether applications that had yet to start may. A backup's may have run since.
    pub starts_waiting: bool,
}

impl Cluster {
    /// A state that is revived from then on gets a later epoch than this one's, whatever it knows of this one.
    pub fn end_of_epoch(&self) -> UnixMs {
        UnixMs((FIRST_SECOND + u64::from(self.facts.identity.epoch) + 1) * 1000)
    }

    pub fn revive(&mut self, now: UnixMs, revival: Revival, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        let facts = &mut self.facts;
        let next_step = (u64::from(facts.identity.epoch) + 1).next_multiple_of(ContainerId::EPOCH_STEP.into());
        let epoch = (now.0 / 1000).saturating_sub(FIRST_SECOND).max(next_step);
        require!(epoch <= ContainerId::LAST_EPOCH.into(), "this machine's clock is too far ahead; set it");
        (facts.identity.epoch, facts.identity.key.passing) = (epoch as u32, revival.key);
        (facts.identity.timestamp, facts.next_application) = (now.0.max(facts.identity.timestamp + 1), 1);
        facts.next_serial.0 = now.0.saturating_mul(SERIALS_PER_MS).max(facts.next_serial.0 + SERIALS_PER_MS);
        (facts.reserved, facts.administration.member_change) = Default::default();

        let mut step = Step { cluster: self, now, effects, touched: BTreeSet::new() };
        for id in (0..step.cluster.facts.nodes.len() as u32).map(NodeId) {
            step.change_node(id, |node| node.is_unreconciled = !node.is_lost);
        }
        for id in Vec::from_iter(step.cluster.index.unlaunched.values().copied()) {
            step.stop(id, StopReason::NeverLaunched);
        }
        let live = step.cluster.facts.applications.values().filter(|it| it.ending.is_none());
        let masterless = live.filter(|it| it.master_container().is_none());
        let doomed = masterless.filter(|it| it.waiting_master().is_none() || !revival.starts_waiting);
        Vec::from_iter(doomed.map(|it| it.id)).into_iter().for_each(|id| step.end_unknown(id));
        step.audit(revival.user, &revival.what);
        step.settle();
        Ok(())
    }
}

impl Step<'_> {
    pub(super) fn end_unknown(&mut self, id: ApplicationId) {
        let diagnostics = "the cluster was restored to an earlier state, and found no master of this application to \
                           restart. It may have run, or even finished; submit it again if it did not";
        self.end(id, ApplicationState::Failed, FinalStatus::Failed, diagnostics);
    }

    pub(super) fn restart_master(&mut self, id: ApplicationId) {
        self.fail_attempt(id, false, "the cluster was restored to an earlier state");
    }
}
