//! How a container changes its size. It shrinks at once, and grows when a plan finds room on its node.

use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_model::limits::CHANGE_ITEMS;
use hawser_model::{AskKey, ContainerId, Grant, Resize, Resources, require};

use super::Step;
use crate::command::{AskResize, Grow};
use crate::{Application, Cluster, Container, Effect, Event, Order, Phase, Refusal, ResizeFault, ResizeRefusal};

impl Cluster {
    /// The container that a wish may change.
    fn resizable<'a>(&self, application: &'a Application, resize: &Resize) -> Result<&'a Container, ResizeFault> {
        let container = application.containers.get(&resize.container);
        let container = container.filter(|it| !matches!(it.phase, Phase::Stopping { .. }));
        let container = container.ok_or(ResizeFault::UnknownContainer)?;
        let (grant, size) = (&container.grant, &resize.size);
        if grant.version != resize.version {
            return Err(ResizeFault::WrongVersion);
        }
        let is_allowed = self.queues().allows_container(self.queue_of(application), size)
            && self.node(grant.node).is_some_and(|node| size.fits_in(&node.spec.capacity));
        let is_in_range = match resize.grows {
            true => grant.key.shape.size.fits_in(size) && is_allowed,
            false => size.fits_in(&grant.key.shape.size),
        };
        (is_in_range && size.validate().is_ok()).then_some(container).ok_or(ResizeFault::OutOfRange)
    }
}

impl Step<'_> {
    pub(super) fn ask_resize(&mut self, AskResize { attempt, cursor, mut resizes }: AskResize) -> Result<(), Refusal> {
        require!(resizes.len() <= CHANGE_ITEMS, "a change resizes at most {CHANGE_ITEMS} containers");
        let outbox = &self.cluster.registered(attempt, cursor)?.attempt.outbox;
        if cursor < outbox.start {
            return Ok(());
        }
        // A master that resizes and reads nothing must not fill the servers' memory.
        require!(outbox.events.len() < CHANGE_ITEMS, "a master must read its events before it resizes more");
        let scheduling = &self.cluster.queues().scheduling;
        resizes.iter_mut().filter(|it| it.size.memory_mb > 0).for_each(|it| it.size = scheduling.round(&it.size));
        // A call that is repeated must not be answered twice.
        let answered: BTreeSet<_> = (outbox.unread(cursor).iter())
            .filter_map(|event| match event {
                Event::Resized { grant, .. } => {
                    Some((grant.id, grant.version.wrapping_sub(1), grant.key.shape.size.clone()))
                }
                Event::ResizeRefused(it) => Some((it.resize.container, it.resize.version, it.resize.size.clone())),
                _ => None,
            })
            .collect();
        for resize in resizes.into_iter().filter(|it| !answered.contains(&(it.container, it.version, it.size.clone())))
        {
            let application = self.cluster.attempt(attempt)?;
            match self.cluster.resizable(application, &resize) {
                Ok(_) if resize.grows => self.want_size(resize.container, Some(resize.size)),
                Ok(_) => self.set_size(resize.container, resize.size, false),
                Err(fault) => {
                    let version = application.containers.get(&resize.container).map(|it| it.grant.version);
                    let refusal = Event::ResizeRefused(Box::new(ResizeRefusal { resize, fault, version }));
                    self.edit(attempt.application).attempt.outbox.events.push_back(refusal);
                }
            }
        }
        Ok(())
    }

    /// The plan was made from an older state, so the room is checked again.
    pub(super) fn grow(&mut self, Grow { container: id }: Grow) -> Result<(), Refusal> {
        if let Some(Container { grant, wanted_size: Some(size), .. }) = self.cluster.container(id)
            && size.less(&grant.key.shape.size).fits_in(&self.cluster.index.loads[grant.node.index()].free)
        {
            self.set_size(id, Resources::clone(size), true);
        }
        Ok(())
    }

    pub(super) fn want_size(&mut self, id: ContainerId, size: Option<Resources>) {
        if size.is_some() {
            self.cluster.index.growing.insert(id);
        } else if !self.cluster.index.growing.remove(&id) {
            return;
        }
        if let Some(container) = self.edit(id.application()).containers.get_mut(&id) {
            container.wanted_size = size.map(Box::new);
        }
    }

    fn set_size(&mut self, id: ContainerId, size: Resources, grew: bool) {
        self.want_size(id, None);
        let application = self.edit(id.application());
        let Some(container) = application.containers.get_mut(&id) else { return };
        let (before, mut key) = (container.grant.clone(), AskKey::clone(&container.grant.key));
        application.used = application.used.less(&key.shape.size).plus(&size);
        key.shape.size = size;
        container.grant = Grant { key: Arc::new(key), version: before.version.saturating_add(1), ..before.clone() };
        let (grant, phase) = (container.grant.clone(), container.phase);
        application.attempt.outbox.events.push_back(Event::Resized { grant: grant.clone(), grew });

        let Cluster { facts, index } = &mut *self.cluster;
        let node = &facts.nodes[grant.node.index()];
        index.remove_container(node, &before);
        index.add_container(node, &grant);
        if phase != Phase::Granted {
            index.unlaunched.remove(&grant.serial);
            self.effects.push(Effect::Order(grant.node, Order::Resize(id)));
        }
    }
}
