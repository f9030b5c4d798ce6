//! What masters do: register, ask and read, and finish.

use std::time::Duration;

use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationState, AttemptId, Change, Cursor, Delivery, FinalStatus, GrantSerial, MasterEndpoint, Principal,
    Registration,
};
use hawser_state::command::{Amend, Finish, Register};
use hawser_state::{Event, Outbox, Refusal};
use tokio::time::Instant;

use super::{Error, Result, Service, hold, sealing};
use crate::leader::Leader;

/// A reply holds this many events at most. The master asks again for the rest.
const EVENTS_PER_DELIVERY: usize = 5000;

fn attempt_of(caller: &Principal) -> Result<AttemptId> {
    match caller {
        Principal::Master(attempt) => Ok(*attempt),
        Principal::Person { .. } | Principal::Node => Err(Error::Forbidden("this call needs a master's token".into())),
    }
}

impl Service {
    pub async fn register(&self, caller: &Principal, endpoint: MasterEndpoint) -> Result<Registration> {
        let id = attempt_of(caller)?;
        endpoint.validate()?;
        let leader = self.leader().await?;
        leader.proposals.commit(Register { attempt: id, endpoint }).await??;
        leader.liveness.lock().heard_master(id, 0, Instant::now());

        let cluster = self.machine.cluster();
        let application = cluster.attempt(id)?;
        let outbox = &application.attempt.outbox;
        let first_unread = outbox.events.iter().find_map(|event| match event {
            Event::Granted(grant) => Some(grant.serial),
            Event::Completed(_) | Event::NodeChanged(..) => None,
        });
        let grants = application.containers.values().map(|container| &container.grant);
        let inherited = grants
            .filter(|grant| !grant.id.is_master() && grant.serial < first_unread.unwrap_or(GrantSerial(u64::MAX)));
        Ok(Registration {
            attempt: id,
            cursor: outbox.start,
            backlog_end: outbox.end(),
            sequence: application.attempt.sequence,
            containers: inherited.filter_map(|grant| sealing::container(&cluster, application, grant)).collect(),
            checkpoint: application.checkpoint.clone(),
        })
    }

    pub async fn allocate(
        &self,
        caller: &Principal,
        cursor: Cursor,
        change: Option<Change>,
        wait: Duration,
        progress_permille: u32,
    ) -> Result<Delivery> {
        let id = attempt_of(caller)?;
        let leader = self.leader().await?;
        leader.liveness.lock().heard_master(id, progress_permille, Instant::now());
        match change {
            Some(change) => {
                change.validate()?;
                leader.proposals.commit(Amend { attempt: id, cursor, change }).await??;
            }
            None => self.note_cursor(&leader, id, cursor),
        }
        // Half the expiry, so that a master that only waits is still heard from in time.
        hold(&leader, id.application, wait.min(self.settings.master_expiry / 2), || {
            !self.machine.cluster().registered(id, cursor).is_ok_and(|it| it.attempt.outbox.end() == cursor)
        })
        .await?;
        // Events are committed, whoever leads now. But only a confirmed leader may say that an attempt is over.
        if let Ok(delivery) = self.deliver(id, cursor) {
            return Ok(delivery);
        }
        self.replica.confirm(leader.term).await?;
        Ok(self.deliver(id, cursor)?)
    }

    /// A cursor alone is not worth an entry: it is logged with the next one, or at the next sweep.
    fn note_cursor(&self, leader: &Leader, id: AttemptId, cursor: Cursor) {
        let cluster = self.machine.cluster();
        if let Ok(application) = cluster.registered(id, cursor)
            && cursor > application.attempt.outbox.start
        {
            leader.cursors.lock().entry(id).and_modify(|noted| *noted = cursor.max(*noted)).or_insert(cursor);
            if application.attempt.outbox.room_for_grants() < Outbox::FULL / 2 {
                leader.wake.notify_one();
            }
        }
    }

    fn deliver(&self, id: AttemptId, cursor: Cursor) -> std::result::Result<Delivery, Refusal> {
        let cluster = self.machine.cluster();
        let application = cluster.registered(id, cursor)?;
        let outbox = &application.attempt.outbox;
        let unread = outbox.unread(cursor);
        let count = unread.len().min(EVENTS_PER_DELIVERY);
        Ok(Delivery {
            events: unread
                .iter()
                .take(count)
                .filter_map(|event| sealing::event(&cluster, application, event))
                .collect(),
            cursor: Cursor(cursor.max(outbox.start).0 + count as u64),
            headroom: cluster.index().capacity.less(&cluster.index().used),
            running_nodes: cluster.index().running_nodes,
            blacklist_bars_all: cluster.blacklist_bars_all(&application.attempt),
        })
    }

    /// Finishing again succeeds: the reply to the first call may have been lost.
    pub async fn finish(&self, caller: &Principal, status: FinalStatus, diagnostics: &str) -> Result<()> {
        let attempt = attempt_of(caller)?;
        // Its time to exit counts from here.
        self.leader().await?.liveness.lock().heard_master(attempt, 1000, Instant::now());
        match self.commit(Finish { attempt, status, diagnostics: keep_end(diagnostics, DIAGNOSTICS_BYTES) }).await {
            Err(Error::Refused(Refusal::ApplicationEnded(_))) if self.was_finished_by(attempt)? => Ok(()),
            result => result.map(drop),
        }
    }

    fn was_finished_by(&self, attempt: AttemptId) -> Result<bool> {
        let live = self.machine.cluster().application(attempt.application).map(|application| application.report());
        let report =
            live.map_or_else(|| self.machine.archive.report(attempt.application), |report| Ok(Some(report)))?;
        Ok(report.is_some_and(|report| (report.state, report.attempts) == (ApplicationState::Finished, attempt.number)))
    }
}
