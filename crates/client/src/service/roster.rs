//! Decides which instances there are, which may start, and which are replaced. It calls nobody.

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::limits::{REMARK_BYTES, keep_end};
use hawser_model::service::{
    Brief, Component, Instance, InstanceName, InstanceState, Publication, Restart, ServiceState, Standing,
};
use hawser_model::{Invalid, NodeName};
use tokio::time::Instant;

use super::definition::{Definition, Peers};
use super::slot::Slot;

/// No more instances are started while their launches come to this much, so that the master keeps within its memory.
const SENDING_BYTES: usize = 4 << 20;
/// What a call takes besides its launch.
const CALL_BYTES: usize = 32 << 10;

pub(super) struct Roster {
    pub definition: Definition,
    pub slots: BTreeMap<InstanceName, Slot>,
    pub draining: BTreeSet<NodeName>,
    /// The sum of the slots'.
    sending_bytes: usize,
}

/// By revision.
type AllPeers = BTreeMap<u64, Result<Peers, Invalid>>;

/// Whether what comes after it waits for its end, and not for it to be ready.
fn must_finish(component: &Component) -> bool {
    component.restart != Restart::Always && component.recipe.readiness.port.is_none()
}

impl Roster {
    pub fn new(brief: &Brief, now: Instant) -> Self {
        Self {
            definition: Definition::new(brief),
            slots: brief.instances.iter().map(|it| (it.name.clone(), Slot::new(it.clone(), now))).collect(),
            draining: brief.draining.clone(),
            sending_bytes: 0,
        }
    }

    fn slots_of(&self, component: &Component) -> impl Iterator<Item = &Slot> {
        let name = |index| InstanceName { component: component.name.clone(), index };
        self.slots.range(name(0)..name(component.count)).map(|(_, slot)| slot)
    }

    /// Whether the node is being drained, and all the instances have moved off it.
    pub fn has_left(&self, node: &NodeName) -> bool {
        let is_there = |it: &Slot| it.record.container.is_some() && it.record.node.as_ref() == Some(node);
        self.draining.contains(node) && !self.slots.values().any(is_there)
    }

    /// Brings the slots one step nearer to the definition, and says how far that is.
    pub fn advance(&mut self, now: Instant) -> Standing {
        let spec = self.definition.spec.clone();
        let mut remarks = Vec::from_iter(self.match_counts(now));
        self.sending_bytes = self.slots.values().map(|it| it.sending_bytes).sum();
        let revisions = self.definition.revisions.iter();
        let peers = AllPeers::from_iter(revisions.map(|(&id, it)| (id, self.definition.peers(it, &self.slots))));
        for component in &spec.components {
            let held_up = self.roll(component, &peers, now);
            let awaited = self.first_awaited(component);
            for name in component.instances() {
                remarks.extend(self.start(component, &name, awaited.as_deref(), &peers, now));
            }
            remarks.extend(held_up);
        }
        let stuck_in = |component: &Component| {
            // To have run for a while proves nothing of one whose end is awaited.
            let is_awaited =
                must_finish(component) && spec.components.iter().any(|it| it.after.contains(&component.name));
            let is_stuck = |it: &&Slot| {
                it.is_failing() || it.record.state == InstanceState::Failed || (is_awaited && it.record.failures > 0)
            };
            self.slots_of(component).find(is_stuck)
        };
        let (state, remark) = match spec.components.iter().find_map(stuck_in) {
            Some(slot) => (ServiceState::Stalled, format!("{} has failed", slot.record.name)),
            None => remarks
                .into_iter()
                .next()
                .map_or((ServiceState::Ready, String::new()), |it| (ServiceState::Changing, it)),
        };
        Standing { version: self.definition.version, state, remark: keep_end(&remark, REMARK_BYTES) }
    }

    /// Adds and drops instances. Gives a remark while any is left over.
    fn match_counts(&mut self, now: Instant) -> Option<String> {
        let (Definition { spec, current, .. }, mut remark) = (&self.definition, None);
        self.slots.retain(|name, slot| {
            if spec.component(&name.component).is_ok_and(|it| name.index < it.count) {
                return true;
            }
            slot.stop();
            slot.is_due = false;
            let is_left = slot.record.container.is_some() || slot.ask.is_some();
            remark = remark.take().or_else(|| is_left.then(|| format!("{name} is stopping")));
            is_left
        });
        for name in spec.components.iter().flat_map(Component::instances) {
            if self.slots.len() < Publication::MOST_INSTANCES && !self.slots.contains_key(&name) {
                let record = Instance::new(name.clone(), current[&name.component]);
                self.slots.insert(name, Slot::new(record, now));
            }
        }
        remark
    }

