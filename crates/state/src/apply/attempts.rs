//! How one attempt gives way to the next.

use hawser_model::limits::{DIAGNOSTICS_BYTES, EXIT_DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationId, ApplicationState, AttemptId, AttemptReport, AttemptState, FinalStatus, MasterSpec, UnixMs,
};

use super::Step;
use crate::command::FailAttempt;
use crate::{Application, Attempt, Event, FormerAttempt, Outbox, Refusal, Stage, StopReason};

/// How many attempts an application remembers before its current one.
const FORMER_ATTEMPTS: usize = 100;

impl Application {
    /// How many failures count against the master's limit, with the one that has just happened.
    fn failures_that_count(&self, master: &MasterSpec, now: UnixMs, latest_counts: bool) -> u32 {
        let Some(window) = master.failure_window else { return self.failures };
        let is_recent = |at: UnixMs| u128::from(now.0.saturating_sub(at.0)) <= window.as_millis();
        let former = self.former_attempts.iter().filter(|it| it.counts && it.report.ended_at.is_some_and(is_recent));
        former.count() as u32 + u32::from(latest_counts)
    }
}

impl Step<'_> {
    /// Failing an attempt that is already over succeeds, and does nothing.
    pub(super) fn fail_attempt_on_request(
        &mut self,
        FailAttempt { attempt, cause }: FailAttempt,
    ) -> Result<(), Refusal> {
        match self.cluster.attempt(attempt) {
            Ok(_) => self.fail_attempt(attempt.application, true, &cause),
            Err(Refusal::StaleAttempt(_) | Refusal::ApplicationEnded(_)) => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Starts the next attempt, or fails the application if it has none left. `counts` is false when the cluster
    /// itself was the cause.
    pub(super) fn fail_attempt(&mut self, id: ApplicationId, counts: bool, cause: &str) {
        let now = self.now;
        let application = self.edit(id);
        application.failures += u32::from(counts);
        let diagnostics = format!("attempt {} failed: {cause}", application.attempt.id.number);
        let has_attempts_left =
            |master: &&MasterSpec| application.failures_that_count(master, now, counts) < master.max_attempts;
        let master = application.submission.master.as_ref().filter(has_attempts_left);
        let Some(keep_containers) = master.map(|master| master.keep_containers) else {
            return self.end(id, ApplicationState::Failed, FinalStatus::Failed, &diagnostics);
        };
        application.diagnostics = keep_end(&diagnostics, DIAGNOSTICS_BYTES).into();

        let report = AttemptReport {
            state: AttemptState::Failed,
            diagnostics: keep_end(cause, EXIT_DIAGNOSTICS_BYTES),
            ended_at: Some(now),
            ..application.attempt_report()
        };
        application.former_attempts.push_back(FormerAttempt { report, counts });
        if application.former_attempts.len() > FORMER_ATTEMPTS {
            application.former_attempts.pop_front();
        }

        let former = &application.attempt;
        let next = AttemptId { number: former.id.number + 1, ..former.id };
        let passed_on = former.outbox.events.iter().filter(|_| application.hears_of_former_containers());
        let completions = passed_on.filter(|event| matches!(event, Event::Completed(_)));
        let outbox = Outbox { events: completions.cloned().collect(), ..Outbox::default() };
        let ended_master = application.recently_ended.last().filter(|ended| Some(ended.id) == former.master);
        let avoid = application.master_container().map(|it| it.grant.node).or(ended_master.map(|ended| ended.node));
        application.attempt = Attempt { outbox, avoid, ..Attempt::new(next, Stage::Waiting, now) };

        // Grants that nobody is there to start could hold all the room that the next master needs.
        for container in Vec::from_iter(application.containers.keys().copied()) {
            let is_kept = keep_containers && !container.is_master();
            self.want_size(container, None);
            self.stop(container, if is_kept { StopReason::NeverLaunched } else { StopReason::AttemptFailed });
        }
    }
}
