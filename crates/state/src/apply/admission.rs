//! What a queue takes in: which applications, and what they may ask for.

use std::sync::Arc;

use hawser_model::{
    ApplicationId, Invalid, QueueId, QueuePath, QueueTree, Resources, Shape, Submission, User, require,
};

use super::Step;
use crate::command::Admit;
use crate::{Cluster, Refusal};

/// Gives one of Hadoop's applications its queue's label, and the size that YARN would give its master.
pub(super) fn adapt(queues: &QueueTree, leaf: QueueId, submission: &mut Submission) {
    let label = || queues.inherited(leaf, |it| it.default_label.clone());
    submission.default_partition = submission.default_partition.take().or_else(label);
    if let Some(Shape { size, partition }) = submission.master.as_mut().map(|master| &mut master.shape) {
        (*size, *partition) = (queues.scheduling.round(size), partition.take().or_else(label));
    }
}

/// Whether any limit on running applications concerns it. If so, it waits for a plan to admit it.
pub(super) fn may_hold_back(queues: &QueueTree, leaf: QueueId, user: &User, submission: &Submission) -> bool {
    queues.inherited(leaf, |it| it.max_running).or(queues.scheduling.max_running(user)).is_some()
        || (submission.master.is_none() && queues.scheduling.charges_unmanaged)
}

impl Cluster {
    /// The queues, with this leaf created in them if it has to be.
    pub(super) fn queues_with(&self, path: &QueuePath) -> Result<(Arc<QueueTree>, QueueId), Refusal> {
        let mut queues = self.facts.queues.clone();
        for missing in queues.to_create(path).map_err(Refusal::Queue)? {
            Arc::make_mut(&mut queues).add(missing).map_err(Refusal::Queue)?;
        }
        let leaf = queues.id(path).ok_or_else(|| Refusal::Queue(queues.unknown(path)))?;
        Ok((queues, leaf))
    }

    /// The queues that it enters: for one that comes from another leaf, not those that it is in already.
    fn entered(queues: &QueueTree, leaf: QueueId, from: Option<QueueId>) -> impl Iterator<Item = QueueId> {
        queues.chain(leaf).take_while(move |&id| from.is_none_or(|from| !queues.is_within(from, id)))
    }

