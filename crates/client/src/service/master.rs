//! The built-in master of a service.
//!
//! It publishes each decision before it acts on it, and each completion before it acknowledges it. So a master that takes
//! over finds every running instance in its brief, and a container that is not there was never started.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hawser_api::pb::find_ports_request::Wish;
use hawser_api::{Convert, pb};
use hawser_host::{Host, Task};
use hawser_model::service::{Brief, Instance, InstanceName, InstanceState, Publication, Readiness, Standing};
use hawser_model::{
    Ask, Container, ContainerId, Event, Exit, ExitCode, MasterEndpoint, NodeName, NodeState, Place, Registration,
    host_and_port,
};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::calls::stub;
use super::check::{Checks, Health};
use super::definition::Definition;
use super::roster::Roster;
use super::slot::Slot;
use crate::client::LONG_POLL;
use crate::{Code, Connection, Error, Master, Result};

/// How long a node that could not start an instance is blacklisted, once that instance is asked for again.
const AVOIDANCE: Duration = Duration::from_secs(2);
/// However busy it is, the cluster hears from it this often.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// So many keep within the usual limit of descriptors.
const CHECKS_AT_ONCE: usize = 256;

enum News {
    Ports(String, Result<BTreeMap<String, u32>>),
    NotStarted(Error),
    Health(Health),
}

struct Run {
    connection: Connection,
    master: Master,
    roster: Roster,
    news: mpsc::Sender<(InstanceName, ContainerId, News)>,
    sockets: Arc<Semaphore>,
    published: BTreeMap<InstanceName, Instance>,
    standing: Standing,
    sequence: u64,
    /// Containers that are no instance's.
    strays: Vec<ContainerId>,
    blacklist: BTreeSet<NodeName>,
}

async fn next_brief(connection: Connection, known: u64) -> Result<Brief> {
    loop {
        let ask = |it| async move { stub(it).brief(pb::BriefRequest { known }).await };
        if let Some(brief) = Convert::from_wire(connection.call(LONG_POLL, ask).await?.brief)? {
            return Ok(brief);
        }
    }
}

/// Keeps a service as its definition says, until its attempt is over, or until it is all that holds up its node's drain
/// and should exit. `connection` must have its master's token.
pub async fn run_master(connection: &Connection) -> Result<()> {
    let (connection, host) = (connection.with_patience(None), connection.host());
    let (master, registration) = Master::register(&connection, MasterEndpoint::default()).await?;
    let brief = next_brief(connection.clone(), 0).await?;
    tracing::info!(attempt = %registration.attempt, inherited = registration.containers.len(), "registered");
    let (news, mut inbox) = mpsc::channel(1024);
    let mut next = host.spawn(next_brief(connection.clone(), brief.version));
    let mut run = Run {
        connection,
        master,
        roster: Roster::new(&brief, Instant::now()),
        news,
        sockets: Arc::new(Semaphore::new(CHECKS_AT_ONCE)),
        published: brief.instances.into_iter().map(|it| (it.name.clone(), it)).collect(),
        standing: Standing::default(),
        sequence: 0,
        strays: Vec::new(),
        blacklist: BTreeSet::new(),
    };
    run.adopt(registration).await?;
    let mut heard_at = Instant::now();
    loop {
        std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|news| run.hear(news));
        let now = Instant::now();
        let standing = run.roster.advance(now);
        run.publish(standing).await?;
        if brief.home.as_ref().is_some_and(|home| run.roster.has_left(home)) {
            tracing::info!("its node is being drained, so it makes way for a master on another");
            return Ok(());
        }
        run.start_work();
        // A refusal drops the whole change, so asks go by themselves.
        let has_changes = run.give_back(now);
        let asked = if has_changes { Vec::new() } else { run.ask() };
        let delivery = if has_changes || !asked.is_empty() || heard_at.elapsed() > HEARTBEAT {
            run.master.exchange(Duration::ZERO).await
        } else {
            let alarm = run.next_alarm(now);
            tokio::select! {
                biased;
                delivery = run.master.exchange(LONG_POLL) => delivery,
                brief = &mut next => {
                    run.roster.definition = Definition::new(&brief?);
                    next = host.spawn(next_brief(run.connection.clone(), run.roster.definition.version));
                    continue;
                }
                Some(news) = inbox.recv() => {
                    run.hear(news);
                    continue;
                }
                () = sleep_until(alarm) => continue,
            }
        };
        heard_at = Instant::now();
        match delivery {
            Ok(delivery) => delivery.events.into_iter().for_each(|event| run.take(event)),
            // As when the nodes that could hold it have shrunk. The other instances run on.
            Err(Error::Refused { code: Code::FailedPrecondition | Code::InvalidArgument, message })
                if !asked.is_empty() =>
            {
                asked.iter().for_each(|name| run.put_off(name, &message));
            }
            Err(error) => return Err(error),
        }
    }
}

