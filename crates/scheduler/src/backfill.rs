//! Keeps room for claims, and lends it to containers that will be gone before it is needed.

use std::collections::BTreeMap;
use std::time::Duration;

use hawser_model::{NodeId, Resources, UnixMs};
use hawser_state::Cluster;
use hawser_state::command::Preempt;

use crate::claims::Claim;
use crate::planner::Planner;
use crate::preemption::is_stopping;
use crate::stalls::Stalls;
use crate::{Conditions, Plan, turns};

/// What is kept on one node.
#[derive(Default)]
pub(crate) struct Kept {
    room: Resources,
    /// When it will be needed, if time limits say.
    until: Option<UnixMs>,
}

/// Stops the containers whose time is up.
pub(crate) fn hold_to_limits(cluster: &Cluster, Conditions { now, .. }: Conditions<'_>, plan: &mut Plan) {
    let mut containers = Vec::new();
    for &(at, id) in &cluster.index().time_limits {
        if at > now {
            plan.again_in(at.since(now));
            break;
        }
        containers.extend(cluster.container(id).is_some_and(|it| !is_stopping(it)).then_some(id));
    }
    plan.others.extend((!containers.is_empty()).then(|| Preempt { containers }.into()));
}

impl Planner<'_, '_> {
    /// What will end on the node, soonest first.
    fn endings(&self, node: NodeId) -> Vec<(UnixMs, Resources)> {
        let any = !self.cluster.index().time_limits.is_empty() && !self.kept.contains_key(&node);
        let all = any.then(|| self.cluster.containers_on(node)).into_iter().flatten();
        let mut endings =
            Vec::from_iter(all.filter_map(|it| Some((it.grant.ends_by()?, it.grant.key.shape.size.clone()))));
        endings.sort();
        endings
    }

    /// Keeps room for claims that can be met only together. If time limits say when that will be, what they will free by
    /// then need not be kept now.
    pub fn keep_room(&mut self, mut claims: Vec<Claim>) {
        let mut needs: BTreeMap<NodeId, Resources> = BTreeMap::new();
        for (node, wish) in claims.iter().filter_map(|claim| Some((claim.node, claim.wish(self.cluster)?))) {
            let need = needs.entry(node).or_default();
            *need = need.plus(&wish.shape.size);
        }
        let (now, is_forced) = (self.conditions.now, claims.iter().any(|claim| claim.is_forced));
        let needs = Vec::from_iter(needs.into_iter().map(|(node, need)| (node, need, self.endings(node))));
        let due = needs.iter().try_fold(now, |latest, (node, need, endings)| {
            let (mut lack, mut endings) = (need.less(self.nodes.free(*node)), endings.iter());
            let mut at = latest;
            while lack != Resources::default() {
                let (ends, size) = endings.next()?;
                (lack, at) = (lack.less(size), at.max(*ends));
            }
            Some(at)
        });
        let due = due.filter(|_| !is_forced && needs.iter().any(|it| !it.2.is_empty()));
        for (node, need, endings) in needs {
            let in_time = endings.iter().filter(|(ends, _)| due.is_some_and(|due| *ends <= due));
            let room = in_time.fold(need, |need, (_, size)| need.less(size)).narrowed(self.nodes.free(node));
            self.nodes.take(node, &room);
            let kept = self.kept.entry(node).or_insert(Kept { room: Resources::default(), until: due });
            (kept.room, kept.until) = (kept.room.plus(&room), kept.until.min(due));
        }
        claims.iter_mut().for_each(|claim| claim.due = due);
        self.claims.of_gangs += claims.iter().filter(|claim| claim.gang().is_some()).count();
        self.claims.all.extend(claims);
    }

    /// Whether a container with this time limit may go on the node, as far as kept room goes.
    pub fn is_in_time(&self, node: NodeId, limit: Option<Duration>) -> bool {
        let Some(until) = self.is_backfilling.then(|| self.kept.get(&node)?.until).flatten() else { return true };
        limit.is_some_and(|limit| self.conditions.now.after(limit) <= until)
    }

    /// Takes away the room that is not lent for so long, and gives what it took.
    pub fn hide_what_is_needed_before(&mut self, limit: Option<Duration>) -> Vec<(NodeId, Resources)> {
        let barred = self.kept.iter().filter(|(node, _)| !self.is_in_time(**node, limit));
        let hidden = Vec::from_iter(barred.map(|(&node, kept)| (node, kept.room.narrowed(self.nodes.free(node)))));
        hidden.iter().for_each(|(node, room)| self.nodes.take(*node, room));
        hidden
    }

    /// Everyone has a second turn, in which only what has a time limit is served, and kept room is on offer too.
    pub fn backfill(&mut self, stalls: &mut Stalls) {
        let now = self.conditions.now;
        self.kept.retain(|_, kept| kept.until.is_some_and(|until| until > now) && kept.room.memory_mb > 0);
        if !self.kept.is_empty() {
            self.kept.iter().for_each(|(&node, kept)| self.nodes.give(node, &kept.room));
            self.is_backfilling = true;
            self.exhausted.clear();
            self.hopeless.clear();
            turns::serve(self, stalls);
        }
    }
}
