//! The cluster that a seed draws, and the starting and killing of its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hawser_client::{Client, ClientConfig, Connection};
use hawser_config::{HadoopServerSettings, ServerSettings};
use hawser_model::{NodeSpec, Principal, QueueTree, Resources};
use hawser_node::Agent;
use hawser_raft::Identity;
use hawser_server::{Founding, JoinKey, Server};
use hawser_world::{Disk, Process, World};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::machine::Machine;
use super::replicas::Replicas;
use crate::admin::Admin;
use crate::{Event, History};

/// Long enough for a node to find that the server it watched has frozen too.
pub(super) const NODE_EXPIRY: Duration = Duration::from_secs(8);

pub(super) struct Cluster {
    pub world: World,
    pub history: History,
    /// The machines that hold a server, or could.
    servers: BTreeMap<String, Arc<Mutex<Folder>>>,
    /// As of the last change that was acknowledged.
    pub members: Mutex<BTreeSet<String>>,
    pub founders: usize,
    join_key: JoinKey,
    pub nodes: BTreeMap<String, Machine>,
    pub person: ClientConfig,
    /// Whether its history is small enough to drop applications.
    pub forgets: bool,
    node_credential: ClientConfig,
    settings: ServerSettings,
    processes: Mutex<BTreeMap<String, Process>>,
    replicas: Replicas,
}

#[derive(Clone, Default)]
struct Folder {
    /// `None` while it is empty.
    identity: Option<Identity>,
    disk: Disk,
    is_removed: bool,
}

pub(super) fn address(name: &str) -> String {
    format!("{name}:1")
}

impl Cluster {
    pub async fn draw(world: World, history: History) -> Self {
        let count = world.pick([1, 3, 3, 3, 3, 5]).unwrap_or(3);
        let names: Vec<_> = (1..=count).map(|number| format!("server-{number}")).collect();
        let init = world.process("outside", "init");
        let founding =
            Founding::new(&init.host(), names.iter().map(|name| (name.clone(), address(name))), QueueTree::default());
        let mut servers = BTreeMap::new();
        for (position, name) in names.iter().enumerate() {
            let disk = Disk::default();
            let identity = founding.seed(position, disk.mount(&init)).await.expect("a new disk is sound");
            servers.insert(
                name.clone(),
                Arc::new(Mutex::new(Folder { identity: Some(identity), disk, is_removed: false })),
            );
        }
        servers.extend((count + 1..=count + 2).map(|number| (format!("server-{number}"), Arc::default())));
        let credential = |principal| ClientConfig {
            servers: servers.keys().filter_map(|name| address(name).parse().ok()).collect(),
            token: founding.token(&principal).parse().unwrap_or_default(),
        };
        let node = |number| {
            let name = format!("node-{number}");
            let spec = NodeSpec::new(
                name.parse().expect("it is a plain name"),
                address(&name),
                Resources::new(2048, world.number(1..=4)),
            );
            (name, Machine::new(world.clone(), history.clone(), spec))
        };
        let (nodes, forgets) = ((1..=world.number(1..=3)).map(node).collect::<BTreeMap<_, _>>(), world.chance(30));
        let settings = ServerSettings {
            node_expiry: NODE_EXPIRY,
            max_finished_applications: if forgets { 5 } else { 10_000 },
            snapshot_after_bytes: world.pick([8, 100, 2000, 100_000]).unwrap_or(100),
            hadoop: HadoopServerSettings { master_token_interval: world.millis(1000..=8000), ..Default::default() },
            ..ServerSettings::default()
        };
        tracing::info!(servers = count, nodes = nodes.len(), ?settings, "the cluster");
        Self {
            person: credential(Principal::Person { user: "sim".parse().expect("it is a plain name"), is_admin: true }),
            node_credential: credential(Principal::Node),
            replicas: Replicas::new(history.clone()),
            processes: Mutex::default(),
            members: Mutex::new(names.into_iter().collect()),
            founders: count,
            join_key: founding.join_key(),
            world,
            history,
            servers,
            nodes,
            forgets,
            settings,
        }
    }

    pub fn start_all(&self) {
        self.servers.keys().chain(self.nodes.keys()).for_each(|name| self.start(name));
    }