impl Run {
    fn host(&self) -> &Host {
        self.connection.host()
    }

    async fn adopt(&mut self, registration: Registration) -> Result<()> {
        let (mut cursor, mut live) =
            (registration.cursor, BTreeSet::from_iter(registration.containers.iter().map(|it| it.id)));
        let mut gone = BTreeSet::from_iter(self.published.values().filter_map(|it| it.container));
        gone.retain(|id| !live.remove(id));
        self.strays.extend(live);
        let mut grants = BTreeMap::from_iter(registration.containers.into_iter().map(|it| (it.id, it)));
        for slot in self.roster.slots.values_mut().filter(|it| it.record.state == InstanceState::Unready) {
            slot.grant = slot.record.container.and_then(|id| grants.remove(&id));
        }
        while cursor < registration.backlog_end {
            let delivery = self.master.exchange(Duration::ZERO).await?;
            cursor = delivery.cursor;
            delivery.events.into_iter().for_each(|event| self.take(event));
        }
        gone.into_iter().for_each(|id| self.ended(id, &Exit::new(ExitCode::ABORTED, "")));
        let placed = self.roster.slots.values_mut().filter(|it| it.record.state == InstanceState::Placed);
        placed.for_each(Slot::stop);
        Ok(())
    }

    async fn publish(&mut self, standing: Standing) -> Result<()> {
        let (slots, published) = (&self.roster.slots, &mut self.published);
        let records = slots.values().map(|slot| &slot.record);
        let changed = Vec::from_iter(records.filter(|it| published.get(&it.name) != Some(it)).cloned());
        let removed =
            Vec::from_iter(published.extract_if(.., |name, _| !slots.contains_key(name)).map(|(name, _)| name));
        if changed.is_empty() && removed.is_empty() && standing == self.standing {
            return Ok(());
        }
        published.extend(changed.iter().map(|it| (it.name.clone(), it.clone())));
        (self.sequence, self.standing) = (self.sequence + 1, standing.clone());
        let ready = published.values().filter(|it| matches!(it.state, InstanceState::Ready | InstanceState::Done));
        self.master.set_progress(ready.count() as u64, published.len() as u64);
        let request: &pb::Publication = &Publication { sequence: self.sequence, changed, removed, standing }.to_wire();
        self.connection
            .call(Duration::ZERO, |it| async move { stub(it).publish(request.clone()).await })
            .await
            .map(drop)
    }

    fn start_work(&mut self) {
        let idle = self.roster.slots.iter().filter(|(_, it)| it.work.is_none());
        let work = Vec::from_iter(idle.filter_map(|(name, slot)| {
            let work = match (&slot.grant, slot.record.state) {
                (Some(container), InstanceState::Placed) if !slot.has_ports => self.find_ports(slot, container),
                (_, InstanceState::Unready | InstanceState::Ready) => self.start_and_check(slot),
                _ => None,
            };
            Some((name.clone(), work?))
        }));
        for (name, work) in work {
            self.roster.slots.entry(name).and_modify(|slot| (slot.work, slot.launch) = (Some(work), None));
        }
    }

