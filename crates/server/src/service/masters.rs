//! What masters do: register, ask and read, and finish.
//!
//! Each edge signs grants in its own format, so it is lent the state for as long as it takes to write its reply.

use std::time::Duration;

use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationState, AttemptId, Change, Cursor, FinalStatus, GrantSerial, MasterEndpoint, Principal, Resize, Resources,
};
use hawser_state::command::{Adjust, Adjustment, Amend, AskResize, Finish, Register};
use hawser_state::{Application, Cluster, Container, Event, Outbox, Refusal};
use tokio::time::Instant;

use super::access::attempt_of;
use super::{Error, Result, Service, hold};
use crate::leader::Leader;

/// A reply holds this many events at most. The master asks again for the rest.
const EVENTS_PER_DELIVERY: usize = 5000;
/// The longest that a call waits for a plan. Hadoop's masters can send nothing new meanwhile.
const PLAN_WAIT: Duration = Duration::from_millis(50);

/// One call of a master.
pub struct Exchange {
    pub cursor: Cursor,
    pub change: Option<Change>,
    pub resizes: Vec<Resize>,
    pub wait: Wait,
    pub progress_permille: u32,
}

#[derive(Clone, Copy)]
pub enum Wait {
    /// Until there is something to read.
    ForEvent(Duration),
    /// Until there is a grant to read, or a plan has seen the change.
    ForPlan,
}

/// What there is for a master, from a cursor on.
#[derive(Clone, Copy)]
pub struct Mail<'a> {
    pub cluster: &'a Cluster,
    pub application: &'a Application,
    /// Of the first of [`Mail::events`].
    pub cursor: Cursor,
}

impl<'a> Mail<'a> {
    pub fn events(self) -> impl Iterator<Item = Event> {
        self.application.attempt.outbox.unread(self.cursor).into_iter().take(EVENTS_PER_DELIVERY)
    }

    /// Live containers that no event will announce. Some may not have been started.
    pub fn inherited(self) -> impl Iterator<Item = &'a Container> {
        let first_unread = self.application.attempt.outbox.events.iter().find_map(|event| match event {
            Event::Granted(grant) => Some(grant.serial),
            _ => None,
        });
        let before = first_unread.unwrap_or(GrantSerial(u64::MAX));
        self.application.containers.values().filter(move |it| !it.grant.id.is_master() && it.grant.serial < before)
    }

    pub fn headroom(self) -> Resources {
        hawser_scheduler::headroom(self.cluster, self.application)
    }
}

