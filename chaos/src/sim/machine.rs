//! A worker's containers and journal, which outlive its agent. A task only lets time pass; a master is the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hawser_api::stored::JournalEntry;
use hawser_api::token::Permit;
use hawser_client::job::{JOB_FILE, Job, run_master};
use hawser_client::{ClientConfig, Connection, Master};
use hawser_model::service::ServiceSpec;
use hawser_model::{
    ApplicationId, Consumption, ContainerId, Exit, ExitCode, FileSource, LaunchSpec, MasterSpec, NodeSpec, Program,
    Resources, Signal,
};
use hawser_node::{Adopted, Desk, Executor, Journal, MemoryJournal};
use hawser_world::{Process, World};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Event, History};

#[derive(Clone)]
struct Container {
    process: Process,
    size: Resources,
    exit: watch::Sender<Option<Exit>>,
}

impl Container {
    fn is_running(&self) -> bool {
        self.exit.borrow().is_none()
    }

    fn end(&self, code: ExitCode) {
        let peak_memory_mb = self.size.memory_mb / if code == ExitCode::OUT_OF_MEMORY { 1 } else { 2 };
        let peak = Some(Consumption { cpu_ms: self.process.world().number(0..=1000), peak_memory_mb });
        self.exit
            .send_if_modified(|exit| exit.is_none() && exit.replace(Exit { peak, ..Exit::new(code, "") }).is_none());
        self.process.kill();
    }
}

/// Clones are handles to the same machine.
#[derive(Clone)]
pub(super) struct Machine {
    pub spec: NodeSpec,
    world: World,
    history: History,
    journal: Arc<Mutex<MemoryJournal>>,
    containers: Arc<Mutex<BTreeMap<ContainerId, Container>>>,
    /// Hadoop's applications that have files here.
    leftovers: Arc<Mutex<BTreeSet<ApplicationId>>>,
    problem: watch::Sender<Option<String>>,
    /// Of its latest agent.
    desk: Arc<Mutex<Option<Desk>>>,
    starting: Arc<Notify>,
}

impl Machine {
    pub fn new(world: World, history: History, spec: NodeSpec) -> Self {
        let (journal, containers, leftovers, problem, desk, starting) = Default::default();
        Self { spec, world, history, journal, containers, leftovers, problem, desk, starting }
    }

    pub fn set_problem(&self, problem: Option<String>) {
        self.problem.send_replace(problem);
    }

    /// As a real node's checks of its health do.
    pub async fn report_to(self, desk: Desk) {
        *self.desk.lock() = Some(desk.clone());
        let mut problem = self.problem.subscribe();
        loop {
            desk.set_problem(problem.borrow_and_update().clone());
            drop(problem.changed().await);
        }
    }

    /// As on SIGTERM, and if it can, in the middle of a start.
    pub async fn retire_agent(&self) {
        drop(timeout(Duration::from_secs(1), self.starting.notified()).await);
        let desk = self.desk.lock().take();
        if let Some(desk) = desk {
            desk.retire().await;
        }
    }

    pub fn journal(&self) -> Box<dyn Journal> {
        Box::new(SlowJournal(self.world.clone(), self.journal.lock().clone()))
    }

    pub fn is_empty(&self) -> bool {
        self.containers.lock().is_empty() && self.leftovers.lock().is_empty()
    }

    fn running(&self) -> Vec<(ContainerId, Container)> {
        self.containers.lock().iter().filter(|(_, it)| it.is_running()).map(|(&id, it)| (id, it.clone())).collect()
    }

    /// The process of one running master or task.
    pub fn pick(&self, master: bool) -> Option<(ContainerId, Process)> {
        self.world.pick(
            self.running().into_iter().filter(|(id, _)| id.is_master() == master).map(|(id, it)| (id, it.process)),
        )
    }

    /// By a signal, or for its memory.
    pub fn kill(&self, id: ContainerId) {
        let code = if self.world.chance(50) { ExitCode::OUT_OF_MEMORY } else { ExitCode(137) };
        let container = self.containers.lock().get(&id).cloned();
        container.inspect(|container| container.end(code));
    }

    /// Every container dies. Their folders were never synced, so some are gone. A wipe takes the journal too.
    pub fn lose_power(&self, wipes: bool) {
        self.running().iter().for_each(|(_, container)| container.end(ExitCode::ABORTED));
        self.containers.lock().retain(|_, _| !wipes && self.world.chance(50));
        if wipes {
            *self.journal.lock() = MemoryJournal::default();
        }
    }
}

#[async_trait]
impl Executor for Machine {
    async fn adopt(&self) -> io::Result<Vec<Adopted>> {
        let adopt = |(&id, it): (_, &Container)| Adopted { id, size: it.size.clone(), process: Box::new(it.clone()) };
        Ok(self.containers.lock().iter().map(adopt).collect())
    }

