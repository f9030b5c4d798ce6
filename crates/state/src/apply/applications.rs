//! How applications begin, change and end.

use std::sync::Arc;

use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationId, ApplicationState, AttemptId, FinalStatus, MasterEndpoint, Resources, Submission, User,
};

use super::Step;
use super::admission::{adapt, may_hold_back};
use crate::command::{Adjust, Adjustment, Kill, Reserve, Submit, TrimHistory};
use crate::{Application, Asks, Attempt, Cluster, Effect, Ending, Refusal, Stage, StopReason};

/// Past this many unused reservations the oldest is forgotten. Clients submit within minutes of reserving.
const RESERVATIONS: usize = 100_000;

impl Cluster {
    /// The application that this submission has already made, if it has. It is refused if its id is another's.
    pub fn already_submitted(&self, user: &User, submission: &Submission) -> Result<Option<ApplicationId>, Refusal> {
        let by_key = submission.key.as_ref().and_then(|key| self.index.keys.get(&(user.clone(), key.clone())));
        match (by_key, submission.id.filter(|id| self.facts.reserved.get(id) != Some(user))) {
            (None, Some(id)) => {
                let archived = || self.facts.archive.iter().rev().find(|archived| archived.id == id).map(|it| &it.user);
                let owner = self.application(id).map(|application| &application.user).or_else(archived);
                if owner == Some(user) { Ok(Some(id)) } else { Err(Refusal::NotReserved(id)) }
            }
            (known, _) => Ok(known.copied()),
        }
    }
}

