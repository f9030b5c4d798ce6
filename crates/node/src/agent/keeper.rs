//! Owns the node's containers. It works in rounds: take every input that waits, sync the ledger once, and only then
//! start, answer and report.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hawser_api::token::Permit;
use hawser_api::{Convert, digest, pb};
use hawser_host::{Host, Task};
use hawser_model::{ApplicationId, ContainerId, Exit, ExitCode, GrantSerial, Incarnation, LaunchSpec, NodeSpec};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::reporter::Reporter;
use super::roster::Roster;
use super::{Input, Refusal, Standing, Steering, Window};
use crate::{Adopted, Executor, Process};

const INPUTS_PER_ROUND: usize = 256;

/// The answer to a start.
type Verdict = Result<(), Refusal>;

enum Held {
    /// Accepted in this round, or being started.
    Starting(Watch),
    Running {
        watch: Watch,
        is_acknowledged: bool,
    },
    /// Kept until the leader has acknowledged it.
    Ended {
        exit: Exit,
        left_files: bool,
    },
}

#[derive(Default)]
struct Watch {
    stop: CancellationToken,
    task: Option<Task>,
}

pub(super) struct Keeper {
    host: Host,
    spec: NodeSpec,
    ledger: Ledger,
    executor: Arc<dyn Executor>,
    inputs: mpsc::UnboundedSender<Input>,
    window: Arc<Window>,
    held: BTreeMap<ContainerId, Held>,
    roster: Roster,
    reporter: Option<Reporter>,
    /// The incarnation is over, and its containers are being stopped.
    is_leaving: bool,
    /// A stream on which to say hello once they are gone.
    waiting_stream: Option<(mpsc::UnboundedSender<pb::Report>, oneshot::Sender<()>)>,
    /// The agent is about to stop, so starts are left for the next one.
    is_retiring: bool,
    /// Answered once no container is being started.
    retirements: Vec<oneshot::Sender<()>>,
    /// For the end of the round.
    accepted: Vec<(Permit, LaunchSpec)>,
    replies: Vec<(oneshot::Sender<Verdict>, Verdict)>,
}

impl Keeper {
    pub async fn recover(
        host: Host,
        spec: NodeSpec,
        ledger: Ledger,
        executor: Arc<dyn Executor>,
        inputs: mpsc::UnboundedSender<Input>,
        window: Arc<Window>,
    ) -> io::Result<Self> {
        let adopted = executor.adopt().await?;
        *window.key.lock() = ledger.key();
        // Recorded, and then never spawned, or cancelled. Those that ended long ago are passed over by the leader.
        let exit = Exit::new(ExitCode::ABORTED, "its node's agent stopped before starting it");
        let held = ledger.used().map(|id| (id, Held::Ended { exit: exit.clone(), left_files: false })).collect();
        let (reporter, waiting_stream, accepted, replies) = Default::default();
        let mut keeper = Self {
            host,
            spec,
            ledger,
            executor,
            inputs,
            window,
            held,
            roster: Roster::default(),
            reporter,
            is_leaving: false,
            waiting_stream,
            is_retiring: false,
            retirements: Vec::new(),
            accepted,
            replies,
        };
        let is_new = keeper.ledger.incarnation() == Incarnation(0);
        let has_orphans = is_new && !adopted.is_empty();
        for Adopted { id, size, process } in adopted {
            keeper.roster.add(id, size);
            tracing::info!(container = %id, "adopted");
            let (stop, inputs) = (CancellationToken::new(), keeper.inputs.clone());
            let task = Some(keeper.host.spawn(watch(id, process, stop.clone(), inputs)));
            keeper.held.insert(id, Held::Running { watch: Watch { stop, task }, is_acknowledged: false });
            keeper.window.live.lock().insert(id);
        }
        if has_orphans {
            keeper.begin_leaving();
        } else if is_new {
            clear(&*keeper.executor, None).await;
        }
        Ok(keeper)
    }

