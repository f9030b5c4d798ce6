//! What masters do, and what becomes of a silent one.

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::limits::{ASK_ROWS, NODES};
use hawser_model::{ApplicationState, Ask, AskKey, AttemptId, Cursor, FinalStatus, Locality, Place, require};

use super::Step;
use crate::command::{Acknowledge, Amend, ExpireMaster, Finish, Register, RenewToken};
use crate::{Application, Cluster, Event, Refusal, Renewal, Stage, StopReason};

impl Cluster {
    /// The application of a master that may ask and read, and whose `cursor` was really issued.
    pub fn registered(&self, attempt: AttemptId, cursor: Cursor) -> Result<&Application, Refusal> {
        let application = self.attempt(attempt)?;
        let outbox = &application.attempt.outbox;
        if application.attempt.stage != Stage::Registered {
            return Err(Refusal::NotRegistered(attempt));
        }
        if cursor > outbox.end() {
            return Err(Refusal::BadCursor { cursor, start: outbox.start, end: outbox.end() });
        }
        Ok(application)
    }

    /// A master counted its asks before it read the grants past its cursor, so those come off the counts.
    fn deduct_unread_grants(&self, application: &Application, cursor: Cursor, asks: &mut [Ask]) {
        let unread = application.attempt.outbox.unread(cursor);
        // For each row: the grants that counted against it, and how many of them were made for a narrower row.
        let mut granted: BTreeMap<&AskKey, BTreeMap<Place, (u32, u32)>> = BTreeMap::new();
        for event in unread.iter().filter(|_| !asks.is_empty()) {
            let Event::Granted(grant) = event else { continue };
            let Some(node) = self.node(grant.node) else { continue };
            let rows = granted.entry(&grant.key).or_default();
            for level in [Locality::Node, Locality::Rack, Locality::Any].into_iter().filter(|&it| it >= grant.locality)
            {
                let place = match level {
                    Locality::Node => Place::Node(node.spec.name.clone()),
                    Locality::Rack => Place::Rack(node.spec.rack.clone()),
                    Locality::Any => Place::Any,
                };
                let (all, narrower) = rows.entry(place).or_default();
                *all += 1;
                *narrower += u32::from(level > grant.locality || level == Locality::Node);
            }
        }
        let gangs = BTreeSet::from_iter(granted.keys().filter_map(|key| key.gang()));
        for ask in asks {
            if ask.key.gang().is_some_and(|gang| gangs.contains(gang)) {
                ask.count = 0;
            } else if let Some(&(all, narrower)) = granted.get(&ask.key).and_then(|rows| rows.get(&ask.place)) {
                // A master whose row now forbids such a grant will release it, and must not be left one short.
                ask.count = ask.count.saturating_sub(if ask.relax_locality { all } else { narrower });
            }
        }
    }
}