    pub fn admin(&self) -> Admin {
        let client = Client::new(self.world.process("clients", "admin").host(), &self.person).with_patience(None);
        Admin { client, history: self.history.clone() }
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers.keys().cloned().collect()
    }

    pub fn disk(&self, server: &str) -> Disk {
        self.servers[server].lock().disk.clone()
    }

    pub fn last_leader(&self) -> Option<String> {
        let mut latest_first = self.history.records().into_iter().rev();
        latest_first.find_map(|record| if let Event::Leader { name, .. } = record.event { Some(name) } else { None })
    }

    /// Starts a server on an empty folder, whatever it had.
    pub fn start_afresh(&self, name: &str) {
        self.process(name).kill();
        *self.servers[name].lock() = Folder::default();
        self.start(name);
    }

    pub fn process(&self, name: &str) -> Process {
        self.processes.lock()[name].clone()
    }

    /// Starts a server or an agent, unless it is running.
    pub fn start(&self, name: &str) {
        let mut processes = self.processes.lock();
        if processes.get(name).is_none_or(|process| !process.is_alive()) {
            let process = self.world.process(name, name);
            processes.insert(name.into(), process.clone());
            match self.servers.get(name) {
                Some(folder) if folder.lock().is_removed => process.kill(),
                Some(folder) => self.run_server(process, folder.clone()),
                None => self.run_agent(process, self.nodes[name].clone()),
            }
        }
    }

    fn run_server(&self, process: Process, folder: Arc<Mutex<Folder>>) {
        let (Folder { identity, disk, .. }, join_key) = (folder.lock().clone(), self.join_key.clone());
        let (host, settings, replicas, history) =
            (process.host(), self.settings.clone(), self.replicas.clone(), self.history.clone());
        process.host().detach(async move {
            let failure = async {
                let listener = host.listen(&address(process.name())).await?;
                let store = disk.mount(&process);
                let is_blank = hawser_raft::is_blank(&store)?;
                let identity = identity.filter(|_| !is_blank).unwrap_or_else(|| join_key.identity(&host));
                folder.lock().identity = Some(identity.clone());
                let server = Arc::new(Server::start(host, identity, store, settings).await?);
                let _serving = hawser_hadoop::on_server(&server, listener, Vec::new());
                replicas.watch(&process, &server);
                tokio::select! {
                    biased;
                    error = server.failure() => Err(error),
                    cause = server.dismissal() => Ok(cause),
                }
            };
            let ending = failure.await;
            folder.lock().is_removed = ending.is_ok();
            tracing::warn!(?ending, "the server has stopped");
            if let Some(cause) = ending.err().filter(|_| !disk.has_failed()) {
                history.violation(format_args!("{} stopped, though its disk is sound: {cause}", process.name()));
            }
            process.kill();
        });
    }

    fn run_agent(&self, process: Process, machine: Machine) {
        let (host, history) = (process.host(), self.history.clone());
        let connection = Connection::open(host.clone(), &self.node_credential);
        process.host().detach(async move {
            let failure = async {
                let listener = host.listen(&machine.spec.address).await?;
                let mut agent =
                    Agent::start(connection, machine.spec.clone(), machine.journal(), Arc::new(machine.clone()))
                        .await?;
                let _checking = host.spawn(machine.clone().report_to(agent.desk()));
                let listener = hawser_hadoop::on_node(&host, agent.desk(), Default::default(), listener);
                let _serving = host.spawn(host.clone().serve(listener, agent.routes()));
                Err::<(), _>(agent.failure().await)
            };
            if let Err(error) = failure.await {
                history.violation(format_args!("the agent of {} stopped: {error}", process.name()));
            }
            process.kill();
        });
    }

    /// Every replica must come to the same state, which holds nothing, and no container may be left on any machine.
    pub async fn check_at_rest(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        loop {
            let leftover = self
                .nodes
                .iter()
                .find(|(_, machine)| !machine.is_empty())
                .map(|(name, _)| format!("{name} has containers, or their files"));
            let Some(unrest) = leftover.or_else(|| self.replicas.unrest(&self.members.lock())) else { return };
            if Instant::now() > deadline {
                return self.history.violation(format_args!("after all the work has ended, {unrest}"));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}
