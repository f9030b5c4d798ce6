//! A container's life: granted, started, told to stop, ended.

mod gangs;

use std::sync::Arc;

use hawser_model::limits::keep_end;
use hawser_model::{AskKey, Completion, ContainerId, Exit, ExitCode, Grant, GrantSerial, Locality, NodeId};

use super::Step;
use crate::command::{ExpireGrants, Place, Spot};
use crate::{Cluster, Container, Effect, Event, Order, Phase, Refusal, Stage, StopReason};

/// How many ended containers an application remembers, and how much of what was said of each.
const RECENTLY_ENDED: usize = 1000;
const REMEMBERED_DIAGNOSTICS_BYTES: usize = 512;

impl Step<'_> {
    pub(super) fn place(&mut self, place: Place) -> Result<(), Refusal> {
        match place.key.as_ref().and_then(|key| key.gang()) {
            Some(&gang) => self.place_gang(place.attempt, gang, place.spots),
            None => self.place_each(place),
        }
    }

    /// The plan was made from an older state, so each spot is checked again, and dropped if it is stale.
    fn place_each(&mut self, Place { attempt: id, key, spots }: Place) -> Result<(), Refusal> {
        let application = self.cluster.attempt(id)?;
        if !application.is_admitted {
            return Ok(());
        }
        let for_master = key.is_none();
        let master_key = || application.waiting_master().map(|master| Arc::new(AskKey::new(0, master.shape.clone())));
        let Some(key) = key.or_else(master_key) else { return Ok(()) };

        self.touched.insert(id.application);
        let Cluster { facts, index } = &mut *self.cluster;
        let application = Arc::make_mut(facts.applications.get_mut(&id.application).expect("it was just found"));
        for Spot { node: node_id, locality } in spots {
            let Some(node) = facts.nodes.get(node_id.index()).filter(|it| application.can_run_on(&it.spec)) else {
                continue;
            };
            let attempt = &mut application.attempt;
            let fits = key.shape.size.fits_in(&index.loads[node_id.index()].free)
                && node.spec.partition == key.shape.partition
                && !attempt.blacklist.contains(&node.spec.name);
            let wanted = match for_master {
                true => fits && attempt.stage == Stage::Waiting && locality == Locality::Any,
                false => fits && attempt.outbox.room_for_grants() > 0 && attempt.asks.claim(&key, &node.spec, locality),
            };
            if !wanted {
                continue;
            }
            let sequence = if for_master { ContainerId::MASTER_SEQUENCE } else { attempt.next_container };
            let grant = Grant {
                id: ContainerId::new(id, facts.identity.epoch, sequence),
                key: key.clone(),
                locality,
                node: node_id,
                incarnation: node.incarnation,
                serial: facts.next_serial,
                at: self.now,
                version: 0,
            };
            facts.next_serial.0 += 1;
            if for_master {
                (attempt.stage, attempt.master) = (Stage::Starting, Some(grant.id));
                application.launched_at.get_or_insert(self.now);
                self.effects.push(Effect::Order(node_id, Order::Launch(grant.id)));
            } else {
                attempt.next_container += 1;
                attempt.outbox.events.push_back(Event::Granted(grant.clone()));
            }
            index.add_container(node, &grant);
            application.used = application.used.plus(&key.shape.size);
            if !application.nodes.contains(&node_id) {
                application.nodes.insert(node_id);
            }
            application
                .containers
                .insert(grant.id, Container { grant, phase: Phase::Granted, wanted_size: None, warned_at: None });
        }
        Ok(())
    }

    pub(super) fn expire_grants(&mut self, ExpireGrants { before }: ExpireGrants) -> Result<(), Refusal> {
        let expired: Vec<_> = self.cluster.index.unlaunched.range(..before).map(|(_, &id)| id).collect();
        expired.into_iter().for_each(|id| self.stop(id, StopReason::NeverLaunched));
        Ok(())
    }

    fn set_phase(&mut self, id: ContainerId, serial: GrantSerial, phase: Phase) {
        self.cluster.index.unlaunched.remove(&serial);
        if let Some(container) = self.edit(id.application()).containers.get_mut(&id) {
            container.phase = phase;
        }
    }

    /// Does nothing to a container that is unknown or already stopping.
    pub(super) fn stop(&mut self, id: ContainerId, reason: StopReason) {
        let Some(&Container { grant: Grant { node, serial, .. }, phase, .. }) = self.cluster.container(id) else {
            return;
        };
        let applies = match phase {
            Phase::Granted => true,
            Phase::Running | Phase::Stopping { reason: StopReason::NeverLaunched, .. } => {
                reason != StopReason::NeverLaunched
            }
            Phase::Stopping { .. } => false,
        };
        if !applies {
            return;
        }
        self.want_size(id, None);
        self.set_phase(id, serial, Phase::Stopping { reason, started: phase.has_started() });
        // A stock NodeManager confirms no cancellation. If it has started the container after all, it will say so, and
        // be told to stop it then.
        if !phase.has_started() && self.cluster.facts.nodes[node.index()].spec.stock.is_some() {
            self.complete(node, id, Exit::new(ExitCode::KILLED_BY_SERVER, ""));
        } else {
            self.effects.push(Effect::Order(node, reason.order(id, serial)));
        }
    }

    /// `node` says that it runs a container. One that it should not have is stopped.
    pub(super) fn mark_started(&mut self, node: NodeId, id: ContainerId) {
        match self.cluster.container(id).filter(|it| it.grant.node == node).map(|it| (it.phase, it.grant.serial)) {
            Some((Phase::Granted | Phase::Stopping { reason: StopReason::NeverLaunched, .. }, serial)) => {
                self.set_phase(id, serial, Phase::Running);
                if self.cluster.container(id).is_some_and(|it| it.grant.version > 0) {
                    self.effects.push(Effect::Order(node, Order::Resize(id)));
                }
            }
            Some((Phase::Stopping { reason, .. }, serial)) => {
                self.set_phase(id, serial, Phase::Stopping { reason, started: true })
            }
            Some((Phase::Running, _)) => {}
            None => self.effects.push(Effect::Order(node, Order::Stop(id, GrantSerial(0)))),
        }
    }

    /// Frees the room of a container on `node`, and tells its master. Nodes repeat their reports, so an unknown one is
    /// passed over.
    pub(super) fn complete(&mut self, node: NodeId, id: ContainerId, seen: Exit) {
        if !self.cluster.index.loads[node.index()].containers.contains(&id) {
            return;
        }
        self.want_size(id, None);
        let now = self.now;
        let application = self.edit(id.application());
        let Container { grant, phase, warned_at, .. } =
            application.containers.remove(&id).expect("a node holds only live containers");
        if let Some(used) = seen.peak {
            application.consumed.add(used, &grant.key.shape.size, now.0.saturating_sub(grant.at.0));
        }
        let exit = match phase {
            Phase::Stopping { reason: StopReason::Preempted, .. }
                if warned_at.is_none() && seen.code == ExitCode::KILLED_BY_SERVER =>
            {
                Exit { peak: seen.peak, ..Exit::new(ExitCode::OUT_OF_TIME, "stopped at its time limit") }
            }
            Phase::Stopping { reason, .. } => Exit { peak: seen.peak, ..reason.exit(seen) },
            Phase::Granted | Phase::Running => seen,
        };
        let completion = Completion { id, key: grant.key.clone(), node, exit };
        application.used = application.used.less(&grant.key.shape.size);
        application.ended_containers += u64::from(!id.is_master());
        let mut remembered = completion.clone();
        if remembered.exit.diagnostics.len() > REMEMBERED_DIAGNOSTICS_BYTES {
            remembered.exit.diagnostics = keep_end(&remembered.exit.diagnostics, REMEMBERED_DIAGNOSTICS_BYTES).into();
        }
        application.recently_ended.push_back(remembered);
        if application.recently_ended.len() > RECENTLY_ENDED {
            application.recently_ended.pop_front();
        }

        if application.ending.is_none() {
            if application.attempt.master == Some(id) {
                let counts = !completion.exit.code.is_the_clusters_doing();
                let cause = format!("its master, {id}, ended with {} before it finished", completion.exit);
                self.fail_attempt(id.application(), counts, &cause);
            } else if !id.is_master()
                && (id.attempt == application.attempt.id || application.hears_of_former_containers())
            {
                application.attempt.outbox.events.push_back(Event::Completed(completion));
            }
        }
        let Cluster { facts, index } = &mut *self.cluster;
        index.warned.remove(&id);
        index.remove_container(&facts.nodes[node.index()], &grant);
    }
}