    /// Replaces instances whose recipe or settings are out of date, or whose node is being drained, as far as the
    /// component can spare them. Gives a remark while any is left.
    fn roll(&mut self, component: &Component, peers: &AllPeers, now: Instant) -> Option<String> {
        let Definition { spec, current, former, .. } = &self.definition;
        let revision = current[&component.name];
        let is_behind = |other: &&Component| {
            let is_done =
                |it: &Instance| if must_finish(other) { it.state == InstanceState::Done } else { it.is_proven };
            self.slots_of(other).any(|it| it.record.revision != current[&other.name] || !is_done(&it.record))
        };
        let earlier = component.after.iter().filter_map(|name| spec.component(name).ok()).find(is_behind);
        let is_stalled = self.slots_of(component).any(|it| it.record.revision == revision && it.is_failing());
        let bar = match (earlier, &peers[&revision]) {
            (Some(earlier), _) => Some(format!("the update of {}", earlier.name)),
            (_, Err(unknown) | Ok(Peers { lacks: Some(unknown), .. })) => Some(unknown.to_string()),
            _ => is_stalled.then(|| "the instance that has failed".into()),
        };
        let passing = self.slots_of(component).filter(|it| it.is_passing).count() as u32;
        let mut spare = passing.saturating_sub(component.count.saturating_sub(component.max_unavailable));
        let mut remark = None;
        for name in component.instances() {
            let Some(slot) = self.slots.get_mut(&name) else { continue };
            slot.follow(component.restart);
            // An update in between has been forgotten.
            if let Some(&former) = former.get(&component.name).filter(|_| bar.is_some())
                && slot.record.is_proven
                && !slot.is_running()
                && !peers.contains_key(&slot.record.revision)
            {
                slot.stop();
                slot.record.revision = former;
            }
            let (record, own_peers) = (&slot.record, peers.get(&slot.record.revision).and_then(|it| it.as_ref().ok()));
            let is_old = record.revision != revision;
            // A recipe is worth keeping only if it has worked, and for a restart only if it is still known.
            let is_worth_keeping = record.is_proven && (slot.is_running() || own_peers.is_some());
            let updates = is_old && (bar.is_none() || !is_worth_keeping);
            let has_old_settings = own_peers.is_some_and(|it| it.lacks.is_none() && it.hash != record.peers);
            let moves = slot.is_running()
                && (has_old_settings || record.node.as_ref().is_some_and(|node| self.draining.contains(node)));
            let is_ready = record.state == InstanceState::Ready;
            if !(updates || moves) || (is_ready && spare == 0) {
                let awaited = bar.as_deref().unwrap_or("others to be ready");
                remark = remark.or_else(|| {
                    (is_old || moves).then(|| format!("{name} is to be replaced, and waits for {awaited}"))
                });
                continue;
            }
            tracing::info!(instance = %name, has_new_recipe = updates, "replacing an instance");
            spare -= u32::from(is_ready);
            if updates || (has_old_settings && !is_old) { slot.revise(revision, now) } else { slot.stop() }
        }
        remark
    }

    /// What a component that has never run still waits for. A later restart waits for nothing.
    fn first_awaited(&self, component: &Component) -> Option<String> {
        if self.slots_of(component).any(|it| it.record.starts > 0) {
            return None;
        }
        component.after.iter().filter_map(|name| self.definition.spec.component(name).ok()).find_map(|other| {
            let must_finish = must_finish(other);
            let is_there = |it: &Slot| {
                it.record.state == InstanceState::Done || (it.record.state == InstanceState::Ready && !must_finish)
            };
            let goal = if must_finish { "finish" } else { "be ready" };
            (!self.slots_of(other).all(is_there)).then(|| format!("{} to {goal}", other.name))
        })
    }

    /// Takes an instance towards running. Gives a remark unless it is ready, or has ended for good.
    fn start(
        &mut self,
        component: &Component,
        name: &InstanceName,
        awaited: Option<&str>,
        peers: &AllPeers,
        now: Instant,
    ) -> Option<String> {
        let Some(slot) = self.slots.get_mut(name) else { return Some(format!("{name} waits for others to stop")) };
        slot.is_due = slot.record.state == InstanceState::Waiting && awaited.is_none() && slot.not_before <= now;
        let how = match (slot.record.state, peers.get(&slot.record.revision), awaited) {
            (InstanceState::Ready | InstanceState::Done | InstanceState::Failed, ..) => return None,
            (InstanceState::Waiting, _, Some(awaited)) => format!("waits for {awaited}"),
            (InstanceState::Waiting, ..) if slot.is_due => "waits for a container".into(),
            (InstanceState::Waiting, ..) => "waits out its backoff".into(),
            (InstanceState::Placed, ..) if self.sending_bytes >= SENDING_BYTES => "waits for others to start".into(),
            // One that has run is restarted without those who are still to come.
            (InstanceState::Placed, Some(Ok(Peers { lacks: Some(unknown), .. })), _) if !slot.record.is_proven => {
                format!("waits for {unknown}")
            }
            (InstanceState::Placed, Some(Ok(peers)), _) if slot.has_ports => {
                let recipe = &self.definition.revisions[&slot.record.revision].recipe;
                match self.definition.launch(recipe, &slot.record, peers) {
                    Ok(launch) => {
                        slot.sending_bytes = launch.bytes() + CALL_BYTES;
                        self.sending_bytes += slot.sending_bytes;
                        (slot.record.state, slot.record.peers) = (InstanceState::Unready, peers.hash);
                        (slot.record.starts, slot.launch) = (slot.record.starts + 1, Some(launch));
                    }
                    Err(cause) => slot.fail(component, &cause.0, now),
                }
                "is starting".into()
            }
            (InstanceState::Placed, Some(Err(unknown)), _) => format!("waits for {unknown}"),
            (InstanceState::Placed, ..) => "waits for its ports".into(),
            (InstanceState::Unready, ..) => "is not ready".into(),
            (InstanceState::Stopping, ..) => "is stopping".into(),
        };
        Some(if slot.hindrance.is_empty() {
            format!("{name} {how}")
        } else {
            format!("{name} {how} ({})", slot.hindrance)
        })
    }
}