impl Step<'_> {
    fn next_id(&mut self) -> Result<ApplicationId, Refusal> {
        let facts = &mut self.cluster.facts;
        // Java reads the number as signed.
        if facts.next_application >= i32::MAX as u32 {
            return Err(Refusal::OutOfIds);
        }
        facts.next_application += 1;
        Ok(ApplicationId { cluster_timestamp: facts.identity.timestamp, number: facts.next_application - 1 })
    }

    pub(super) fn reserve(&mut self, Reserve { user }: Reserve) -> Result<ApplicationId, Refusal> {
        let id = self.next_id()?;
        let reserved = &mut self.cluster.facts.reserved;
        reserved.insert(id, user);
        if let Some(&(oldest, _)) = reserved.get_min().filter(|_| reserved.len() > RESERVATIONS) {
            reserved.remove(&oldest);
        }
        Ok(id)
    }

    pub(super) fn submit(&mut self, command: Submit) -> Result<ApplicationId, Refusal> {
        let (cluster, Submit { user, mut submission, queue, parent }) = (&*self.cluster, command);
        submission.validate()?;
        if let Some(id) = cluster.already_submitted(&user, &submission)? {
            return Ok(id);
        }
        let (queues, leaf) = cluster.queues_with(&queue)?;
        cluster.check_takes(&queues, leaf, &user, None)?;
        if submission.is_hadoop {
            adapt(&queues, leaf, Arc::make_mut(&mut submission));
        }
        cluster.check_submission_fits(&queues, leaf, &submission)?;

        let stage = if submission.master.is_some() { Stage::Waiting } else { Stage::Starting };
        let is_admitted = !may_hold_back(&queues, leaf, &user, &submission);
        let priority = submission.priority.min(queues.scheduling.max_priority.unwrap_or(i32::MAX));
        let asked = submission.lifetime.or(queues.inherited(leaf, |it| it.default_lifetime));
        let lifetime = asked.into_iter().chain(queues.inherited(leaf, |it| it.max_lifetime)).min();
        let id = submission.id.map_or_else(|| self.next_id(), Ok)?;
        self.extend_queues(queues);
        self.cluster.facts.reserved.remove(&id);
        self.cluster.index.add_key(&user, submission.key.as_ref(), id);
        let application = Application {
            id,
            user,
            queue,
            priority,
            is_admitted,
            deadline: lifetime.map(|it| self.now.after(it)),
            parent,
            launched_at: None,
            former_attempts: Default::default(),
            meter: Default::default(),
            consumed: Default::default(),
            submission,
            submitted_at: self.now,
            attempt: Attempt::new(AttemptId { application: id, number: 1 }, stage, self.now),
            failures: 0,
            ending: None,
            diagnostics: Arc::default(),
            checkpoint: Default::default(),
            containers: Default::default(),
            used: Resources::default(),
            recently_ended: Default::default(),
            ended_containers: 0,
            nodes: Default::default(),
        };
        self.cluster.facts.applications.insert(id, Arc::new(application));
        self.touched.insert(id);
        Ok(id)
    }

    /// Killing what has already ended succeeds, and leaves its outcome as it was.
    pub(super) fn kill(&mut self, Kill { application: id, diagnostics }: Kill) -> Result<(), Refusal> {
        match self.cluster.application(id) {
            Some(application) if application.ending.is_none() => {
                self.end(id, ApplicationState::Killed, FinalStatus::Killed, &diagnostics);
            }
            None if !self.cluster.index.archived.contains(&id) => return Err(Refusal::UnknownApplication(id)),
            Some(_) | None => {}
        }
        Ok(())
    }

    pub(super) fn adjust(&mut self, Adjust { application: id, adjustment }: Adjust) -> Result<(), Refusal> {
        let application = self.cluster.live(id)?;
        match adjustment {
            Adjustment::Priority(priority) => {
                self.edit(id).priority = priority.min(self.cluster.queues().scheduling.max_priority.unwrap_or(i32::MAX))
            }
            Adjustment::Deadline(deadline) => {
                let longest = self.cluster.queues().inherited(self.cluster.queue_of(application), |it| it.max_lifetime);
                let latest = longest.map_or(deadline, |it| application.submitted_at.after(it));
                self.edit(id).deadline = Some(deadline.min(latest));
            }
            Adjustment::Queue(queue) if queue == application.queue => {}
            Adjustment::Queue(queue) => self.move_to(id, queue)?,
            Adjustment::TrackingUrl(tracking_url) => {
                let endpoint = MasterEndpoint { tracking_url, ..application.attempt.endpoint.clone() };
                endpoint.validate()?;
                self.edit(id).attempt.endpoint = endpoint;
            }
        }
        Ok(())
    }

    pub(super) fn trim_history(&mut self, TrimHistory { keep }: TrimHistory) -> Result<(), Refusal> {
        let Cluster { facts, index } = self.cluster;
        while facts.archive.len() > keep as usize
            && let Some(oldest) = facts.archive.pop_front()
        {
            index.archived.remove(&oldest.id);
            if let Some(key) = oldest.key {
                index.keys.remove(&(oldest.user, key));
            }
            self.effects.push(Effect::Forget(oldest.id));
        }
        Ok(())
    }

    /// A master that finished by itself is left to exit by itself. Every other container is stopped.
    pub(super) fn end(&mut self, id: ApplicationId, state: ApplicationState, status: FinalStatus, diagnostics: &str) {
        let at = self.now;
        let facts = &mut self.cluster.facts;
        let endings = facts.endings.entry(facts.applications[&id].queue.clone()).or_default();
        match state {
            ApplicationState::Failed => endings.failed += 1,
            ApplicationState::Killed => endings.killed += 1,
            ApplicationState::Finished | ApplicationState::Accepted | ApplicationState::Running => {
                endings.finished += 1
            }
        }
        let application = self.edit(id);
        application.ending = Some(Ending { state, status, at });
        application.diagnostics = keep_end(diagnostics, DIAGNOSTICS_BYTES).into();
        application.checkpoint.clear();
        application.attempt.asks = Asks::default();
        application.attempt.outbox.advance(application.attempt.outbox.end());
        let spared = application.attempt.master.filter(|_| state == ApplicationState::Finished);
        let doomed: Vec<_> = application.containers.keys().copied().filter(|&id| Some(id) != spared).collect();
        doomed.into_iter().for_each(|container| self.stop(container, StopReason::ApplicationEnded));
    }
}