    /// An instance keeps its ports if it can, so that what names them need not be restarted.
    fn find_ports(&self, slot: &Slot, container: &Container) -> Option<Task> {
        let ports = self.roster.definition.revisions.get(&slot.record.revision)?.recipe.ports.clone();
        let wishes = Vec::from_iter(ports.iter().map(|port| {
            let former = slot.record.ports.get(&port.name).copied().filter(|_| slot.avoided.is_empty());
            Wish { number: port.number.or(former).unwrap_or(0), is_required: port.number.is_some() }
        }));
        let finding = self.master.launcher().find_ports(container, wishes);
        let host = host_and_port(&container.address).0.to_owned();
        let (news, name, id) = (self.news.clone(), slot.record.name.clone(), container.id);
        Some(self.host().spawn(async move {
            let found = finding.await.map(|numbers| ports.into_iter().map(|it| it.name).zip(numbers).collect());
            drop(news.send((name, id, News::Ports(host, found))).await);
        }))
    }

    /// One that an earlier master started is only checked. If its recipe is forgotten, it stays as it was published.
    fn start_and_check(&self, slot: &Slot) -> Option<Task> {
        let (host, news, record) = (self.host().clone(), self.news.clone(), slot.record.clone());
        let readiness = match (self.roster.definition.revisions.get(&record.revision), record.state) {
            (Some(revision), _) => revision.recipe.readiness.clone(),
            (None, InstanceState::Ready) => Readiness::of_running(Duration::ZERO),
            (None, _) => return None,
        };
        let sockets = self.sockets.clone();
        let to_start = slot.grant.as_ref().zip(slot.launch.as_ref());
        let (start, id) =
            (to_start.map(|(grant, launch)| self.master.launcher().start(grant, launch)), record.container?);
        // Without a port, nothing else shows that its command has begun.
        let grant = slot.grant.as_ref().filter(|_| readiness.port.is_none());
        let under_way = grant.map(|grant| self.master.launcher().until_under_way(grant));
        Some(self.host().spawn(async move {
            if let Some(start) = start
                && let Err(error) = start.await
            {
                return drop(news.send((record.name, id, News::NotStarted(error))).await);
            }
            let (within, mut checks) = (readiness.within, Checks::new(readiness, &record));
            if let Some(under_way) = under_way
                && timeout(within, under_way).await.is_err()
            {
                let health = Health::Failed("its files or its image had not been fetched".into());
                return drop(news.send((record.name, id, News::Health(health))).await);
            }
            while news.send((record.name.clone(), id, News::Health(checks.next(&host, &sockets).await))).await.is_ok() {
            }
        }))
    }

    /// Releases containers, cancels asks, and brings the blacklist up to date. Says whether there was any such change.
    fn give_back(&mut self, now: Instant) -> bool {
        let (mut releases, mut blacklist, mut has_cancelled) =
            (std::mem::take(&mut self.strays), BTreeSet::new(), false);
        for (name, slot) in &mut self.roster.slots {
            if slot.record.state == InstanceState::Stopping && !std::mem::replace(&mut slot.is_released, true) {
                releases.extend(slot.record.container);
            }
            let revision = self.roster.definition.revisions.get(&slot.record.revision).filter(|_| slot.is_due);
            if let Some(key) = slot.ask.take_if(|key| revision.is_none_or(|it| it.key(name) != *key)) {
                self.master.ask(key, 0);
                has_cancelled = true;
            }
            if slot.is_due && !slot.avoided.is_empty() && *slot.avoids_until.get_or_insert(now + AVOIDANCE) > now {
                blacklist.extend(slot.avoided.iter().cloned());
            }
        }
        let has_changes = has_cancelled || !releases.is_empty() || blacklist != self.blacklist;
        releases.into_iter().for_each(|id| self.master.release(id));
        for node in blacklist.symmetric_difference(&self.blacklist) {
            self.master.set_blacklisted(node.clone(), blacklist.contains(node));
        }
        self.blacklist = blacklist;
        has_changes
    }

