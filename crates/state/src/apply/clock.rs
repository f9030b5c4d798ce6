//! Keeps what is being timed right when the leader's wall clock jumps.

use hawser_model::{NodeId, UnixMs};

use super::Step;
use crate::Refusal;
use crate::command::MoveClock;

impl Step<'_> {
    pub(super) fn move_clock(&mut self, MoveClock { from }: MoveClock) -> Result<(), Refusal> {
        let by = i128::from(self.now.0) - i128::from(from.0);
        // The latest time stands for never.
        let moved = |at: UnixMs| match at.0 {
            u64::MAX => at,
            _ => UnixMs((i128::from(at.0) + by).clamp(0, (u64::MAX - 1).into()) as u64),
        };
        let mut time_limits = std::collections::BTreeSet::new();
        for id in Vec::from_iter(self.cluster.facts.applications.keys().copied()) {
            let application = self.edit(id);
            application.deadline = application.deadline.map(moved);
            application.meter.since = moved(application.meter.since);
            application.attempt.asks.move_times(moved);
            // The rest may be millions, and nothing goes by their times.
            let timed =
                application.containers.values().filter(|it| it.grant.key.terms.is_some() || it.warned_at.is_some());
            for id in Vec::from_iter(timed.map(|it| it.grant.id)) {
                let container = &mut application.containers[&id];
                (container.grant.at, container.warned_at) = (moved(container.grant.at), container.warned_at.map(moved));
                time_limits.extend(container.grant.ends_by().map(|at| (at, id)));
            }
        }
        self.cluster.index.time_limits = time_limits;
        for id in (0..self.cluster.facts.nodes.len() as u32).map(NodeId) {
            if self.cluster.facts.nodes[id.index()].drain.is_some() {
                self.change_node(id, |node| node.drain.iter_mut().for_each(|it| it.deadline = moved(it.deadline)));
            }
        }
        Ok(())
    }
}
