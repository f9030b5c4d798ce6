//! Chooses a node for each pending container. Owns the order of queues and applications, their limits, placement,
//! reservation and preemption.
//! Never touches I/O or a clock, and never changes the state: equal inputs must give equal plans.

mod admission;
mod backfill;
mod books;
mod claims;
mod constraints;
mod explain;
mod fitting;
mod gangs;
mod leeway;
mod nodes;
mod order;
mod placement;
mod planner;
mod preemption;
mod routing;
mod stalls;
mod turns;
mod users;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_model::{ApplicationId, ContainerId, NodeId, Partition, QueueReport, Resources, UnixMs};
use hawser_state::command::{Grow, Place, Preempt, PruneQueues, Warn};
use hawser_state::{Application, Cluster, Command};

pub use admission::admissions;
use books::Books;
use claims::{Claims, Wish};
use nodes::Nodes;
use planner::Planner;
pub use routing::Submitter;
use wait::Wait;

/// What the leader knows and the log does not.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub now: UnixMs,
    /// Nodes that have missed heartbeats. They get nothing.
    pub silent: &'a BTreeSet<NodeId>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub growths: Vec<Grow>,
    pub places: Vec<Place>,
    /// Admissions, preemption and housekeeping.
    pub others: Vec<Command>,
    /// When time alone may allow more. Any change to the state may do so sooner.
    pub again_in: Option<Duration>,
}

impl Plan {
    pub fn into_commands(self) -> impl Iterator<Item = Command> {
        self.growths.into_iter().map(Command::from).chain(self.places.into_iter().map(Command::from)).chain(self.others)
    }

    fn again_in(&mut self, delay: Duration) {
        self.again_in = Some(self.again_in.map_or(delay, |sooner| sooner.min(delay)));
    }
}

/// One plan is one log entry, applied without a break: this many grants take a few milliseconds.
pub const GRANTS_PER_PLAN: usize = 5000;
/// How often created queues that hold nothing are removed.
const TIDY_EVERY: Duration = Duration::from_secs(300);

/// What one leader remembers from plan to plan. It starts empty, and nothing is lost with it.
#[derive(Default)]
pub struct Scheduler {
    partitions: BTreeMap<Option<Partition>, Memory>,
    preempted_at: Option<UnixMs>,
    tidied_at: Option<UnixMs>,
}

#[derive(Default)]
struct Memory {
    claims: Claims,
    stalls: stalls::Stalls,
    clocks: preemption::Clocks,
}

impl Scheduler {
    pub fn plan(&mut self, cluster: &Cluster, conditions: Conditions<'_>) -> Plan {
        let (index, mut plan) = (cluster.index(), Plan::default());
        let is_wanted = |partition: &Option<Partition>| !index.demand.partition(partition).wants.is_empty();
        self.partitions.retain(|partition, _| is_wanted(partition) && index.supplies.contains_key(partition));
        plan.others.extend(admissions(cluster).into_iter().map(Command::from));
        self.preempt(cluster, conditions, &mut plan);
        backfill::hold_to_limits(cluster, conditions, &mut plan);
        gangs::give_up(cluster, conditions, &mut plan);

        let grants = (GRANTS_PER_PLAN / self.partitions.len().max(1)).max(100);
        for (partition, supply) in index.supplies.iter().filter(|(it, _)| is_wanted(it) || !index.growing.is_empty()) {
            let Memory { claims, stalls, .. } = self.partitions.entry(partition.clone()).or_default();
            claims.review(cluster, conditions);
            let (nodes, wants) = (Nodes::new(index, partition), index.demand.partition(partition).wants.keys());
            let mut small_enough = wants.take_while(|want| want.size.memory_mb <= nodes.most_free_memory());
            if index.growing.is_empty() && !small_enough.any(|want| nodes.may_hold(&want.size, want.is_hadoop)) {
                continue;
            }
            let mut planner = Planner::new(cluster, partition, conditions, claims, grants, &mut plan);
            stalls.review(&mut planner.books, supply.stamp);
            planner.meet_claims();
            // These come early, as each can use only the one node.
            index.growing.iter().for_each(|&container| planner.grow(container));
            turns::serve(&mut planner, stalls);
            planner.backfill(stalls);
        }
        self.tidy(cluster, conditions.now, &mut plan);
        plan
    }

