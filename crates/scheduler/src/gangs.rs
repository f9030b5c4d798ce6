//! Grants a gang whole, or keeps room for it.
//!
//! A gang that waits holds no container, and in each partition only one has room reserved. So no two can each have a
//! part of what they need.

use std::time::Duration;

use hawser_model::{Gang, Locality, QueueId};
use hawser_state::command::{Place, Spot};
use hawser_state::{Application, Cluster};

use crate::claims::{Claim, Wish};
use crate::fitting::{Fitter, Members, size_of};
use crate::planner::Planner;
use crate::{Conditions, Plan};

/// Looking for room that will come free costs a visit to every node.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Drops the gangs whose timeouts have passed.
pub(crate) fn give_up(cluster: &Cluster, Conditions { now, .. }: Conditions<'_>, plan: &mut Plan) {
    for attempt in cluster.index().with_gangs.iter().filter_map(|&id| Some(&cluster.application(id)?.attempt)) {
        for (gang, at) in attempt.asks.gangs().filter_map(|gang| Some((gang, attempt.asks.gives_up_at(gang)?))) {
            let key = attempt.asks.members(gang).next().map(|(key, _)| key.clone());
            match at <= now {
                true => plan.others.push(Place { attempt: attempt.id, key, spots: Vec::new() }.into()),
                false => plan.again_in(at.since(now)),
            }
        }
    }
}

impl<'a> Planner<'a, '_> {
    fn fitter(&mut self, leaf: QueueId) -> Fitter<'a, '_> {
        let (cluster, conditions, packs) = (self.cluster, self.conditions, self.books.packs(leaf));
        Fitter { cluster, conditions, nodes: &mut self.nodes, planned: &mut self.planned, packs }
    }

    /// Whether its queues and its master could take it now.
    pub fn may_have(&mut self, application: &'a Application, members: &Members<'a>) -> bool {
        application.attempt.outbox.room_for_grants() >= members.all.len()
            && self.books.bar_to_all(self.cluster.queue_of(application), &application.user, members.needed()).is_none()
    }

    /// How many of them the limits allow. Those beyond the minimum go by the same rules as any container.
    fn most_allowed(&mut self, application: &'a Application, members: &Members<'a>) -> usize {
        let (leaf, user, mut most) = (self.cluster.queue_of(application), &application.user, members.fewest);
        self.books.charge(leaf, user, &size_of(members.needed()), false);
        while let Some(Wish { shape, .. }) = members.all.get(most)
            && self.books.bar(leaf, user, &shape.size, false).is_none()
        {
            self.books.charge(leaf, user, &shape.size, false);
            most += 1;
        }
        self.books.refund(leaf, user, &size_of(&members.all[..most]), false);
        most
    }

    /// Gives those that were granted, if any.
    pub fn grant_gang(&mut self, application: &'a Application, gang: &'a Gang) -> Option<Vec<Wish<'a>>> {
        let (leaf, attempt) = (self.cluster.queue_of(application), application.attempt.id);
        if self.served_gangs.contains(&(application.id, gang)) || self.grants_left == 0 {
            return None;
        }
        let mut members = Members::of_gang(application, gang);
        let size = size_of(members.needed());
        let is_limited = members.needed().iter().all(|wish| wish.time_limit().is_some());
        let free = self.books.scale.total.less(self.books.used(QueueId::ROOT));
        if size.memory_mb > free.memory_mb
            || (self.is_backfilling && !is_limited)
            || !self.may_have(application, &members)
        {
            return None;
        }
        let hidden = self.hide_what_is_needed_before(members.needed().iter().filter_map(|it| it.time_limit()).max());
        let most = if self.is_backfilling { members.fewest } else { self.most_allowed(application, &members) };
        let nodes = self.fitter(leaf).put_most(&members.all[..most], members.fewest);
        hidden.iter().for_each(|(node, room)| self.nodes.give(*node, room));

        let spots = Vec::from_iter(nodes?.into_iter().map(|node| Spot { node, locality: Locality::Any }));
        members.all.truncate(spots.len());
        self.books.charge(leaf, &application.user, &size_of(&members.all), false);
        self.grants_left = self.grants_left.saturating_sub(spots.len());
        self.plan.places.push(Place { attempt, key: members.all[0].key(), spots });
        self.served_gangs.insert((application.id, gang));
        self.claims.met(attempt);
        Some(members.all)
    }

    /// For a gang whose turn has come, and that does not fit.
    pub fn reserve_for_gang(&mut self, application: &'a Application, gang: &'a Gang) {
        let (leaf, attempt, now) = (self.cluster.queue_of(application), application.attempt.id, self.conditions.now);
        let is_free_to = self.books.queues.scheduling.reserves
            && !self.is_backfilling
            && !self.served_gangs.contains(&(application.id, gang))
            && self.claims.of_gangs == 0
            && self.claims.may_reserve(attempt, now)
            && self.claims.searched_in_vain.get(&attempt).is_none_or(|at| now.since(*at) >= LOOK_AGAIN_AFTER);
        let Some(members) = is_free_to.then(|| Members::of_gang(application, gang)) else { return };
        if !self.may_have(application, &members) {
            return;
        }
        let shuns_old = self.claims.last_node(attempt).is_some();
        let Some(prospect) = self.fitter(leaf).prospect(members.needed(), shuns_old) else {
            self.claims.searched_in_vain.insert(attempt, now);
            return;
        };
        self.claims.begin_wait(attempt, prospect.nodes[0], now);
        let claims = members.needed().iter().zip(prospect.nodes).map(|(wish, node)| Claim::new(*wish, node, false));
        self.keep_room(claims.collect());
    }
}
