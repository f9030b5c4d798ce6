//! Says why an application waits, by the same limits and the same room that a plan goes by.

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{Constraint, Locality, NodeId, NodeState, QueueId, Resources, UnixMs, Why};
use hawser_state::{Application, Cluster, Phase, Stage};

use crate::admission::Gate;
use crate::books::Books;
use crate::claims::Wish;
use crate::constraints::Planned;
use crate::fitting::{Fitter, Members, Prospect};
use crate::leeway::Leeway;
use crate::nodes::Nodes;
use crate::placement::delay_left;
use crate::wait::GangProspect;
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
        if matches!(wait, Wait::Claimed { is_forced: false, .. } | Wait::Gang { .. } | Wait::NoNodeFits { .. }) {
            why.expected_at = wish.and_then(|wish| self.expected_start(cluster, wish, conditions));
        }
        if let Wait::NoNodeFits { rejected, nearest, .. } = wait {
            why.rejected = rejected.into_iter().map(|((key, _), count)| (key.to_owned(), count)).collect();
            (why.nearest, why.nearest_free) = nearest.map(|(node, free)| (Some(node), free)).unwrap_or_default();
        }
        Some(why)
    }

    /// It is known for one that has room reserved, and for one that has no other before it.
    fn expected_start(&self, cluster: &Cluster, wish: Wish<'_>, conditions: Conditions<'_>) -> Option<UnixMs> {
        let partition = &wish.shape.partition;
        if let Some((_, own)) = self.claims(cluster, partition).find(|it| it.1.attempt == wish.application.attempt.id) {
            return own.due;
        }
        let is_alone = cluster.index().demand.partition(partition).queue(QueueId::ROOT).waiting == 1;
        (is_alone && !cluster.index().time_limits.is_empty()).then(|| outlook(cluster, wish, conditions).err()??.at)?
    }

    fn wait_of_gang(&self, cluster: &Cluster, wish: Wish<'_>, conditions: Conditions<'_>) -> Wait {
        let (claims, attempt) =
            (Vec::from_iter(self.claims(cluster, &wish.shape.partition)), wish.application.attempt.id);
        let reserved = BTreeSet::from_iter(claims.iter().filter(|it| it.1.attempt == attempt).map(|it| it.1.node));
        let prospect = match outlook(cluster, wish, conditions) {
            _ if !reserved.is_empty() => GangProspect::Reserved(reserved.len()),
            Ok(()) if claims.is_empty() => return Wait::Turn,
            Ok(()) | Err(Some(_)) => GangProspect::Later,
            Err(None) => match self.survey(cluster, wish, conditions) {
                none_at_all @ Wait::NoNodeFits { nearest: None, .. } => return none_at_all,
                _ if wish.constraints().iter().any(|it| matches!(it, Constraint::Count(it) if it.of_anyone)) => {
                    GangProspect::Constrained
                }
                _ => GangProspect::Never,
            },
        };
        Wait::Gang { needed: Members::of(wish).fewest, prospect }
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
        let bar = || {
            let mut books = Books::new(cluster, partition);
            match wish.ask {
                Some(_) => books.bar_to_all(leaf, user, Members::of(wish).needed()),
                None => books.bar(leaf, user, &wish.shape.size, true),
            }
        };
        match () {
            () if cluster.facts().nodes.is_empty() => Some(Wait::NoNodes),
            () if wish.ask.is_some() && attempt.outbox.room_for_grants() == 0 => Some(Wait::UnreadEvents),
            () if own_claim().is_some_and(|it| it.is_forced) => claimed(),
            () => (cluster.index().supplies.contains_key(partition).then(bar).flatten())
                .or_else(|| wish.gang().map(|_| self.wait_of_gang(cluster, wish, conditions)))
                .or_else(claimed)
                .or_else(|| Some(self.survey(cluster, wish, conditions))),
        }
    }

    fn survey(&self, cluster: &Cluster, wish: Wish<'_>, conditions: Conditions<'_>) -> Wait {
        let (Wish { application, shape, ask }, scheduling) = (wish, &cluster.queues().scheduling);
        let books = Books::new(cluster, &shape.partition);
        let leeway =
            if ask.is_none() { Leeway::of(&books, application, shape, &BTreeMap::new()) } else { Leeway::Anywhere };
        if matches!(leeway, Leeway::Nowhere) {
            let count = application.submission.needs_at_once;
            let for_nodes = if count > 1 { Wait::NoRoomForGang(count) } else { Wait::NoRoomForTasks };
            return books.bar_to_need(application, shape).unwrap_or(for_nodes);
        }
        let mut kept: BTreeMap<NodeId, Resources> = BTreeMap::new();
        for (other, claim) in self.claims(cluster, &shape.partition) {
            let room = kept.entry(claim.node).or_default();
            *room = room.plus(&other.shape.size);
        }
        let count = cluster.index().supplies.get(&shape.partition).map_or(0, |supply| supply.nodes);
        let (size, mut rejected, mut nearest, mut constraint) = (&shape.size, BTreeMap::new(), None, None);
        for (id, node) in (0..).map(NodeId).zip(&cluster.facts().nodes) {
            let (spec, free) = (&node.spec, &cluster.index().loads[id.index()].free);
            let level = ask.map_or(Some(Locality::Any), |(_, group)| group.level_for(spec));
            let is_delayed =
                |level| ask.is_some_and(|it| !delay_left(scheduling, count, it.1, level, conditions.now).is_zero());
            let objection = Planned::default().objection(cluster, wish, id);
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
                () if objection.is_some() => {
                    constraint = constraint.or(objection);
                    (("constraint", "ruled out by a constraint"), false)
                }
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
        Wait::NoNodeFits { size: size.clone(), rejected, nearest, constraint: constraint.cloned() }
    }
}

/// Whether the wish, with its gang, fits now if nothing is reserved; and if not, whether it will.
fn outlook<'a>(cluster: &'a Cluster, wish: Wish<'a>, conditions: Conditions<'a>) -> Result<(), Option<Prospect>> {
    let (members, mut nodes) = (Members::of(wish), Nodes::new(cluster.index(), &wish.shape.partition));
    nodes.hide(conditions.silent);
    let mut fitter = Fitter { cluster, conditions, nodes: &mut nodes, planned: &mut Planned::default(), packs: false };
    fitter.put_all(members.needed()).map(drop).ok_or_else(|| fitter.prospect(members.needed(), false))
}
