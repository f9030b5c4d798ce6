//! A node's attachment to the leader: reports come in, and orders go out.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hawser_api::token::NodeKey;
use hawser_api::{Convert, digest, pb};
use hawser_model::limits::{EXIT_DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{ClusterId, ContainerId, Incarnation, Invalid, NodeSpec, Principal};
use hawser_state::command::{Agent, Cleared, Describe, Ended, Join, Reconcile, Report};
use hawser_state::{Order, Refusal, Reply};
use tokio::time::Instant;

use super::access::check_is_node;
use super::{Error, Result, Service, sealing};
use crate::leader::{Leader, Link};

/// A node's word is cut to size before it reaches the log.
pub(super) fn shorten(mut ended: Ended) -> Ended {
    if ended.exit.diagnostics.len() > EXIT_DIAGNOSTICS_BYTES {
        ended.exit.diagnostics = keep_end(&ended.exit.diagnostics, EXIT_DIAGNOSTICS_BYTES).into();
    }
    ended
}

struct Hello {
    spec: NodeSpec,
    store: u64,
    incarnation: Incarnation,
}

impl Service {
    /// The orders for the node that sends `reports`, until either side or the leadership ends.
    pub async fn attach(
        self: Arc<Self>,
        caller: &Principal,
        mut reports: BoxStream<'static, pb::Report>,
    ) -> Result<BoxStream<'static, Result<pb::Orders>>> {
        check_is_node(caller)?;
        let leader = self.leader().await?;
        let mut first = leader.during(reports.next()).await?.unwrap_or_default();
        let said = first.hello.take().ok_or_else(|| Invalid("a node must say hello first".into()))?;
        let hello = Hello {
            spec: Convert::from_wire(said.spec)?,
            store: said.store,
            incarnation: Incarnation(said.incarnation),
        };
        hello.spec.validate()?;
        if hello.spec.stock.is_some() {
            return Err(Invalid("a stock NodeManager joins by Hadoop's protocol".into()).into());
        }
        let identity = self.machine.cluster().facts().identity.clone();
        if let Some(other) = Option::<ClusterId>::from_wire(said.cluster)?.filter(|&its| its != identity.cluster) {
            return Err(Error::Forbidden(format!(
                "this node's data folder belongs to cluster {other}, not {}",
                identity.cluster
            )));
        }
        let fence = pb::Orders { epoch: identity.epoch, term: leader.term.0, ..Default::default() };
        let admitted = self.admit(&leader, &hello).await?;

        Ok(Box::pin(async_stream::try_stream! {
            let Some(agent) = admitted else {
                tracing::warn!(node = %hello.spec.name, "a node is back after its incarnation ended, and must clear its containers");
                yield pb::Orders { reset: true, ..fence };
                return;
            };
            let mut session = Session::open(self, leader.clone(), agent, fence);
            let (mut orders, expected) = session.greeting(&first)?;
            orders.welcome = Some(pb::orders::Welcome {
                cluster: identity.cluster.to_wire(),
                incarnation: agent.incarnation.0,
                key: NodeKey::derive(&identity.key, &hello.spec.name).0.to_vec(),
                heartbeat_ms: leader.liveness.lock().heartbeat_interval().as_millis() as u32,
            });
            orders.send_inventory = expected != said.digest || session.is_unreconciled();
            let has_changed = session.service.machine.cluster().node(agent.node).is_some_and(|node| node.own != hello.spec);
            if has_changed {
                leader.proposals.commit(Describe { agent, spec: hello.spec }).await??;
            }
            // Only now, as it may hold a later description, and makes the node eligible for grants.
            session.take(first).await?;
            yield orders;
            while let Some(orders) = leader.during(session.next_orders(&mut reports)).await?? {
                yield orders;
            }
        }))
    }

    /// Gives the node's incarnation, or `None` if the one that it has is over.
    async fn admit(&self, leader: &Leader, hello: &Hello) -> Result<Option<Agent>> {
        let known = || self.machine.cluster().node_named(&hello.spec.name).map(|(id, node)| (id, node.clone()));
        let mut node = known();
        let is_current = |node: &hawser_state::Node| {
            // A node takes a new store id whenever it leaves, so a 0 from the same store is a hello that was sent again.
            node.store == hello.store
                && !node.is_lost
                && [Incarnation(0), node.incarnation].contains(&hello.incarnation)
        };
        if hello.incarnation != Incarnation(0) && !node.as_ref().is_some_and(|(_, node)| is_current(node)) {
            self.replica.confirm(leader.term).await?;
            node = known().filter(|(_, node)| is_current(node));
            if node.is_none() {
                return Ok(None);
            }
        }
        match node {
            // The usual case, after a failover: nothing is written.
            Some((id, node)) if is_current(&node) => Ok(Some(Agent { node: id, incarnation: node.incarnation })),
            // Letting a namesake in would give up the containers of a node that is well.
            Some((id, node))
                if node.store != hello.store
                    && !node.is_lost
                    && leader.liveness.lock().may_be_alive(id, Instant::now()) =>
            {
                let taken = format!("the name {} is in use by the node at {}", node.spec.name, node.spec.address);
                let is_elsewhere = leader.links.get(id).is_some() && node.spec.address != hello.spec.address;
                Err(if is_elsewhere { Error::Forbidden(taken) } else { Error::NotYet(taken) })
            }
            _ => {
                let replaces = node.map_or(Incarnation(0), |(_, node)| node.incarnation);
                match leader.proposals.commit(Join { spec: hello.spec.clone(), store: hello.store, replaces }).await?? {
                    Reply::Joined(agent) => {
                        tracing::info!(node = %hello.spec.name, incarnation = agent.incarnation.0, "a node has joined");
                        Ok(Some(agent))
                    }
                    Reply::Done | Reply::Application(_) => unreachable!("joining gives an incarnation"),
                }
            }
        }
    }
}

