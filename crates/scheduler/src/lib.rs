//! Chooses a node for each pending container. Owns the order of applications, their limits, and placement.
//! Never touches I/O or a clock, and never changes the state: equal inputs must give equal plans.

mod explain;
mod limits;
mod placement;
mod scratch;

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_model::{NodeId, QueueSpec, UnixMs};
use hawser_state::command::{Grow, Place};
use hawser_state::{Cluster, Command};

pub use explain::{Wait, explain};
use limits::MasterBudget;
use placement::Planner;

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
    /// When time alone may allow more. Any change to the state may do so sooner.
    pub again_in: Option<Duration>,
}

impl Plan {
    pub fn into_commands(self) -> impl Iterator<Item = Command> {
        self.growths.into_iter().map(Command::from).chain(self.places.into_iter().map(Command::from))
    }
}

/// One plan is one log entry, applied without a break: this many grants take a few milliseconds.
pub const GRANTS_PER_PLAN: usize = 5000;

pub fn plan(cluster: &Cluster, conditions: Conditions<'_>) -> Plan {
    let mut planner = None;
    // These come first, as each can use only the one node.
    for &container in &cluster.index().growing {
        planner.get_or_insert_with(|| Planner::new(cluster, conditions)).grow(container);
    }
    for queue in &cluster.facts().queues.leaves {
        if cluster.index().demand.queue(&queue.path).is_some_and(|load| !load.waiting.is_empty()) {
            serve_in_order(planner.get_or_insert_with(|| Planner::new(cluster, conditions)), cluster, queue);
        }
    }
    planner.map(Planner::finish).unwrap_or_default()
}

/// First in, first out, within a priority. An application for which nothing fits does not hold up those behind it.
///
/// The queue keeps a line for each shape that is wanted. Merging the lines whose shapes may still fit visits the
/// applications in order, and none that could get nothing.
fn serve_in_order<'a>(planner: &mut Planner<'a>, cluster: &'a Cluster, queue: &QueueSpec) {
    let Some(load) = cluster.index().demand.queue(&queue.path) else { return };
    let mut budget = MasterBudget::of(cluster, queue);
    let mut lines: Vec<_> = load.waiting.iter().map(|(want, line)| (want, line.iter().peekable())).collect();
    loop {
        lines.retain_mut(|(want, line)| {
            line.peek().is_some()
                && planner.may_place(&want.shape, want.is_hadoop)
                && (!want.for_master || budget.allows(&want.shape.size))
        });
        let Some(next) = lines.iter_mut().filter_map(|(_, line)| line.peek().copied()).min() else { return };
        lines.iter_mut().for_each(|(_, line)| _ = line.next_if_eq(&next));
        let Some(application) = cluster.application(next.application) else { continue };
        match application.waiting_master() {
            Some(master) if planner.place_master(application, &master.shape) => budget.spend(&master.shape.size),
            Some(_) => {}
            None => planner.place_asks(application, queue),
        }
    }
}
