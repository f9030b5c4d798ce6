//! Stock NodeManagers. They call in every second with all that they hold, and keep no stream open, so each call is
//! answered from the state. Their masters are started by the edge, which calls them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use hawser_model::{
    ApplicationId, ContainerId, Exit, ExitCode, Incarnation, LaunchSpec, NodeName, NodeSpec, NodeState, Principal,
    Signal,
};
use hawser_state::command::{Agent, Cleared, Describe, Ended, Join, Lose, Reconcile, Report};
use hawser_state::{Order, Phase, Reply};
use tokio::time::Instant;

use super::access::check_is_node;
use super::nodes::shorten;
use super::{Result, Service, sealing};
use crate::leader::{Leader, Link};

/// What a NodeManager says of itself.
pub struct Holdings {
    pub running: Vec<ContainerId>,
    pub ended: Vec<Ended>,
    pub problem: Option<String>,
}

#[derive(Default)]
pub struct Instructions {
    pub stops: Vec<ContainerId>,
    /// Their ends are committed.
    pub forgets: Vec<ContainerId>,
    pub clears: Vec<ApplicationId>,
    pub signals: Vec<(ContainerId, Signal)>,
    pub next_beat_in: Duration,
    /// The masters to start there, for as long as this server leads. It is given once.
    pub launches: Option<BoxStream<'static, ContainerId>>,
}

impl Service {
    fn manager(&self, name: &NodeName) -> Option<Agent> {
        let cluster = self.cluster();
        let (id, node) = cluster.node_named(name)?;
        (node.spec.stock.is_some() && !node.is_lost).then_some(Agent { node: id, incarnation: node.incarnation })
    }

    /// Why a NodeManager is to shut down, as YARN's do once they are drained.
    pub async fn manager_is_retired(&self, name: &NodeName) -> Result<Option<String>> {
        let cause = || {
            let cluster = self.cluster();
            let (_, node) = cluster.node_named(name).filter(|(_, node)| node.state == NodeState::Decommissioned)?;
            Some(format!("this node has been drained: {}", node.drain.as_ref()?.reason))
        };
        if cause().is_some() {
            self.confirmed_leader().await?;
        }
        Ok(cause())
    }

    /// One that the cluster already has keeps its containers. `applications` are those of which it has files.
    pub async fn register_manager(
        self: &Arc<Self>,
        caller: &Principal,
        spec: NodeSpec,
        holdings: Holdings,
        applications: Vec<ApplicationId>,
    ) -> Result<Instructions> {
        check_is_node(caller)?;
        spec.validate()?;
        let leader = self.leader().await?;
        let replaces = self.cluster().node_named(&spec.name).map_or(Incarnation(0), |(_, node)| node.incarnation);
        let Reply::Joined(agent) = leader.proposals.commit(Join { spec: spec.clone(), store: 0, replaces }).await??
        else {
            unreachable!("joining gives an incarnation")
        };
        tracing::info!(node = %spec.name, incarnation = agent.incarnation.0, "a NodeManager has registered");
        if self.cluster().node(agent.node).is_some_and(|node| node.own != spec) {
            leader.proposals.commit(Describe { agent, spec }).await??;
        }
        self.take_holdings(&leader, agent, &holdings).await?;
        if self.cluster().containers_on(agent.node).next().is_some() {
            leader.proposals.commit(Reconcile { agent, held: holdings.running }).await??;
        }
        let (_, launches) = self.link_to(&leader, agent);
        let cluster = self.cluster();
        for over in applications.into_iter().filter(|&id| cluster.application(id).is_none()) {
            leader.links.order(agent.node, Order::Clear(over));
        }
        Ok(Instructions { launches, ..Instructions::default() })
    }

    /// `None` if it must register again. `number` is that of the last reply that it got, and this one has the next.
    pub async fn manager_beat(
        self: &Arc<Self>,
        caller: &Principal,
        name: &NodeName,
        number: u32,
        holdings: Holdings,
    ) -> Result<Option<Instructions>> {
        check_is_node(caller)?;
        let leader = self.leader().await?;
        let mut named = holdings.running.iter().chain(holdings.ended.iter().map(|it| &it.id));
        if self.manager(name).is_none() || named.any(|&id| self.cluster().container(id).is_none()) {
            self.replica.confirm(leader.term).await?;
        }
        let Some(agent) = self.manager(name) else { return Ok(None) };
        let stops = self.take_holdings(&leader, agent, &holdings).await?;
        let (link, launches) = self.link_to(&leader, agent);
        let cleared = link.clears_answered_by(number);
        if !cleared.is_empty() {
            leader.proposals.commit(Cleared { agent, applications: cleared }).await??;
        }

        let mut instructions = Instructions {
            stops,
            forgets: holdings.ended.iter().map(|it| it.id).collect(),
            clears: self.cluster().leftovers_on(agent.node).collect(),
            next_beat_in: leader.liveness.lock().heartbeat_interval(),
            launches,
            ..Instructions::default()
        };
        for order in link.take_orders_if(|order| !matches!(order, Order::Launch(_))).unwrap_or_default() {
            match order {
                Order::Signal(id, signal) => instructions.signals.push((id, signal)),
                Order::Clear(id) => instructions.clears.push(id),
                Order::Launch(_) | Order::Stop(..) | Order::Withdraw(..) | Order::Resize(_) => {}
            }
        }
        instructions.clears.sort();
        instructions.clears.dedup();
        link.clears_sent_after(number, instructions.clears.clone());
        Ok(Some(instructions))
    }