    fn preempt(&mut self, cluster: &Cluster, conditions: Conditions<'_>, plan: &mut Plan) {
        let (index, scheduling, now) = (cluster.index(), &cluster.queues().scheduling, conditions.now);
        let mut victims = BTreeSet::new();
        let wanted = || index.supplies.keys().filter(|it| !index.demand.partition(it).wants.is_empty());
        if scheduling.preempts && wanted().next().is_some() {
            let since = self.preempted_at.map_or(Duration::MAX, |last| now.since(last));
            if since < scheduling.preemption_interval {
                return plan.again_in(scheduling.preemption_interval - since);
            }
            self.preempted_at = Some(now);
            plan.again_in(scheduling.preemption_interval);
            for partition in wanted() {
                let Memory { claims, clocks, .. } = self.partitions.entry(partition.clone()).or_default();
                let (its_victims, forced) = preemption::round(cluster, partition, conditions, Some(clocks));
                victims.extend(its_victims);
                claims.force(forced);
            }
        } else {
            self.partitions.values_mut().for_each(|memory| memory.claims.force(Vec::new()));
        }
        let warned_at = |id: &ContainerId| cluster.container(*id).and_then(|it| it.warned_at);
        let is_due = |id: &&ContainerId| warned_at(id).is_some_and(|at| now.since(at) >= scheduling.preemption_warning);
        let runs_on = |id: &&ContainerId| cluster.container(**id).is_some_and(|it| !preemption::is_stopping(it));
        let doomed = Vec::from_iter(victims.difference(&index.warned).copied());
        let reprieved = Vec::from_iter(index.warned.difference(&victims).filter(runs_on).copied());
        let containers = Vec::from_iter(victims.iter().filter(is_due).copied());
        plan.others.extend((!doomed.is_empty() || !reprieved.is_empty()).then(|| Warn { doomed, reprieved }.into()));
        plan.others.extend((!containers.is_empty()).then(|| Preempt { containers }.into()));
    }

    fn tidy(&mut self, cluster: &Cluster, now: UnixMs, plan: &mut Plan) {
        if now.since(*self.tidied_at.get_or_insert(now)) >= TIDY_EVERY {
            self.tidied_at = Some(now);
            self.partitions.iter_mut().for_each(|(it, memory)| memory.claims.forget_those_who_left(cluster, it));
            plan.others.extend(cluster.has_idle_created_queues().then(|| PruneQueues {}.into()));
        }
    }

    /// By [`hawser_model::QueueId`].
    pub fn queue_reports(&self, cluster: &Cluster, partition: &Option<Partition>) -> Vec<QueueReport> {
        let mut reports = cluster.queue_reports(partition);
        for (wish, _) in self.claims(cluster, partition) {
            for id in cluster.queues().chain(cluster.queue_of(wish.application)) {
                let report = &mut reports[id.index()];
                (report.reserved, report.reserved_containers) =
                    (report.reserved.plus(&wish.shape.size), report.reserved_containers + 1);
            }
        }
        reports
    }

    /// The applications whose gangs have room reserved until a known time, with that time.
    pub fn reserved_gangs(&self) -> impl Iterator<Item = (ApplicationId, UnixMs)> {
        let claims = self.partitions.values().flat_map(|memory| memory.claims.all.chunk_by(claims::Claim::goes_with));
        claims.filter_map(|claims| Some((claims[0].gang()?.0.application, claims[0].due?)))
    }

    fn claims<'a>(
        &self,
        cluster: &'a Cluster,
        partition: &Option<Partition>,
    ) -> impl Iterator<Item = (Wish<'a>, &claims::Claim)> {
        let claims = self.partitions.get(partition).into_iter().flat_map(|memory| &memory.claims.all);
        claims.filter_map(move |claim| Some((claim.wish(cluster)?, claim)))
    }
}

/// The containers that preemption would take from the state as it is, once every timeout had passed.
pub fn would_preempt(cluster: &Cluster, conditions: Conditions<'_>) -> Vec<ContainerId> {
    let partitions = cluster.index().supplies.keys().filter(|_| cluster.queues().scheduling.preempts);
    partitions.flat_map(|partition| preemption::round(cluster, partition, conditions, None).0).collect()
}

/// How much more the application could be given now. MapReduce goes by this to keep its reducers from starving its maps.
pub fn headroom(cluster: &Cluster, application: &Application) -> Resources {
    let (submission, leaf) = (&application.submission, cluster.queue_of(application));
    let of_master = || submission.master.as_ref().filter(|_| !submission.is_hadoop)?.shape.partition.clone();
    let mut books = Books::new(cluster, &submission.default_partition.clone().or_else(of_master));
    let of_user = books.user_headroom(leaf, &application.user);
    of_user.into_iter().fold(books.headroom(leaf), |least, room| least.narrowed(&room))
}
