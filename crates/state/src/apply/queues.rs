//! How the queues change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hawser_model::{Invalid, NodeId, QueueId, QueueTree};

use super::Step;
use crate::command::SetQueues;
use crate::{Cluster, Refusal};

impl Cluster {
    /// `queues`, with the created queues that are in use created again. Any other that is in use must still be a leaf.
    fn carry_over(&self, mut queues: QueueTree) -> Result<QueueTree, Invalid> {
        let tenants = BTreeMap::from_iter(self.facts.applications.values().map(|it| (self.queue_of(it), it.id)));
        for (former, tenant) in tenants.into_iter().map(|(id, tenant)| (self.queues().spec(id), tenant)) {
            let path = &former.path;
            let missing = queues.to_create(path).ok().filter(|missing| missing.is_empty() || former.is_created);
            let in_use = || {
                format!("{path} must stay a leaf queue while {tenant} is in it; stop the queue, and move or kill that")
            };
            missing.ok_or_else(|| Invalid(in_use()))?.into_iter().try_for_each(|it| queues.add(it).map(drop))?;
        }
        Ok(queues)
    }

    /// The queues that have an application in or beneath them, even one that has ended and is not yet gone.
    fn queues_in_use(&self) -> BTreeSet<QueueId> {
        self.facts.applications.values().flat_map(|it| self.queues().chain(self.queue_of(it))).collect()
    }

    pub fn has_idle_created_queues(&self) -> bool {
        self.queues().iter().any(|(id, queue)| queue.is_created && self.index.census.queue(id).live == 0)
    }
}

impl Step<'_> {
    pub(super) fn set_queues(&mut self, SetQueues { queues, replaces }: SetQueues) -> Result<(), Refusal> {
        let facts = &self.cluster.facts;
        let (declared, current) = (queues.pruned(|_| false)?, facts.queues.pruned(|_| false)?);
        // Also the repeat of a call that has succeeded. What a rollback would bring back stays as it is.
        if declared == current {
            return Ok(());
        }
        if facts.queues_version != replaces {
            return Err(Refusal::QueuesChanged);
        }
        let queues = self.cluster.carry_over(declared).map_err(Refusal::Queue)?;
        let facts = &mut self.cluster.facts;
        (facts.former_queues, facts.queues_version) = (Some(Arc::new(current)), replaces.wrapping_add(1));
        self.replace_queues(queues);
        for id in (0..self.cluster.facts.nodes.len() as u32).map(NodeId) {
            let node = &self.cluster.facts.nodes[id.index()];
            let shrunk = self.cluster.overflows(id, &node.spec);
            if shrunk != node.shrunk {
                Arc::make_mut(&mut self.cluster.facts.nodes[id.index()]).shrunk = shrunk;
            }
        }
        Ok(())
    }

    pub(super) fn prune_queues(&mut self) -> Result<(), Refusal> {
        let in_use = self.cluster.queues_in_use();
        let queues = self.cluster.queues().pruned(|id| in_use.contains(&id))?;
        self.replace_queues(queues);
        Ok(())
    }

    /// `queues` are the present ones, perhaps with some added.
    pub(super) fn extend_queues(&mut self, queues: Arc<QueueTree>) {
        if !Arc::ptr_eq(&queues, &self.cluster.facts.queues) {
            self.cluster.facts.queues = queues;
            self.cluster.index.forget_shares();
        }
    }

    fn replace_queues(&mut self, queues: QueueTree) {
        let Cluster { facts, index } = &mut *self.cluster;
        // The tally of a queue that is gone passes to its nearest parent.
        for (path, endings) in std::mem::take(&mut facts.endings) {
            let heir = std::iter::successors(Some(path), |it| it.parent()).find(|it| queues.id(it).is_some());
            heir.into_iter().for_each(|heir| facts.endings.entry(heir).or_default().add(endings));
        }
        facts.queues = Arc::new(queues);
        index.replace_queues(facts);
    }
}