struct Session {
    service: Arc<Service>,
    leader: Arc<Leader>,
    agent: Agent,
    link: Arc<Link>,
    received: u64,
    /// The epoch and the term, and the acknowledgement and floor that were last sent.
    sent: pb::Orders,
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.leader.links.remove(self.agent.node, &self.link) {
            self.leader.liveness.lock().node_hung_up(self.agent.node);
        }
    }
}

impl Session {
    fn open(service: Arc<Service>, leader: Arc<Leader>, agent: Agent, fence: pb::Orders) -> Self {
        Self { link: leader.links.open(agent.node), service, leader, agent, received: 0, sent: fence }
    }

    /// The orders that the node is still owed, and the digest of what it should be running, given its first report.
    /// The link is already open, so no order falls between this and the effects that follow.
    fn greeting(&mut self, first: &pb::Report) -> Result<(pb::Orders, u64)> {
        let mut running = BTreeSet::<ContainerId>::from_wire(first.started.clone())?;
        let owed = {
            let cluster = self.service.machine.cluster();
            cluster.agent(self.agent)?;
            running.extend(
                cluster.containers_on(self.agent.node).filter(|it| it.phase.has_started()).map(|it| it.grant.id),
            );
            cluster.orders_for(self.agent.node).collect()
        };
        for ended in &first.ended {
            running.remove(&Convert::from_wire(ended.id)?);
        }
        Ok((self.spell_out(owed), digest(running)))
    }

    fn is_unreconciled(&self) -> bool {
        self.service.cluster().node(self.agent.node).is_some_and(|node| node.is_unreconciled)
    }

    /// `None` when the node has hung up.
    async fn next_orders(&mut self, reports: &mut BoxStream<'static, pb::Report>) -> Result<Option<pb::Orders>> {
        loop {
            tokio::select! {
                biased;
                () = self.link.wake.notified() => {
                    let orders = self.link.take_orders_if(|_| true).ok_or(Refusal::StaleNode)?;
                    return Ok(Some(self.spell_out(orders)));
                }
                report = reports.next() => {
                    let Some(report) = report else { return Ok(None) };
                    let is_heartbeat = report == pb::Report::default();
                    self.take(report).await?;
                    let before = (self.sent.acknowledged, self.sent.token_floor);
                    let orders = is_heartbeat.then(|| self.spell_out(Vec::new()));
                    let send_inventory = is_heartbeat && self.is_unreconciled();
                    if send_inventory || before != (self.sent.acknowledged, self.sent.token_floor) {
                        return Ok(orders.map(|orders| pb::Orders { send_inventory, ..orders }));
                    }
                }
            }
        }
    }

    /// Queues a report for the log without waiting for its commit, which is acknowledged later.
    async fn take(&mut self, report: pb::Report) -> Result<()> {
        self.received += 1;
        if self.leader.liveness.lock().heard_node(self.agent.node, Instant::now()) {
            self.leader.wake.notify_one();
        }
        let (agent, proposals) = (self.agent, &self.leader.proposals);
        // First, as the news beside it may be of containers that started after it was taken.
        if let Some(inventory) = report.inventory {
            // Through the log, since it may end in "kill that container", which only a confirmed leader may say.
            proposals.send(Reconcile { agent, held: Convert::from_wire(inventory.held)? }, drop).await?;
        }
        if let Some(spec) = Option::<NodeSpec>::from_wire(report.spec)? {
            spec.validate()?;
            proposals.send(Describe { agent, spec }, drop).await?;
        }
        if !report.cleared.is_empty() {
            proposals.send(Cleared { agent, applications: Convert::from_wire(report.cleared)? }, drop).await?;
        }
        if !report.started.is_empty() || !report.ended.is_empty() {
            let ended = Vec::<Ended>::from_wire(report.ended)?.into_iter().map(shorten).collect();
            let (link, number) = (self.link.clone(), self.received);
            let command = Report { agent, started: Convert::from_wire(report.started)?, ended };
            proposals.send(command, move |_| link.report_committed(number)).await?;
        }
        Ok(())
    }

    fn spell_out(&mut self, orders: Vec<Order>) -> pb::Orders {
        let cluster = self.service.machine.cluster();
        self.sent.acknowledged = self.link.committed_reports();
        self.sent.token_floor = cluster.token_floor().0;
        let mut message = self.sent.clone();
        let launch = |id: ContainerId| {
            let launch = sealing::master_launch(&self.service, &cluster, id)?.to_wire();
            let container =
                sealing::container(&cluster, cluster.application(id.application())?, &cluster.container(id)?.grant)?;
            Some(pb::StartRequest { token: container.token.into(), launch })
        };
        for order in orders {
            match order {
                Order::Launch(id) => message.launches.extend(launch(id)),
                Order::Stop(id, serial) | Order::Withdraw(id, serial) => {
                    let unless_started = matches!(order, Order::Withdraw(..));
                    message.stops.push(pb::orders::Stop { id: id.to_wire(), serial: serial.0, unless_started });
                }
                Order::Resize(id) => message.resizes.extend(cluster.container(id).map(|it| pb::orders::Resize {
                    id: id.to_wire(),
                    version: it.grant.version,
                    size: it.grant.key.shape.size.to_wire(),
                })),
                Order::Signal(id, signal) => {
                    message.signals.push(pb::orders::Signalling { id: id.to_wire(), signal: signal.to_wire() });
                }
                Order::Clear(application) => message.clears.push(application.to_wire()),
            }
        }
        message
    }
}