impl Service {
    pub async fn register<T>(
        &self,
        caller: &Principal,
        endpoint: MasterEndpoint,
        speaks_hadoop: bool,
        reply: impl FnOnce(Mail<'_>) -> T,
    ) -> Result<T> {
        let id = attempt_of(caller)?;
        endpoint.validate()?;
        let leader = self.leader().await?;
        if self.cluster().attempt(id).is_ok_and(|it| it.submission.is_hadoop != speaks_hadoop) {
            return Err(Error::Forbidden("a master must speak the protocol by which it was submitted".into()));
        }
        // What an earlier process has read is not logged later, behind the back of this one.
        leader.cursors.lock().remove(&id);
        leader.proposals.commit(Register { attempt: id, endpoint }).await??;
        leader.liveness.lock().heard_master(id, 0, Instant::now());

        let cluster = self.cluster();
        let application = cluster.attempt(id)?;
        Ok(reply(Mail { cluster: &cluster, application, cursor: application.attempt.outbox.start }))
    }

    /// Lets an edge read a master's call in the light of the state. It is not called if the attempt is over.
    pub async fn consult<T>(&self, caller: &Principal, look: impl FnOnce(&Cluster, &Application) -> T) -> Result<T> {
        let id = attempt_of(caller)?;
        let leader = self.leader().await?;
        if self.cluster().attempt(id).is_err() {
            self.replica.confirm(leader.term).await?;
        }
        let cluster = self.cluster();
        Ok(look(&cluster, cluster.attempt(id)?))
    }

    pub async fn allocate<T>(
        &self,
        caller: &Principal,
        exchange: Exchange,
        reply: impl FnOnce(Mail<'_>) -> T,
    ) -> Result<T> {
        let (id, Exchange { cursor, change, resizes, wait, progress_permille }) = (attempt_of(caller)?, exchange);
        let leader = self.leader().await?;
        leader.liveness.lock().heard_master(id, progress_permille, Instant::now());
        match change {
            Some(change) => {
                change.validate()?;
                leader.proposals.commit(Amend { attempt: id, cursor, change }).await??;
            }
            None => self.note_cursor(&leader, id, cursor),
        }
        if !resizes.is_empty() {
            leader.proposals.commit(AskResize { attempt: id, cursor, resizes }).await??;
        }
        let has = |wanted: fn(&Outbox, Cursor) -> bool| {
            self.cluster().registered(id, cursor).map_or(true, |it| wanted(&it.attempt.outbox, cursor))
        };
        match wait {
            // Half the expiry, so that a master that only waits is still heard from in time.
            Wait::ForEvent(wait) => {
                let wait = wait.min(self.settings.master_expiry / 2);
                hold(&leader, id.application, wait, || has(|outbox, cursor| outbox.end() != cursor)).await?;
            }
            Wait::ForPlan => {
                let ends_in_grant = || {
                    has(|outbox, cursor| {
                        outbox.end() > cursor && matches!(outbox.events.last(), Some(Event::Granted(_)))
                    })
                };
                tokio::select! {
                    biased;
                    held = hold(&leader, id.application, PLAN_WAIT, ends_in_grant) => held?,
                    () = leader.next_plan() => {}
                }
            }
        }
        // Events are committed, whoever leads now. But only a confirmed leader may say that an attempt is over.
        if self.cluster().registered(id, cursor).is_err() {
            self.replica.confirm(leader.term).await?;
        }
        let cluster = self.cluster();
        let application = cluster.registered(id, cursor)?;
        Ok(reply(Mail { cluster: &cluster, application, cursor: cursor.max(application.attempt.outbox.start) }))
    }

    /// A cursor alone is not worth an entry: it is logged with the next one, or at the next sweep.
    fn note_cursor(&self, leader: &Leader, id: AttemptId, cursor: Cursor) {
        let cluster = self.cluster();
        if let Ok(application) = cluster.registered(id, cursor)
            && cursor > application.attempt.outbox.start
        {
            leader.cursors.lock().entry(id).and_modify(|noted| *noted = cursor.max(*noted)).or_insert(cursor);
            if application.attempt.outbox.room_for_grants() < Outbox::FULL / 2 {
                leader.wake.notify_one();
            }
        }
    }

    /// Changes where people can follow the caller's application. It does nothing once the attempt is over.
    pub async fn set_tracking_url(&self, caller: &Principal, tracking_url: &str) -> Result<()> {
        let attempt = attempt_of(caller)?;
        MasterEndpoint { tracking_url: tracking_url.into(), ..Default::default() }.validate()?;
        let leader = self.leader().await?;
        if self.cluster().attempt(attempt).is_ok_and(|it| it.attempt.endpoint.tracking_url != tracking_url) {
            let adjustment = Adjustment::TrackingUrl(tracking_url.into());
            drop(leader.proposals.commit(Adjust { application: attempt.application, adjustment }).await?);
        }
        Ok(())
    }

    /// Finishing again succeeds: the reply to the first call may have been lost.
    pub async fn finish(&self, caller: &Principal, status: FinalStatus, diagnostics: &str) -> Result<()> {
        let attempt = attempt_of(caller)?;
        // Its time to exit counts from here.
        self.leader().await?.liveness.lock().heard_master(attempt, 1000, Instant::now());
        match self.commit(Finish { attempt, status, diagnostics: keep_end(diagnostics, DIAGNOSTICS_BYTES) }).await {
            Err(Error::Refused(Refusal::ApplicationEnded(_))) if self.has_finished(caller)? => Ok(()),
            result => result.map(drop),
        }
    }

    /// Whether the caller is the master that finished its application.
    pub fn has_finished(&self, caller: &Principal) -> Result<bool> {
        let attempt = attempt_of(caller)?;
        let report = self.stored_report(&self.cluster(), attempt.application)?;
        Ok((report.state, report.attempts) == (ApplicationState::Finished, attempt.number))
    }
}