    /// Returns only if the journal cannot be written: a node that cannot record a token must not use one.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Input>) -> io::Error {
        let mut inputs = Vec::new();
        let mut beat = std::pin::pin!(sleep_until(Instant::now()));
        loop {
            let heartbeat = self.reporter.as_ref().and_then(|reporter| reporter.heartbeat);
            tokio::select! {
                biased;
                () = &mut beat, if heartbeat.is_some() => {
                    beat.as_mut().reset(Instant::now() + heartbeat.unwrap_or_default());
                    self.reporter.iter_mut().for_each(Reporter::beat);
                }
                _ = inbox.recv_many(&mut inputs, INPUTS_PER_ROUND) => {}
            }
            inputs.drain(..).for_each(|input| self.take(input));
            if let Err(error) = self.end_round().await {
                return error;
            }
        }
    }

    async fn end_round(&mut self) -> io::Result<()> {
        if self.is_leaving && self.held.values().all(|held| matches!(held, Held::Ended { .. })) {
            self.executor.discard(std::mem::take(&mut self.held).into_keys().collect()).await?;
            clear(&*self.executor, None).await;
            self.ledger.leave(self.host.random_u64());
            self.is_leaving = false;
        }
        if !self.is_leaving
            && let Some((reports, wanted)) = self.waiting_stream.take()
        {
            self.say_hello(reports, wanted);
        }
        self.ledger.save().await?;
        std::mem::take(&mut self.accepted).into_iter().for_each(|(permit, launch)| self.spawn(permit, launch));
        self.replies.drain(..).for_each(|(reply, result)| drop(reply.send(result)));
        self.reporter.iter_mut().for_each(Reporter::flush);
        if self.is_retiring && !self.held.values().any(|held| matches!(held, Held::Starting(_))) {
            self.retirements.drain(..).for_each(|reply| _ = reply.send(()));
        }
        Ok(())
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Start(start, reply) => {
                let result = self.accept(start.0, start.1);
                self.replies.push((reply, result));
            }
            Input::Steer(id, steering, reply) => drop(reply.send(self.steer(id, steering))),
            Input::Probe(id, reply) => {
                let is_running = matches!(self.held.get(&id), Some(Held::Running { .. }));
                drop(reply.send(Ok(is_running && !self.executor.is_fetching(id))));
            }
            Input::Cleared(applications) => self.reporter.iter_mut().for_each(|it| it.cleared(&applications)),
            Input::Problem(problem) => {
                if std::mem::replace(&mut self.spec.problem, problem) != self.spec.problem {
                    self.reporter.iter_mut().for_each(|it| it.describe(&self.spec));
                }
            }
            Input::Retire(reply) => {
                self.is_retiring = true;
                self.retirements.push(reply);
            }
            Input::Started(id) => {
                if let Some(Held::Starting(watch)) = self.held.remove(&id) {
                    self.held.insert(id, Held::Running { watch, is_acknowledged: false });
                }
                self.reporter.iter_mut().for_each(|reporter| reporter.started(id));
                drop(self.window.changes.send(id));
            }
            Input::Ended(id, exit) => {
                let exit = self.roster.end(id, exit);
                tracing::info!(container = %id, exit_code = exit.code.0, "ended");
                self.window.live.lock().remove(&id);
                drop(self.window.changes.send(id));
                self.end(id, exit, true);
            }
            Input::Attach(reports, wanted) => (self.reporter, self.waiting_stream) = (None, Some((reports, wanted))),
            Input::Detach => (self.reporter, self.waiting_stream) = (None, None),
            Input::Orders(orders) => self.obey(orders),
        }
    }

    fn end(&mut self, id: ContainerId, exit: Exit, left_files: bool) {
        self.reporter.iter_mut().for_each(|reporter| reporter.ended(id, &exit));
        self.held.insert(id, Held::Ended { exit, left_files });
    }

    fn say_hello(&mut self, reports: mpsc::UnboundedSender<pb::Report>, wanted: oneshot::Sender<()>) {
        let standing = self.ledger.standing();
        let running = self.held.iter().filter(|(_, held)| matches!(held, Held::Running { .. })).map(|(&id, _)| id);
        let hello = pb::report::Hello {
            spec: self.spec.to_wire(),
            store: standing.store,
            incarnation: standing.incarnation,
            cluster: standing.cluster,
            digest: digest(running),
        };
        let reporter = self.reporter.insert(Reporter::new(reports, wanted, hello));
        for (&id, held) in &self.held {
            match held {
                Held::Running { is_acknowledged: false, .. } => reporter.started(id),
                Held::Ended { exit, .. } => reporter.ended(id, exit),
                Held::Starting(_) | Held::Running { .. } => {}
            }
        }
    }

    fn obey(&mut self, orders: pb::Orders) {
        // Without a reporter these come from a stream that was given up.
        let Some(reporter) = &mut self.reporter else { return };
        if !self.ledger.obeys(orders.epoch, orders.term) {
            tracing::warn!(epoch = orders.epoch, term = orders.term, "refused orders from a former leader");
            self.reporter = None;
            return;
        }
        if orders.reset {
            return self.begin_leaving();
        }
        if let Some(welcome) = orders.welcome {
            tracing::info!(term = orders.term, incarnation = welcome.incarnation, "attached to the leader");
            reporter.heartbeat = Some(Duration::from_millis(welcome.heartbeat_ms.max(1).into()));
            self.ledger
                .edit(|it| (it.cluster, it.incarnation, it.key) = (welcome.cluster, welcome.incarnation, welcome.key));
            *self.window.key.lock() = self.ledger.key();
        }
        self.forget_acknowledged(orders.acknowledged);
        if let Some(reporter) = self.reporter.as_mut().filter(|_| orders.send_inventory) {
            let started = self.held.iter().filter(|(_, held)| !matches!(held, Held::Starting(_)));
            reporter.inventory(started.map(|(&id, _)| id).collect());
        }
        for pb::orders::Stop { id, serial, unless_started } in orders.stops {
            if let Ok(id) = Convert::from_wire(id)
                && !(unless_started && self.held.contains_key(&id))
            {
                self.stop(id, GrantSerial(serial));
            }
        }
        for request in orders.launches {
            if let Err(cause) = self.launch_master(request) {
                tracing::warn!(%cause, "cannot launch a master");
            }
        }
        let resizes = orders.resizes.into_iter().filter_map(|it| {
            Some((it.id, Steering::Resize { version: it.version, size: Convert::from_wire(it.size).ok()? }))
        });
        let signals = orders
            .signals
            .into_iter()
            .filter_map(|it| Some((it.id, Steering::Signal(Convert::from_wire(it.signal).ok()?))));
        for (id, steering) in resizes.chain(signals) {
            drop(ContainerId::from_wire(id).map(|id| self.steer(id, steering)));
        }
        if let Ok(applications) = Vec::<ApplicationId>::from_wire(orders.clears)
            && !applications.is_empty()
        {
            let (executor, inputs) = (self.executor.clone(), self.inputs.clone());
            self.host.detach(async move {
                clear(&*executor, Some(applications.clone())).await;
                drop(inputs.send(Input::Cleared(applications)));
            });
        }
        self.ledger.raise_floor(GrantSerial(orders.token_floor));
    }

    fn forget_acknowledged(&mut self, count: u64) {
        let mut with_files = Vec::new();
        while let Some(news) = self.reporter.as_mut().and_then(|reporter| reporter.pop_acknowledged(count)) {
            for id in news.started {
                if let Some(Held::Running { is_acknowledged, .. }) = self.held.get_mut(&id) {
                    *is_acknowledged = true;
                }
            }
            let has_files =
                |id: &ContainerId| matches!(self.held.remove(id), Some(Held::Ended { left_files: true, .. }));
            with_files.extend(news.ended.into_iter().filter(has_files));
        }
        if !with_files.is_empty() {
            let executor = self.executor.clone();
            self.host.detach(async move {
                if let Err(error) = executor.discard(with_files).await {
                    tracing::warn!(%error, "cannot remove a container's folder");
                }
            });
        }
    }

    fn stop(&mut self, id: ContainerId, serial: GrantSerial) {
        match self.held.get(&id) {
            Some(Held::Starting(watch) | Held::Running { watch, .. }) => watch.stop.cancel(),
            Some(Held::Ended { .. }) => {}
            None => {
                self.ledger.mark_used(serial, id);
                self.end(id, Exit::new(ExitCode::KILLED_BY_SERVER, ""), false);
            }
        }
    }

    fn begin_leaving(&mut self) {
        tracing::warn!("the cluster has given up this node's containers; stopping them before joining again");
        (self.is_leaving, self.reporter) = (true, None);
        for held in self.held.values() {
            if let Held::Starting(watch) | Held::Running { watch, .. } = held {
                watch.stop.cancel();
            }
        }
    }

    fn steer(&mut self, id: ContainerId, steering: Steering) -> Result<Standing, Refusal> {
        if let Some(Held::Starting(watch) | Held::Running { watch, .. }) = self.held.get(&id) {
            match steering {
                Steering::Look => {}
                Steering::Resize { version, size } => {
                    self.roster.resize(id, version, size);
                    self.roster.get(id).into_iter().for_each(|it| self.executor.resize(id, &it.size));
                }
                Steering::Stop if watch.stop.is_cancelled() => {}
                Steering::Stop => {
                    self.roster.note_stop_by_master(id);
                    watch.stop.cancel();
                }
                Steering::Signal(signal) => {
                    let executor = self.executor.clone();
                    self.host.detach(async move {
                        if let Err(error) = executor.signal(id, signal).await {
                            tracing::warn!(container = %id, %signal, %error, "cannot signal a container");
                        }
                    });
                }
            }
        }
        self.roster.get(id).cloned().ok_or(Refusal::Unknown(id))
    }

    fn launch_master(&mut self, request: pb::StartRequest) -> Verdict {
        let permit = self.ledger.key().and_then(|key| key.open_permit(&request.token));
        self.accept(permit.ok_or(Refusal::NotForThisNode)?, LaunchSpec::from_wire(request.launch)?)
    }

    /// A repeated start succeeds, and does nothing: its first reply may have been lost.
    fn accept(&mut self, permit: Permit, launch: LaunchSpec) -> Verdict {
        if self.is_leaving || self.is_retiring || permit.incarnation > self.ledger.incarnation() {
            return Err(Refusal::NotYet);
        }
        if permit.incarnation < self.ledger.incarnation() {
            return Err(Refusal::Lost(permit.id));
        }
        if self.held.contains_key(&permit.id) || self.ledger.has_used(permit.serial) {
            return Ok(());
        }
        if self.ledger.has_expired(permit.serial) {
            return Err(Refusal::Expired(permit.id));
        }
        launch.validate_at_node()?;
        self.roster.add(permit.id, permit.size.clone());
        self.ledger.mark_used(permit.serial, permit.id);
        self.held.insert(permit.id, Held::Starting(Watch::default()));
        self.window.live.lock().insert(permit.id);
        self.accepted.push((permit, launch));
        Ok(())
    }

    fn spawn(&mut self, permit: Permit, launch: LaunchSpec) {
        let id = permit.id;
        let Some(Held::Starting(Watch { stop, task })) = self.held.get_mut(&id) else { return };
        let (stop, executor, inputs) = (stop.clone(), self.executor.clone(), self.inputs.clone());
        *task = Some(self.host.spawn(async move {
            let exit = match stop.is_cancelled() {
                true => Exit::new(ExitCode::KILLED_BY_SERVER, ""),
                false => match executor.start(permit, launch).await {
                    Ok(process) => {
                        drop(inputs.send(Input::Started(id)));
                        return watch(id, process, stop, inputs).await;
                    }
                    Err(error) => Exit::new(ExitCode::NOT_STARTED, format!("the node cannot start it: {error}")),
                },
            };
            drop(inputs.send(Input::Ended(id, exit)));
        }));
    }
}

async fn watch(
    id: ContainerId,
    process: Box<dyn Process>,
    stop: CancellationToken,
    inputs: mpsc::UnboundedSender<Input>,
) {
    let exit = process.wait(stop).await;
    drop(inputs.send(Input::Ended(id, exit)));
}

/// What cannot be removed only takes up room, so the node goes on.
async fn clear(executor: &dyn Executor, applications: Option<Vec<ApplicationId>>) {
    if let Err(error) = executor.clear(applications).await {
        tracing::warn!(%error, "cannot remove an application's files");
    }
}