    /// It is shutting down, and has stopped its containers.
    pub async fn manager_leaves(&self, caller: &Principal, name: &NodeName) -> Result<()> {
        check_is_node(caller)?;
        self.confirmed_leader().await?;
        match self.manager(name) {
            Some(agent) => self.commit(Lose { agent }).await.map(drop),
            None => Ok(()),
        }
    }

    /// Commits what is new. Gives the containers that it must stop.
    async fn take_holdings(&self, leader: &Leader, agent: Agent, holdings: &Holdings) -> Result<Vec<ContainerId>> {
        let phase = |id| self.cluster().container(id).filter(|it| it.grant.node == agent.node).map(|it| it.phase);
        let started = Vec::from_iter(holdings.running.iter().copied().filter(|&id| phase(id) == Some(Phase::Granted)));
        let ended = Vec::from_iter(holdings.ended.iter().filter(|it| phase(it.id).is_some()).cloned().map(shorten));
        if !started.is_empty() || !ended.is_empty() {
            leader.proposals.commit(Report { agent, started, ended }).await??;
        }
        let node = self.cluster().agent(agent)?.clone();
        if node.own.problem != holdings.problem {
            leader
                .proposals
                .commit(Describe { agent, spec: NodeSpec { problem: holdings.problem.clone(), ..node.own } })
                .await??;
        }
        if node.is_unreconciled {
            leader.proposals.commit(Reconcile { agent, held: holdings.running.clone() }).await??;
        }
        let stops = Vec::from_iter(holdings.running.iter().copied().filter(|&id| phase(id) != Some(Phase::Running)));
        // What it runs and we do not count would overcommit it, so it gets nothing until that has gone.
        let is_usable = stops.iter().all(|&id| phase(id).is_some());
        let mut liveness = leader.liveness.lock();
        let was_silent = liveness.heard_node(agent.node, Instant::now());
        if !is_usable {
            liveness.node_hung_up(agent.node);
        } else if was_silent {
            leader.wake.notify_one();
        }
        Ok(stops)
    }

    /// The node's link, and if it had none, the launches that will come by it.
    fn link_to(&self, leader: &Arc<Leader>, agent: Agent) -> (Arc<Link>, Option<BoxStream<'static, ContainerId>>) {
        if let Some(link) = leader.links.get(agent.node) {
            return (link, None);
        }
        let link = leader.links.open(agent.node);
        self.cluster().orders_for(agent.node).for_each(|order| _ = leader.links.order(agent.node, order));
        let (leader, its_link) = (leader.clone(), link.clone());
        let launches = async_stream::stream! {
            while leader.during(its_link.wake.notified()).await.is_ok()
                && let Some(orders) = its_link.take_orders_if(|order| matches!(order, Order::Launch(_)))
            {
                for order in orders {
                    if let Order::Launch(id) = order {
                        yield id;
                    }
                }
            }
        };
        (link, Some(Box::pin(launches)))
    }

    /// What to run in a master's container, while this server leads and that has not been started.
    pub fn master_launch(&self, id: ContainerId) -> Option<LaunchSpec> {
        self.machine.leader.borrow().as_ref()?;
        sealing::master_launch(self, &self.cluster(), id)
    }

    /// The edge has started a master on a NodeManager, or has been refused.
    pub async fn master_launched(&self, id: ContainerId, outcome: std::result::Result<(), String>) -> Result<()> {
        let agent =
            self.cluster().container(id).map(|it| Agent { node: it.grant.node, incarnation: it.grant.incarnation });
        let Some(agent) = agent else { return Ok(()) };
        let (started, ended) = match outcome {
            Ok(()) => (vec![id], Vec::new()),
            Err(cause) => (Vec::new(), vec![shorten(Ended { id, exit: Exit::new(ExitCode::NOT_STARTED, cause) })]),
        };
        self.commit(Report { agent, started, ended }).await.map(drop)
    }
}
