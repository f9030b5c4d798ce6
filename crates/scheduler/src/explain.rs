//! Says why an application waits, by the same limits and the same room that a plan goes by.

use std::collections::BTreeMap;

use hawser_model::{Locality, NodeId, NodeState, Resources, Why};
use hawser_state::{Application, Cluster, Phase, Stage};

use crate::admission::Gate;
use crate::books::Books;
use crate::claims::Wish;
use crate::leeway::Leeway;
use crate::placement::delay_left;
use crate::{Conditions, Scheduler, Wait};

impl Scheduler {
    /// Why the first thing that `application` wants has not been granted. It looks at every node, so it is for people
    /// who ask, and no part of a plan.
    pub fn explain(&self, cluster: &Cluster, application: &Application, conditions: Conditions<'_>) -> Option<Why> {
        let wait = application.ending.is_none().then(|| self.wait_of(cluster, application, conditions))??;
        let (wish, leaf, (reason, advice)) =
            (Wish::first_of(application), cluster.queue_of(application), wait.reason_and_advice());
        let partition = wish.and_then(|wish| wish.shape.partition.clone());
        let mut why = Why {
            reason: reason.into(),
            summary: wait.to_string(),
            advice,
            pending: wish.map_or(0, |wish| {
                let mut shapes = application.attempt.asks.shapes();
                shapes.find(|(shape, _)| *shape == wish.shape).map_or(1, |(_, count)| count)
            }),
            shape: wish.map(|wish| wish.shape.clone()),
            since: wish.and_then(|wish| wish.ask).map_or(application.attempt.started_at, |(_, group)| group.since),
            queue: application.queue.clone(),
            queue_used: cluster.index().demand.partition(&partition).queue(leaf).used.clone(),
            queue_maximum: cluster.shares(&partition)[leaf.index()].maximum.clone(),
            ..Why::default()
        };
        if let Wait::NoNodeFits { rejected, nearest, .. } = wait {
            why.rejected = rejected.into_iter().map(|((key, _), count)| (key.to_owned(), count)).collect();
            (why.nearest, why.nearest_free) = nearest.map(|(node, free)| (Some(node), free)).unwrap_or_default();
        }
        Some(why)
    }

    fn wait_of(&self, cluster: &Cluster, application: &Application, conditions: Conditions<'_>) -> Option<Wait> {
        let (attempt, leaf, user) = (&application.attempt, cluster.queue_of(application), &application.user);
        if !application.is_admitted {
            return Gate::new(cluster).bar(leaf, user, application.submission.master.is_none()).or(Some(Wait::Turn));
        }
        let silent = conditions.silent.iter().filter(|node| application.nodes.contains(*node));
        let mut stranded = silent.flat_map(|&node| cluster.containers_on(node));
        if let Some(it) = stranded.find(|it| it.phase == Phase::Granted && it.grant.id.application() == application.id)
        {
            return Some(Wait::SilentNode(cluster.node(it.grant.node)?.spec.name.clone()));
        }
        let Some(wish) = Wish::first_of(application) else {
            let growing = cluster.index().growing.iter().find(|it| it.application() == application.id);
            let Some(container) = growing.and_then(|&id| cluster.container(id)) else {
                return (attempt.stage == Stage::Starting).then_some(Wait::MasterStarting);
            };
            let (shape, id) = (&container.grant.key.shape, container.grant.id);
            let more = container.wanted_size.as_ref()?.less(&shape.size);
            return Books::new(cluster, &shape.partition).bar(leaf, user, &more, false).or(Some(Wait::RoomToGrow(id)));
        };
        let partition = &wish.shape.partition;
        let own_claim = || self.claims(cluster, partition).map(|(_, it)| it).find(|it| it.attempt == attempt.id);
        let claimed = || {
            let claim = own_claim()?;
            Some(Wait::Claimed { node: cluster.node(claim.node)?.spec.name.clone(), is_forced: claim.is_forced })
        };
        let bar = || Books::new(cluster, partition).bar(leaf, user, &wish.shape.size, wish.ask.is_none());
        match () {
            () if cluster.facts().nodes.is_empty() => Some(Wait::NoNodes),
            () if wish.ask.is_some() && attempt.outbox.room_for_grants() == 0 => Some(Wait::UnreadEvents),
            () if own_claim().is_some_and(|it| it.is_forced) => claimed(),
            () => (cluster.index().supplies.contains_key(partition).then(bar).flatten())
                .or_else(claimed)
                .or_else(|| Some(self.survey(cluster, wish, conditions))),
        }
    }