    /// Asks for the instances of one recipe, each on its last node if it has ports to keep.
    fn ask(&mut self) -> Vec<InstanceName> {
        let (mut asked, mut first) = (Vec::new(), None);
        for (name, slot) in self.roster.slots.iter_mut().filter(|(_, it)| it.is_due && it.ask.is_none()) {
            let Some(revision) = self.roster.definition.revisions.get(&slot.record.revision) else { continue };
            if *first.get_or_insert(slot.record.revision) != slot.record.revision {
                continue;
            }
            let key = revision.key(name);
            let is_fit = |node: &NodeName| !slot.avoided.contains(node) && !self.roster.draining.contains(node);
            if let Some(node) = slot.record.node.clone().filter(|node| !slot.record.ports.is_empty() && is_fit(node)) {
                self.master.ask_row(Ask { key: key.clone(), place: Place::Node(node), count: 1, relax_locality: true });
            }
            self.master.ask(key.clone(), 1);
            slot.ask = Some(key);
            asked.push(name.clone());
        }
        asked
    }

    fn next_alarm(&self, now: Instant) -> Instant {
        let times = self.roster.slots.values().flat_map(|slot| [Some(slot.not_before), slot.avoids_until]).flatten();
        times.filter(|&at| at > now).min().unwrap_or(now + 2 * LONG_POLL)
    }

    fn put_off(&mut self, name: &InstanceName, cause: &str) {
        let Roster { definition, slots, .. } = &mut self.roster;
        if let (Some(slot), Ok(component)) = (slots.get_mut(name), definition.spec.component(&name.component)) {
            slot.put_off(component, cause.into(), Instant::now());
        }
    }

    fn hear(&mut self, (name, id, news): (InstanceName, ContainerId, News)) {
        let (Roster { definition, slots, .. }, now) = (&mut self.roster, Instant::now());
        // The node cannot know of a port on which an instance has yet to listen.
        let holder = |host: &str, ports: &BTreeMap<String, u32>| {
            let others = slots.values().filter(|it| it.is_running() || (it.has_ports && it.grant.is_some()));
            let mut neighbours = others.map(|it| &it.record).filter(|it| it.name != name && it.host == host);
            neighbours
                .find(|it| it.ports.values().any(|port| ports.values().any(|own| own == port)))
                .map(|it| it.name.clone())
        };
        let holder = if let News::Ports(host, Ok(ports)) = &news { holder(host, ports) } else { None };
        let is_meant = |it: &&mut Slot| it.record.container == Some(id) && it.record.state != InstanceState::Stopping;
        let (Some(slot), Ok(component)) =
            (slots.get_mut(&name).filter(is_meant), definition.spec.component(&name.component))
        else {
            return;
        };
        match (news, holder) {
            (News::Ports(host, _), Some(other)) => {
                slot.misplaced(component, format!("{other} has its port on {host}"), now)
            }
            (News::Ports(host, Ok(ports)), None) => slot.settle_at(host, ports),
            (News::Ports(_, Err(error)), None) => slot.misplaced(component, error.to_string(), now),
            (News::NotStarted(Error::Refused { code: Code::InvalidArgument, message }), _) => {
                slot.fail(component, &message, now)
            }
            (News::NotStarted(error), _) => slot.misplaced(component, error.to_string(), now),
            (News::Health(health), _) => slot.checked(component, health, now),
        }
    }

    fn ended(&mut self, id: ContainerId, exit: &Exit) {
        let Roster { definition, slots, .. } = &mut self.roster;
        if let Some((name, slot)) = slots.iter_mut().find(|(_, it)| it.record.container == Some(id)) {
            tracing::info!(instance = %name, container = %id, exit_code = exit.code.0, "a container has ended");
            slot.ended(definition.spec.component(&name.component).ok(), exit, Instant::now());
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Granted(container) => {
                match self.roster.slots.values_mut().find(|it| it.ask.as_ref() == Some(&*container.key)) {
                    Some(slot) => slot.granted(container),
                    None => self.strays.push(container.id),
                }
            }
            Event::Completed(finished) => self.ended(finished.id, &finished.exit),
            Event::NodeChanged(it) if it.state == NodeState::Decommissioning => {
                _ = self.roster.draining.insert(it.node)
            }
            Event::NodeChanged(it) => _ = self.roster.draining.remove(&it.node),
            Event::Warned(container) => tracing::info!(%container, "a container is about to be preempted"),
        }
    }
}
