//! How applications begin, change and end.

use std::sync::Arc;

use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationId, ApplicationState, AttemptId, FinalStatus, MasterEndpoint, QueuePath, QueueSpec, Resources, Shape,
    UnixMs,
};

use super::Step;
use crate::command::{Adjust, Adjustment, Kill, Reserve, Submit, TrimHistory};
use crate::{Application, Asks, Attempt, Cluster, Effect, Ending, Refusal, Stage, StopReason};

/// Past this many unused reservations the oldest is forgotten. Clients submit within minutes of reserving.
const RESERVATIONS: usize = 100_000;

impl Cluster {
    /// Refuses a container that waiting would not help. A cluster with no nodes yet refuses nothing for its size.
    pub(super) fn check_fits(&self, queue: &QueueSpec, shape: &Shape) -> Result<(), Refusal> {
        let asked = || shape.size.clone();
        match &queue.max_container {
            Some(max) if shape.size.fits_in(max) => Ok(()),
            Some(max) => {
                Err(Refusal::ContainerTooLarge { queue: queue.path.clone(), asked: asked(), max: max.clone() })
            }
            None if self.index.node_shapes.is_empty() || self.nodes_that_fit(shape).next().is_some() => Ok(()),
            None => {
                let sizes = self.index.node_shapes.keys().filter(|node| node.partition == shape.partition);
                let largest = sizes.map(|node| node.size.clone()).reduce(|most, size| most.widened(&size));
                Err(largest.map_or_else(
                    || Refusal::EmptyPartition(shape.partition.clone()),
                    |largest| Refusal::NoNodeFits { asked: asked(), largest },
                ))
            }
        }
    }

    fn queue_with_room(&self, name: &QueuePath) -> Result<&QueueSpec, Refusal> {
        let queue = self.queue(name)?;
        if self.index.demand.queue(&queue.path).map_or(0, |load| load.applications) >= queue.max_applications {
            return Err(Refusal::QueueFull { queue: queue.path.clone(), limit: queue.max_applications });
        }
        Ok(queue)
    }

    /// The most of each resource that one container may be asked to have. `None` before any node has joined.
    pub fn largest_container(&self, queue: Option<&QueueSpec>) -> Option<Resources> {
        let sizes = self.index.node_shapes.keys().map(|node| node.size.clone());
        queue.and_then(|queue| queue.max_container.clone()).or_else(|| sizes.reduce(|most, size| most.widened(&size)))
    }

    /// The capacities that could hold `shape`, once for each node.
    fn nodes_that_fit(&self, shape: &Shape) -> impl Iterator<Item = &Resources> {
        let shapes = self.index.node_shapes.iter();
        let fitting = shapes.filter(|(node, _)| node.partition == shape.partition && shape.size.fits_in(&node.size));
        fitting.flat_map(|(node, &count)| std::iter::repeat_n(&node.size, count as usize))
    }

    /// Refuses a task that only the master's own node could hold, and not beside the master.
    fn check_fits_beside(&self, master: &Shape, task: &Shape) -> Result<(), Refusal> {
        let only = |shape| {
            let mut nodes = self.nodes_that_fit(shape);
            nodes.next().filter(|_| nodes.next().is_none())
        };
        match (only(master), only(task)) {
            (Some(one), Some(other))
                if one == other && master.partition == task.partition && !master.size.plus(&task.size).fits_in(one) =>
            {
                Err(Refusal::NoRoomBesideMaster { asked: task.size.clone(), master: master.size.clone() })
            }
            _ => Ok(()),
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

    pub(super) fn submit(&mut self, Submit { user, submission, parent }: Submit) -> Result<ApplicationId, Refusal> {
        let cluster = &*self.cluster;
        submission.validate()?;
        if let Some(&id) = submission.key.as_ref().and_then(|key| cluster.index.keys.get(&(user.clone(), key.clone())))
        {
            return Ok(id);
        }
        if let Some(id) = submission.id.filter(|id| cluster.facts.reserved.get(id) != Some(&user)) {
            let archived = || cluster.facts.archive.iter().rev().find(|archived| archived.id == id).map(|it| &it.user);
            let owner = cluster.application(id).map(|application| &application.user).or_else(archived);
            return if owner == Some(&user) { Ok(id) } else { Err(Refusal::NotReserved(id)) };
        }
        let queue = cluster.queue_with_room(&submission.queue)?;
        let master = submission.master.as_ref().map(|master| &master.shape);
        submission.needs.iter().chain(master).try_for_each(|shape| cluster.check_fits(queue, shape))?;
        if let (Some(master), Some(task), None) = (master, &submission.needs, &queue.max_container) {
            cluster.check_fits_beside(master, task)?;
        }

        let (queue, stage) = (queue.path.clone(), if master.is_some() { Stage::Waiting } else { Stage::Starting });
        let id = submission.id.map_or_else(|| self.next_id(), Ok)?;
        self.cluster.facts.reserved.remove(&id);
        self.cluster.index.add_key(&user, submission.key.as_ref(), id);
        let application = Application {
            id,
            user,
            queue,
            priority: submission.priority,
            deadline: submission.lifetime.map(|it| UnixMs(self.now.0.saturating_add(it.as_millis() as u64))),
            parent,
            launched_at: None,
            former_attempts: Default::default(),
            meter: Default::default(),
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
            Adjustment::Priority(priority) => self.edit(id).priority = priority,
            Adjustment::Deadline(deadline) => self.edit(id).deadline = Some(deadline),
            Adjustment::Queue(queue) if queue.names(&application.queue) => {}
            Adjustment::Queue(queue) => self.edit(id).queue = self.cluster.queue_with_room(&queue)?.path.clone(),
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