    fn survey(&self, cluster: &Cluster, wish: Wish<'_>, conditions: Conditions<'_>) -> Wait {
        let (Wish { application, shape, ask }, scheduling) = (wish, &cluster.queues().scheduling);
        let leeway =
            if ask.is_none() { Leeway::of(cluster, application, shape, &BTreeMap::new()) } else { Leeway::Anywhere };
        if matches!(leeway, Leeway::Nowhere) {
            return Wait::NoRoomForTasks;
        }
        let mut kept: BTreeMap<NodeId, Resources> = BTreeMap::new();
        for (other, claim) in self.claims(cluster, &shape.partition) {
            let room = kept.entry(claim.node).or_default();
            *room = room.plus(&other.shape.size);
        }
        let count = cluster.index().supplies.get(&shape.partition).map_or(0, |supply| supply.nodes);
        let (size, mut rejected, mut nearest) = (&shape.size, BTreeMap::new(), None);
        for (id, node) in (0..).map(NodeId).zip(&cluster.facts().nodes) {
            let (spec, free) = (&node.spec, &cluster.index().loads[id.index()].free);
            let level = ask.map_or(Some(Locality::Any), |(_, group)| group.level_for(spec));
            let is_delayed =
                |level| ask.is_some_and(|it| !delay_left(scheduling, count, it.1, level, conditions.now).is_zero());
            let (miss, lacks_only_room) = match () {
                () if spec.partition != shape.partition => (("label", "with another label"), false),
                () if !application.can_run_on(spec) => (("stock", "only for Hadoop's applications"), false),
                () if node.state == NodeState::Lost => (("lost", "lost"), false),
                () if node.drain.is_some() => (("draining", "draining or drained"), false),
                () if node.state == NodeState::Unhealthy => (("unhealthy", "unhealthy"), false),
                () if node.state == NodeState::New => (("new", "yet to report since the restore"), false),
                () if conditions.silent.contains(&id) => (("silent", "silent"), false),
                () if application.attempt.blacklist.contains(&spec.name) => (("blacklisted", "blacklisted"), false),
                () if !leeway.allows(id) => (("spared", "kept free for its tasks"), false),
                () if level.is_none() => (("locality", "not asked for"), false),
                () if !size.fits_in(&scheduling.usable(&spec.capacity)) => (("too_small", "too small"), false),
                () if free.memory_mb < size.memory_mb => (("memory", "short of memory"), true),
                () if free.vcores < size.vcores => (("vcores", "short of vcores"), true),
                () if !size.fits_in(free) => (("named", "short of a named resource"), true),
                () if kept.get(&id).is_some_and(|it| !size.fits_in(&free.less(it))) => {
                    (("reserved", "reserved for another"), true)
                }
                () if level.is_some_and(is_delayed) => (("delay", "passed over while it waits for a nearer one"), true),
                () => return Wait::Turn,
            };
            *rejected.entry(miss).or_default() += 1;
            let candidate = lacks_only_room.then(|| (size.less(free), id));
            nearest = nearest.into_iter().chain(candidate).min();
        }
        let nearest = nearest.and_then(|(_, id)| {
            let spec = &cluster.node(id)?.spec;
            Some((spec.name.clone(), spec.capacity.less(&cluster.index().loads[id.index()].used)))
        });
        Wait::NoNodeFits { size: size.clone(), rejected, nearest }
    }
}
