//! How nodes join, report and are lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_model::limits::NODES;
use hawser_model::{Exit, ExitCode, Incarnation, NodeId, NodeSpec, NodeState, require};

use super::Step;
use crate::command::{Agent, Cleared, Describe, Ended, Join, Lose, Reconcile, Report};
use crate::{Cluster, Effect, Event, Leftover, Node, Refusal, StopReason};

impl Cluster {
    /// The node, if `agent` is its current incarnation and it is not lost.
    pub fn agent(&self, agent: Agent) -> Result<&Node, Refusal> {
        let node = self.node(agent.node);
        node.filter(|node| node.incarnation == agent.incarnation && node.state == NodeState::Running)
            .ok_or(Refusal::StaleNode)
    }

    /// Whether the node has more in use than `spec` would hold.
    pub(super) fn overflows(&self, node: NodeId, spec: &NodeSpec) -> bool {
        !self.index.loads[node.index()].used.fits_in(&self.queues().scheduling.usable(&spec.capacity))
    }
}

/// The two kinds are let in by different credentials, so neither may come by the other's keys.
fn check_same_kind(known: &NodeSpec, new: &NodeSpec) -> Result<(), Refusal> {
    require!(known.stock.is_some() == new.stock.is_some(), "the name {} belongs to another kind of node", known.name);
    Ok(())
}

impl Step<'_> {
    pub(super) fn join(&mut self, Join { spec, store, replaces }: Join) -> Result<Agent, Refusal> {
        spec.validate()?;
        let known = self.cluster.node_named(&spec.name);
        known.map_or(Ok(()), |(_, node)| check_same_kind(&node.spec, &spec))?;
        if let Some((id, node)) = known.filter(|(_, node)| (node.store, node.state) == (store, NodeState::Running)) {
            return Ok(Agent { node: id, incarnation: node.incarnation });
        }
        let known = known.map(|(id, node)| (id, node.incarnation, node.state));
        if known.map_or(Incarnation(0), |(_, incarnation, _)| incarnation) != replaces {
            return Err(Refusal::StaleNode);
        }
        let incarnation = Incarnation(replaces.0 + 1);
        let node = Node { spec, store, incarnation, state: NodeState::Running, shrunk: false };
        let Some((id, _, state)) = known else {
            require!(self.cluster.facts.nodes.len() < NODES, "a cluster holds at most {NODES} nodes");
            let id = self.cluster.index.add_node(&node);
            self.cluster.facts.nodes.push_back(Arc::new(node));
            return Ok(Agent { node: id, incarnation });
        };
        if state == NodeState::Running {
            self.give_up(id, "joined afresh, without its containers");
        }
        self.replace_node(id, node);
        self.announce(id, NodeState::Running);
        Ok(Agent { node: id, incarnation })
    }

    pub(super) fn describe(&mut self, Describe { agent, spec }: Describe) -> Result<(), Refusal> {
        spec.validate()?;
        let node = self.cluster.agent(agent)?;
        require!(node.spec.name == spec.name, "a node cannot change its name");
        check_same_kind(&node.spec, &spec)?;
        let shrunk = self.cluster.overflows(agent.node, &spec);
        // Masters were given the old address, and could never start those that they have not yet.
        let tasks = self.cluster.containers_on(agent.node).filter(|it| !it.grant.id.is_master());
        let stranded: Vec<_> = tasks.filter(|_| node.spec.address != spec.address).map(|it| it.grant.id).collect();
        self.replace_node(agent.node, Node { spec, shrunk, ..node.clone() });
        stranded.into_iter().for_each(|id| self.stop(id, StopReason::NeverLaunched));
        Ok(())
    }

    pub(super) fn report(&mut self, Report { agent, started, ended }: Report) -> Result<(), Refusal> {
        let shrunk = self.cluster.agent(agent)?.shrunk;
        started.into_iter().for_each(|id| self.mark_started(agent.node, id));
        ended.into_iter().for_each(|Ended { id, exit }| self.complete(agent.node, id, exit));
        if shrunk {
            let spec = self.cluster.agent(agent)?.spec.clone();
            self.describe(Describe { agent, spec })?;
        }
        Ok(())
    }

    pub(super) fn reconcile(&mut self, Reconcile { agent, held }: Reconcile) -> Result<(), Refusal> {
        self.cluster.agent(agent)?;
        let held = BTreeSet::from_iter(held);
        let started = self.cluster.containers_on(agent.node).filter(|container| container.phase.has_started());
        let missing: Vec<_> = started.map(|container| container.grant.id).filter(|id| !held.contains(id)).collect();
        let exit = Exit::new(ExitCode::ABORTED, "its node no longer has it");
        missing.into_iter().for_each(|id| self.complete(agent.node, id, exit.clone()));
        held.into_iter().for_each(|id| self.mark_started(agent.node, id));
        Ok(())
    }

    pub(super) fn cleared(&mut self, Cleared { agent, applications }: Cleared) -> Result<(), Refusal> {
        self.cluster.agent(agent)?;
        for application in applications {
            self.cluster.facts.leftovers.remove(&Leftover { node: agent.node, application });
        }
        Ok(())
    }

    pub(super) fn lose(&mut self, Lose { agent }: Lose) -> Result<(), Refusal> {
        self.cluster.agent(agent)?;
        self.give_up(agent.node, "was lost");
        Ok(())
    }

    fn give_up(&mut self, id: NodeId, why: &str) {
        let node = Node { state: NodeState::Lost, shrunk: false, ..Node::clone(&self.cluster.facts.nodes[id.index()]) };
        let exit = Exit::new(ExitCode::ABORTED, format!("its node, {}, {why}", node.spec.name));
        self.replace_node(id, node);
        for container in self.cluster.index.loads[id.index()].containers.clone() {
            self.complete(id, container, exit.clone());
        }
        for application in Vec::from_iter(self.cluster.leftovers_on(id)) {
            self.cluster.facts.leftovers.remove(&Leftover { node: id, application });
        }
        self.announce(id, NodeState::Lost);
        self.effects.push(Effect::Dismiss(id));
    }

    fn replace_node(&mut self, id: NodeId, node: Node) {
        let Cluster { facts, index } = &mut *self.cluster;
        let before = facts.nodes.set(id.index(), Arc::new(node));
        index.replace_node(facts, id, &before);
    }

    /// Tells the masters that have used the node: what they left on it may be gone.
    fn announce(&mut self, node: NodeId, state: NodeState) {
        let applications = self.cluster.facts.applications.values();
        let concerned: Vec<_> =
            applications.filter(|it| it.ending.is_none() && it.nodes.contains(&node)).map(|it| it.id).collect();
        for id in concerned {
            self.edit(id).attempt.outbox.events.push_back(Event::NodeChanged(node, state));
        }
    }
}
