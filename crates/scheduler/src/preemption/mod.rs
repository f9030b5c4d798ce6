//! Takes room back for those who are owed it.
//!
//! Each round works out afresh which containers must go, so that each starved ask really fits on some node and within
//! its queues' maximums. The masters of new ones are warned, those warned long enough ago are stopped, and any that is no
//! longer needed is reprieved. The room is claimed for the ask, so whoever lost it cannot take it again.

mod gangs;
mod starvation;
mod victims;

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{ApplicationId, ContainerId, Partition, QueueId, Resources, UnixMs};
use hawser_state::{Application, Cluster, Container, Phase};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::books::Books;
use crate::claims::{Claim, Wish};
use crate::constraints::Planned;
use crate::nodes::Nodes;
use crate::{Conditions, GRANTS_PER_PLAN};
pub(crate) use starvation::Clocks;

/// How many containers one round looks at, at most, so that it takes milliseconds.
const STEPS: u32 = 200_000;

/// For one partition. The order of its hash maps reaches nothing.
struct Round<'a> {
    cluster: &'a Cluster,
    partition: &'a Option<Partition>,
    conditions: Conditions<'a>,
    /// Both are as they will be once the victims have gone and the claims are met.
    books: Books<'a>,
    nodes: Nodes<'a>,
    planned: Planned,
    used: FxHashMap<ApplicationId, Resources>,
    /// Whether shares are fair shares, each application's own, and not the guarantees of queues.
    is_fair: bool,
    /// The running applications of each leaf, by rank.
    tenants: BTreeMap<QueueId, Vec<&'a Application>>,
    givers: victims::Givers<'a>,
    victims: BTreeSet<ContainerId>,
    /// Those with room that is yet to come free.
    emptied: FxHashSet<hawser_model::NodeId>,
    steps_left: u32,
}

/// Gives the containers that must go, and the claims on their room. Without `clocks`, every timeout has passed.
pub(crate) fn round(
    cluster: &Cluster,
    partition: &Option<Partition>,
    conditions: Conditions<'_>,
    clocks: Option<&mut Clocks>,
) -> (BTreeSet<ContainerId>, Vec<Claim>) {
    let mut round = Round::new(cluster, partition, conditions);
    let starved = round.starved(clocks);
    for container in cluster.index().warned.iter().filter_map(|&id| cluster.container(id)) {
        if is_stopping(container) && container.grant.key.shape.partition == *partition {
            round.evict_one(container);
            round.victims.remove(&container.grant.id);
            round.emptied.insert(container.grant.node);
        }
    }
    let (mut claims, mut met) = (Vec::new(), 0);
    for (application, hunger) in starved {
        let leaf = cluster.queue_of(application);
        for wish in Wish::all_of(application).filter(|wish| wish.shape.partition == *partition) {
            if wish.gang().is_some() {
                claims.extend(round.make_room_for_gang(wish, leaf, hunger));
                continue;
            }
            for _ in 0..wish.count() {
                let has_time = met < GRANTS_PER_PLAN && round.steps_left > 0;
                let Some(claimant) = has_time.then(|| round.claimant(wish, &wish.shape.size, leaf, hunger)).flatten()
                else {
                    break;
                };
                let Some(node) = round.make_room(claimant) else { break };
                round.settle_in(wish, leaf, node);
                met += 1;
                // Room that is free already needs no claim: the plan gives it out, with an eye to locality.
                claims.extend(round.emptied.contains(&node).then(|| Claim::new(wish, node, true)));
            }
        }
    }
    (round.victims, claims)
}

pub(crate) fn is_stopping(container: &Container) -> bool {
    matches!(container.phase, Phase::Stopping { .. })
}

impl<'a> Round<'a> {
    fn new(cluster: &'a Cluster, partition: &'a Option<Partition>, conditions: Conditions<'a>) -> Self {
        let mut nodes = Nodes::new(cluster.index(), partition);
        nodes.hide(conditions.silent);
        let mut tenants: BTreeMap<_, Vec<&Application>> = BTreeMap::new();
        for application in cluster.facts().applications.values().filter(|it| it.is_admitted && it.ending.is_none()) {
            tenants.entry(cluster.queue_of(application)).or_default().push(application);
        }
        tenants.values_mut().for_each(|all| all.sort_by_key(|it| hawser_state::index::Rank::of(it)));
        Self {
            cluster,
            partition,
            conditions,
            books: Books::new(cluster, partition),
            nodes,
            planned: Planned::default(),
            used: FxHashMap::default(),
            is_fair: cluster.queues().spec(QueueId::ROOT).order().is_by_weight(),
            tenants,
            givers: Default::default(),
            victims: BTreeSet::new(),
            emptied: FxHashSet::default(),
            steps_left: STEPS,
        }
    }

    fn now(&self) -> UnixMs {
        self.conditions.now
    }

    fn used_by(&mut self, application: ApplicationId) -> &mut Resources {
        self.used.entry(application).or_insert_with(|| {
            let mut holdings = self.cluster.index().demand.holdings(application);
            holdings.find(|it| it.0 == self.partition).map(|it| it.1.clone()).unwrap_or_default()
        })
    }

    fn settle_in(&mut self, wish: Wish<'a>, leaf: QueueId, node: hawser_model::NodeId) {
        let size = &wish.shape.size;
        self.nodes.take(node, size);
        self.planned.shift(self.cluster, wish, node, 1);
        self.books.charge(leaf, &wish.application.user, size, wish.ask.is_none());
        let used = self.used_by(wish.application.id);
        *used = used.plus(size);
    }

    fn evict_one(&mut self, container: &'a Container) {
        let (id, size) = (container.grant.id, &container.grant.key.shape.size);
        let Some(application) = self.cluster.application(id.application()) else { return };
        self.nodes.give(container.grant.node, size);
        self.books.refund(self.cluster.queue_of(application), &application.user, size, id.is_master());
        let used = self.used_by(application.id);
        *used = used.less(size);
        self.victims.insert(id);
    }

    /// Undoes [`Round::evict_one`].
    fn spare_one(&mut self, container: &'a Container) {
        let (id, size) = (container.grant.id, &container.grant.key.shape.size);
        let Some(application) = self.cluster.application(id.application()) else { return };
        self.nodes.take(container.grant.node, size);
        self.books.charge(self.cluster.queue_of(application), &application.user, size, id.is_master());
        let used = self.used_by(application.id);
        *used = used.plus(size);
        self.victims.remove(&id);
    }
}