impl Step<'_> {
    /// A second registration succeeds: the reply to the first may have been lost.
    pub(super) fn register(&mut self, Register { attempt, endpoint }: Register) -> Result<(), Refusal> {
        endpoint.validate()?;
        if self.cluster.attempt(attempt)?.attempt.stage == Stage::Waiting {
            return Err(Refusal::StaleAttempt(attempt));
        }
        let attempt = &mut self.edit(attempt.application).attempt;
        (attempt.stage, attempt.endpoint, attempt.registered_at) = (Stage::Registered, endpoint, attempt.outbox.start);
        Ok(())
    }

    pub(super) fn amend(&mut self, Amend { attempt: id, cursor, mut change }: Amend) -> Result<(), Refusal> {
        change.validate()?;
        let cluster = &*self.cluster;
        let application = cluster.registered(id, cursor)?;
        let attempt = &application.attempt;
        // Hadoop's masters number nothing. Their changes are in the order of their cursors, and one may come again, with
        // more in it, until it has been answered.
        let is_hadoop = application.submission.is_hadoop;
        let is_stale = if is_hadoop { cursor < attempt.outbox.start } else { change.sequence <= attempt.sequence };
        if is_stale {
            return Ok(());
        }
        if cursor < attempt.outbox.start {
            return Err(Refusal::BadCursor { cursor, start: attempt.outbox.start, end: attempt.outbox.end() });
        }
        let (queues, queue) = (cluster.queues(), cluster.queue_of(application));
        // If the rounding changes, rows from before stay until they are granted, and their master gives those back.
        for ask in change.asks.iter_mut().filter(|_| is_hadoop) {
            ask.key.shape.size = queues.scheduling.round(&ask.key.shape.size);
        }
        let wanted = change.asks.iter().filter(|ask| ask.count > 0 && ask.place == Place::Any);
        wanted.into_iter().try_for_each(|ask| cluster.check_fits(queues, queue, &ask.key.shape))?;
        if let Some(foreign) = change.releases.iter().find(|it| it.application() != id.application || it.is_master()) {
            return Err(Refusal::ForeignContainer(*foreign));
        }
        cluster.deduct_unread_grants(application, cursor, &mut change.asks);
        let (mut asks, mut blacklist) = (attempt.asks.clone(), attempt.blacklist.clone());
        asks.set(change.asks, self.now);
        require!(asks.rows() <= ASK_ROWS, "an attempt holds at most {ASK_ROWS} rows of asks");
        asks.check_gangs()?;
        blacklist.extend(change.blacklist_additions);
        change.blacklist_removals.iter().for_each(|name| drop(blacklist.remove(name)));
        require!(blacklist.len() <= NODES, "a blacklist holds at most {NODES} nodes");

        let application = self.edit(id.application);
        let attempt = &mut application.attempt;
        (attempt.sequence, attempt.asks, attempt.blacklist) = (change.sequence, asks, blacklist);
        attempt.outbox.advance(cursor);
        if is_hadoop && attempt.outbox.events.is_empty() {
            attempt.outbox.events.push_back(Event::Amended);
        }
        if let Some(checkpoint) = change.checkpoint {
            application.checkpoint = checkpoint;
        }
        change.releases.into_iter().for_each(|container| self.stop(container, StopReason::Released));
        Ok(())
    }

    pub(super) fn acknowledge(&mut self, Acknowledge { attempt, cursor }: Acknowledge) -> Result<(), Refusal> {
        self.cluster.registered(attempt, cursor)?;
        self.edit(attempt.application).attempt.outbox.advance(cursor);
        Ok(())
    }

    /// Does nothing while the master has yet to read the last renewal.
    pub(super) fn renew_token(&mut self, RenewToken { attempt, generation }: RenewToken) -> Result<(), Refusal> {
        let current = &self.cluster.registered(attempt, Cursor(0))?.attempt;
        if current.oldest_token() == current.renewal.generation
            && current.oldest_token().checked_add(1) == Some(generation)
        {
            let at = self.now;
            let attempt = &mut self.edit(attempt.application).attempt;
            attempt.outbox.events.push_back(Event::TokenRenewed);
            attempt.renewal = Renewal { generation, at, event: attempt.outbox.end() };
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, Finish { attempt, status, diagnostics }: Finish) -> Result<(), Refusal> {
        let is_hadoop = self.cluster.registered(attempt, Cursor(0))?.submission.is_hadoop;
        require!(is_hadoop || status != FinalStatus::Undefined, "a master must finish with a status");
        self.end(attempt.application, ApplicationState::Finished, status, &diagnostics);
        Ok(())
    }

    pub(super) fn expire_master(&mut self, ExpireMaster { attempt }: ExpireMaster) -> Result<(), Refusal> {
        let application = self.cluster.application(attempt.application).filter(|it| it.attempt.id == attempt);
        let application = application.ok_or(Refusal::StaleAttempt(attempt))?;
        match (&application.ending, application.attempt.stage, application.attempt.master) {
            (Some(_), _, Some(master)) => self.stop(master, StopReason::ApplicationEnded),
            (Some(_), _, None) | (None, Stage::Waiting, _) => {}
            (None, Stage::Starting, _) => self.fail_attempt(attempt.application, true, "its master never registered"),
            (None, Stage::Registered, _) => self.fail_attempt(attempt.application, true, "its master fell silent"),
        }
        Ok(())
    }
}