    pub(super) fn check_takes(
        &self,
        queues: &QueueTree,
        leaf: QueueId,
        user: &User,
        from: Option<QueueId>,
    ) -> Result<(), Refusal> {
        if let Some(stopped) = queues.inherited(leaf, |it| it.is_stopped.then_some(&it.path)) {
            return Err(Refusal::Queue(Invalid(format!("queue {stopped} is stopped, and takes no applications"))));
        }
        let (census, spec) = (&self.index.census, queues.spec(leaf));
        let check = |live: u32, limit: Option<u32>, holder: std::fmt::Arguments<'_>| match limit {
            Some(limit) if live >= limit => Err(Refusal::QueueFull { holder: holder.to_string(), limit }),
            _ => Ok(()),
        };
        for id in Self::entered(queues, leaf, from) {
            let queue = queues.spec(id);
            check(census.queue(id).live, queue.max_applications, format_args!("queue {}", queue.path))?;
        }
        check(census.user(leaf, user).live, spec.max_user_applications, format_args!("{user} in queue {}", spec.path))?;
        let most = from.is_none().then_some(queues.scheduling.max_applications);
        check(census.queue(QueueId::ROOT).live, most, format_args!("the cluster"))
    }

    pub(super) fn check_submission_fits(
        &self,
        queues: &QueueTree,
        leaf: QueueId,
        submission: &Submission,
    ) -> Result<(), Refusal> {
        let master = submission.master.as_ref().map(|master| &master.shape);
        submission.needs.iter().chain(master).try_for_each(|shape| self.check_fits(queues, leaf, shape))?;
        match (master, &submission.needs, queues.max_container(leaf)) {
            (Some(master), Some(task), None) => self.check_fits_beside(master, task),
            _ => Ok(()),
        }
    }

    /// Refuses a container that waiting would not help. A cluster with no nodes yet refuses nothing for its size, and
    /// a queue with a largest container goes by that alone: the nodes may be yet to come.
    pub(super) fn check_fits(&self, queues: &QueueTree, leaf: QueueId, shape: &Shape) -> Result<(), Refusal> {
        let (asked, queue) = (|| shape.size.clone(), || queues.spec(leaf).path.clone());
        if let Some(label) = shape.partition.as_ref().filter(|label| !queues.allows_label(leaf, label)) {
            return Err(Refusal::ForeignLabel { queue: queue(), label: label.clone() });
        }
        match queues.max_container(leaf) {
            Some(max) if max.allows(&shape.size) => Ok(()),
            Some(max) => Err(Refusal::ContainerTooLarge { queue: queue(), asked: asked(), max: max.clone() }),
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

    /// The most of each resource that one container may be asked to have. `None` before any node has joined.
    pub fn largest_container(&self, queue: QueueId) -> Option<Resources> {
        let sizes = self.index.node_shapes.keys().map(|node| node.size.clone());
        let (largest, limit) = (sizes.reduce(|most, size| most.widened(&size))?, self.queues().max_container(queue));
        Some(largest.map(|resource, amount| limit.and_then(|it| it.fixed(resource)).unwrap_or(amount).min(amount)))
    }

    /// The capacities that could hold `shape`, once for each node.
    fn nodes_that_fit(&self, shape: &Shape) -> impl Iterator<Item = &Resources> {
        let holds = |node: &Shape| shape.size.fits_in(&self.queues().scheduling.usable(&node.size));
        let shapes = self.index.node_shapes.iter();
        let fitting = shapes.filter(move |(node, _)| node.partition == shape.partition && holds(node));
        fitting.flat_map(|(node, &count)| std::iter::repeat_n(&node.size, count as usize))
    }

    /// Refuses a task that only the master's own node could hold, and not beside the master.
    fn check_fits_beside(&self, master: &Shape, task: &Shape) -> Result<(), Refusal> {
        let only = |shape| {
            let mut nodes = self.nodes_that_fit(shape);
            nodes.next().filter(|_| nodes.next().is_none())
        };
        let holds_both = |node| master.size.plus(&task.size).fits_in(&self.queues().scheduling.usable(node));
        match (only(master), only(task)) {
            (Some(one), Some(other)) if one == other && master.partition == task.partition && !holds_both(one) => {
                Err(Refusal::NoRoomBesideMaster { asked: task.size.clone(), master: master.size.clone() })
            }
            _ => Ok(()),
        }
    }

    /// A move must not be a way round a limit.
    fn check_has_room(&self, queues: &QueueTree, leaf: QueueId, id: ApplicationId) -> Result<(), Invalid> {
        let Some(application) = self.application(id).filter(|it| it.is_admitted) else { return Ok(()) };
        let entered = || Self::entered(queues, leaf, Some(self.queue_of(application)));
        for (queue, spec) in entered().map(|queue| (queue, queues.spec(queue))) {
            let has_room = spec.max_running.is_none_or(|most| self.index.census.queue(queue).admitted < most);
            require!(has_room, "queue {} already runs all the applications that it may", spec.path);
        }
        for (partition, used) in self.index.demand.holdings(id) {
            let path = &queues.spec(leaf).path;
            if let Some(label) = partition {
                require!(queues.allows_label(leaf, label), "queue {path} may not use the nodes with the label {label}");
            }
            let Some(supply) = self.index.supplies.get(partition).filter(|_| used.memory_mb > 0) else { continue };
            let (shares, load) = (queues.divide(partition, &supply.total), self.index.demand.partition(partition));
            for (queue, share) in entered().map(|queue| (queue, &shares[queue.index()])) {
                let has_room = share.cap.as_ref().is_none_or(|cap| load.queue(queue).used.plus(used).fits_in(cap));
                require!(
                    has_room,
                    "{used} more would take {} past its maximum of {}",
                    queues.spec(queue).path,
                    share.maximum
                );
            }
        }
        Ok(())
    }
}

impl Step<'_> {
    pub(super) fn admit(&mut self, Admit { application: id }: Admit) -> Result<(), Refusal> {
        if !self.cluster.live(id)?.is_admitted {
            self.edit(id).is_admitted = true;
        }
        Ok(())
    }

    pub(super) fn move_to(&mut self, id: ApplicationId, path: QueuePath) -> Result<(), Refusal> {
        let (cluster, application) = (&*self.cluster, self.cluster.live(id)?);
        let (queues, leaf) = cluster.queues_with(&path)?;
        cluster.check_takes(&queues, leaf, &application.user, Some(cluster.queue_of(application)))?;
        cluster.check_has_room(&queues, leaf, id).map_err(Refusal::Queue)?;
        let master = application.submission.master.as_ref().map(|master| &master.shape);
        let mut wanted = application.attempt.asks.shapes().map(|(shape, _)| shape).chain(master);
        wanted.try_for_each(|shape| cluster.check_fits(&queues, leaf, shape))?;
        drop(wanted);
        let latest = queues.inherited(leaf, |it| it.max_lifetime).map(|it| application.submitted_at.after(it));
        self.extend_queues(queues);
        let application = self.edit(id);
        (application.queue, application.deadline) = (path, application.deadline.into_iter().chain(latest).min());
        Ok(())
    }
}