    async fn start(&self, permit: Permit, launch: LaunchSpec) -> io::Result<Box<dyn hawser_node::Process>> {
        self.starting.notify_waiters();
        sleep(self.world.millis(0..=5)).await;
        let (id, node) = (permit.id, self.spec.name.to_string());
        let task = launch.environment.get("HAWSER_TASK_INDEX").and_then(|index| index.parse().ok());
        self.history.add(Event::Started { container: id, node: node.clone(), task });
        let used = self.running().iter().fold(permit.size.clone(), |used, (_, it)| used.plus(&it.size));
        if !used.fits_in(&self.spec.capacity) {
            self.history.violation(format_args!("with {id}, {node} runs {used}, and has only {}", self.spec.capacity));
        }
        let process = self.world.process(&node, &format!("master-{}", id.application().number));
        let container = Container { process: process.clone(), size: permit.size, exit: watch::Sender::new(None) };
        self.containers.lock().insert(id, container.clone());
        self.leftovers.lock().extend(launch.hadoop().map(|_| id.application()));
        let running = container.clone();
        process.host().detach(async move {
            let result =
                run(&running.process, launch).await.inspect_err(|error| tracing::warn!(%error, "a master has failed"));
            running.end(ExitCode(result.is_err().into()));
        });
        Ok(Box::new(container))
    }

    async fn discard(&self, containers: Vec<ContainerId>) -> io::Result<()> {
        sleep(self.world.millis(0..=5)).await;
        for id in containers {
            if self.containers.lock().remove(&id).is_some_and(|container| container.is_running()) {
                self.history.violation(format_args!("{id} was orphaned: its agent forgot it while it ran"));
            }
        }
        Ok(())
    }

    async fn signal(&self, id: ContainerId, _: Signal) -> io::Result<()> {
        self.kill(id);
        Ok(())
    }

    async fn clear(&self, applications: Option<Vec<ApplicationId>>) -> io::Result<()> {
        sleep(self.world.millis(0..=5)).await;
        let is_cleared = |id: &ApplicationId| applications.as_ref().is_none_or(|all| all.contains(id));
        if let Some((id, _)) = self.running().iter().find(|(id, _)| is_cleared(&id.application())) {
            self.history.violation(format_args!("the files of {id} were removed while it ran"));
        }
        self.leftovers.lock().retain(|id| !is_cleared(id));
        Ok(())
    }
}

async fn run(process: &Process, launch: LaunchSpec) -> anyhow::Result<()> {
    if launch.program != Program::Hawser {
        let lasts = Duration::from_millis(std::str::from_utf8(&launch.arguments[1])?.trim_matches('\'').parse()?);
        sleep(lasts).await;
        return Ok(());
    }
    let file = |name: &str| match launch.files.iter().find(|file| file.name == name).map(|file| &file.source) {
        Some(FileSource::Inline(content)) => Ok(content),
        _ => Err(anyhow::anyhow!("the file {name} is missing")),
    };
    let config = ClientConfig::parse(std::str::from_utf8(file(MasterSpec::CONFIG_FILE)?)?)?;
    let connection = Connection::open(process.host(), &config);
    if launch.arguments[0] == ServiceSpec::MASTER_COMMAND {
        return Ok(hawser_client::service::run_master(&connection).await?);
    }
    let (master, registration) = Master::register(&connection, Default::default()).await?;
    Ok(run_master(Job::decode(file(JOB_FILE)?)?, master, registration).await?)
}

#[async_trait]
impl hawser_node::Process for Container {
    async fn wait(self: Box<Self>, stop: CancellationToken) -> Exit {
        let mut exit = self.exit.subscribe();
        let stopping = async {
            stop.cancelled().await;
            sleep(self.process.world().millis(0..=200)).await;
            self.end(ExitCode::KILLED_BY_SERVER);
        };
        tokio::select! {
            biased;
            _ = exit.wait_for(Option::is_some) => {}
            () = stopping => {}
        }
        self.exit.borrow().clone().expect("it has ended, one way or the other")
    }
}

/// A write takes time, and a crash in the middle leaves all of it or none.
struct SlowJournal(World, MemoryJournal);

impl SlowJournal {
    async fn slowly(&self, write: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        sleep(self.0.millis(0..=3)).await;
        write.await?;
        sleep(self.0.millis(0..=3)).await;
        Ok(())
    }
}

#[async_trait]
impl Journal for SlowJournal {
    async fn read(&self) -> io::Result<Vec<JournalEntry>> {
        self.1.read().await
    }

    async fn append(&self, entry: JournalEntry) -> io::Result<()> {
        self.slowly(self.1.append(entry)).await
    }

    async fn replace(&self, entry: JournalEntry) -> io::Result<()> {
        self.slowly(self.1.replace(entry)).await
    }
}
