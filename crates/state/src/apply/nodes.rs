//! How nodes join, report and are lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hawser_model::limits::NODES;
use hawser_model::{ContainerId, Drain, Exit, ExitCode, Incarnation, NodeId, NodeSpec, NodeState, require};

use super::Step;
use crate::command::{Agent, Cleared, Describe, Ended, Join, Lose, Reconcile, Report};
use crate::{Cluster, Effect, Event, Leftover, Node, Refusal, StopReason};

impl Cluster {
    /// The node, if `agent` is its current incarnation and it is not lost.
    pub fn agent(&self, agent: Agent) -> Result<&Node, Refusal> {
        let node = self.node(agent.node);
        node.filter(|node| node.incarnation == agent.incarnation && !node.is_lost).ok_or(Refusal::StaleNode)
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
        if let Some((id, node)) = known.filter(|(_, node)| node.store == store && !node.is_lost) {
            return Ok(Agent { node: id, incarnation: node.incarnation });
        }
        if known.map_or(Incarnation(0), |(_, node)| node.incarnation) != replaces {
            return Err(Refusal::StaleNode);
        }
        let incarnation = Incarnation(replaces.0 + 1);
        let mut node = Node::new(spec, store, incarnation);
        if let Some((_, before)) = known {
            (node.overrides, node.drain) = (before.overrides.clone(), before.drain.clone());
        }
        node.drain = self.drain_by_lists(&node, Duration::ZERO).map(|drain| Drain { is_over: true, ..drain });
        let Some((id, is_lost)) = known.map(|(id, node)| (id, node.is_lost)) else {
            require!(self.cluster.facts.nodes.len() < NODES, "a cluster holds at most {NODES} nodes");
            let node = node.settled();
            let id = self.cluster.index.add_node(&node);
            self.cluster.facts.nodes.push_back(Arc::new(node));
            return Ok(Agent { node: id, incarnation });
        };
        if !is_lost {
            self.give_up(id, "joined afresh, without its containers");
        }
        self.change_node(id, |before| *before = node);
        Ok(Agent { node: id, incarnation })
    }

    pub(super) fn describe(&mut self, Describe { agent, spec }: Describe) -> Result<(), Refusal> {
        spec.validate()?;
        let node = self.cluster.agent(agent)?;
        require!(node.spec.name == spec.name, "a node cannot change its name");
        check_same_kind(&node.spec, &spec)?;
        // Masters were given the old address, and could never start those that they have not yet.
        let tasks = self.cluster.containers_on(agent.node).filter(|it| !it.grant.id.is_master());
        let stranded: Vec<_> = tasks.filter(|_| node.spec.address != spec.address).map(|it| it.grant.id).collect();
        let mut node = Node { own: spec, ..node.clone() };
        node.drain = self.drain_by_lists(&node, Drain::UNLIMITED);
        self.change_node(agent.node, |before| *before = node);
        stranded.into_iter().for_each(|id| self.stop(id, StopReason::NeverLaunched));
        Ok(())
    }

    pub(super) fn report(&mut self, Report { agent, started, ended }: Report) -> Result<(), Refusal> {
        let &Node { shrunk, is_unreconciled, .. } = self.cluster.agent(agent)?;
        started.into_iter().for_each(|id| self.mark_started(agent.node, id));
        for Ended { id, exit } in ended {
            // It has most likely given up because its token is void.
            if is_unreconciled && self.is_current_master(id) {
                match exit.code {
                    ExitCode::SUCCESS | ExitCode::KILLED_BY_SERVER => self.end_unknown(id.application()),
                    _ => self.restart_master(id.application()),
                }
            }
            self.complete(agent.node, id, exit);
        }
        if shrunk {
            self.change_node(agent.node, |_| {});
        }
        Ok(())
    }

    pub(super) fn reconcile(&mut self, Reconcile { agent, held }: Reconcile) -> Result<(), Refusal> {
        let (is_unreconciled, held) = (self.cluster.agent(agent)?.is_unreconciled, BTreeSet::from_iter(held));
        let started = self.cluster.containers_on(agent.node).filter(|container| container.phase.has_started());
        let missing: Vec<_> = started.map(|container| container.grant.id).filter(|id| !held.contains(id)).collect();
        self.complete_unseen(agent.node, missing, "its node no longer has it");
        for &id in &held {
            self.mark_started(agent.node, id);
            if is_unreconciled && self.is_current_master(id) {
                self.restart_master(id.application());
            }
        }
        if is_unreconciled && held.is_subset(&self.cluster.index.loads[agent.node.index()].containers) {
            self.change_node(agent.node, |node| node.is_unreconciled = false);
        }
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
        let exit = format!("its node, {}, {why}", self.cluster.facts.nodes[id.index()].spec.name);
        let held = self.cluster.index.loads[id.index()].containers.clone();
        self.complete_unseen(id, held, &exit);
        for application in Vec::from_iter(self.cluster.leftovers_on(id)) {
            self.cluster.facts.leftovers.remove(&Leftover { node: id, application });
        }
        self.change_node(id, |node| (node.is_lost, node.is_unreconciled) = (true, false));
        self.effects.push(Effect::Dismiss(id));
    }

    /// Ends containers whose node cannot say how they did.
    fn complete_unseen(&mut self, node: NodeId, containers: impl IntoIterator<Item = ContainerId>, cause: &str) {
        let exit = Exit::new(ExitCode::ABORTED, cause);
        for id in containers {
            if self.cluster.facts.nodes[node.index()].is_unreconciled && self.is_current_master(id) {
                self.end_unknown(id.application());
            }
            self.complete(node, id, exit.clone());
        }
    }

    fn is_current_master(&self, id: ContainerId) -> bool {
        self.cluster.live(id.application()).is_ok_and(|application| application.attempt.master == Some(id))
    }

    /// The only way to change a node, so that what follows from it is kept up.
    pub(super) fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let mut node = Node::clone(&self.cluster.facts.nodes[id.index()]);
        change(&mut node);
        let node = node.settled();
        let (state, shrunk) = (node.state, self.cluster.overflows(id, &node.spec));
        let Cluster { facts, index } = &mut *self.cluster;
        let before = facts.nodes.set(id.index(), Arc::new(Node { shrunk, ..node }));
        index.replace_node(facts, id, &before);
        // Masters would take a new node for one whose files are gone.
        if state != before.state && state != NodeState::New {
            self.announce(id, state);
        }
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
