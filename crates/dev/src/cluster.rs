//! A whole cluster on loopback, one process for each server and node.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::future::Future;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hawser_client::Client;
use hawser_config::{Address, ClientConfig, Setting};
use hawser_host::Host;
use hawser_model::{Invalid, NodeState, QueueTree, User, require};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::process::{self, Daemon, POLL_EVERY};
use crate::{Error, Kind, Layout, Result, Site, init};

const READY_TIMEOUT: Duration = Duration::from_secs(60);
/// Below the kernel's ephemeral ports, one of which a stopped server could find taken by some client's socket.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
/// The cluster has one user, and its nodes share a machine, so none can offer what it finds there.
const NODE_SETTINGS: [&str; 4] = ["run-as=agent", "memory=8G", "vcores=8", "disk-min-free=64M"];

#[derive(Clone, Debug)]
pub struct ClusterSpec {
    pub servers: u16,
    pub nodes: u16,
    pub ip: Ipv4Addr,
    /// Servers take this port and the next ones, then nodes do. Without it, free ones are found.
    pub first_port: Option<u16>,
    pub admin: User,
    pub settings: Vec<Setting>,
    pub queues: QueueTree,
}

impl ClusterSpec {
    /// Three servers and two nodes, which are lost after 10 seconds of silence.
    pub fn new(admin: User) -> Self {
        let settings = vec!["node-expiry=10s".parse().expect("it is a valid setting")];
        Self {
            servers: 3,
            nodes: 2,
            ip: Ipv4Addr::LOCALHOST,
            first_port: None,
            admin,
            settings,
            queues: QueueTree::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// The processes run until they are stopped.
    Detached,
    /// They end, with their containers, when this handle is dropped or its process dies.
    Tied,
}

pub struct DevCluster {
    pub layout: Layout,
    /// By the name of a process: what is added to its environment whenever it is started.
    pub environment: BTreeMap<String, Vec<(&'static str, OsString)>>,
    host: Host,
    hawser: PathBuf,
    lifetime: Lifetime,
    daemons: Mutex<Vec<Daemon>>,
}

fn address(ip: Ipv4Addr, port: u16) -> Address {
    SocketAddrV4::new(ip, port).to_string().parse().expect("it has a host and a port")
}

fn check_free(ip: Ipv4Addr, port: u16) -> io::Result<()> {
    TcpListener::bind((ip, port))
        .map(drop)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {ip}:{port}: {error}")))
}

impl DevCluster {
    /// `hawser` is the binary that the processes run.
    pub fn at(folder: &Path, hawser: PathBuf, lifetime: Lifetime) -> io::Result<Self> {
        let layout = Layout(std::path::absolute(folder)?);
        Ok(Self {
            layout,
            environment: BTreeMap::new(),
            host: Host::system(),
            hawser,
            lifetime,
            daemons: Mutex::default(),
        })
    }

    /// Makes the cluster's files, and starts nothing.
    pub async fn create(&self, spec: &ClusterSpec) -> Result<()> {
        require!(spec.ip.is_loopback(), "a development cluster listens on loopback only, and {} is not that", spec.ip);
        let count = spec.servers.saturating_add(spec.nodes);
        let all_free = |first: u16| -> Result<u16> {
            let end = first.checked_add(count).filter(|_| first > 0);
            let end = end.ok_or_else(|| Invalid(format!("there are not {count} ports from {first} on")))?;
            Ok((first..end).try_for_each(|port| check_free(spec.ip, port)).map(|()| first)?)
        };
        let random_port = || PORTS.start + (self.host.random_u64() % PORTS.len() as u64) as u16;
        let first = match spec.first_port {
            Some(first) => all_free(first)?,
            None => (0..100).find_map(|_| all_free(random_port()).ok()).map_or_else(|| all_free(random_port()), Ok)?,
        };
        let servers: Vec<_> =
            (0..spec.servers).map(|it| (format!("server-{}", it + 1), address(spec.ip, first + it))).collect();
        let own = NODE_SETTINGS.iter().map(|it| it.parse().expect("it is a valid setting"));
        let settings = Vec::from_iter(own.chain(spec.settings.iter().cloned()));
        init(&self.host, &self.layout, &servers, spec.admin.clone(), &settings, spec.queues.clone()).await?;
        (spec.servers..count).try_for_each(|it| self.layout.add_node(address(spec.ip, first + it)).map(drop))
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.host.clone(), &ClientConfig::read(&self.layout.client_config())?))
    }

    pub fn site(&self, name: &str) -> Result<Site> {
        let sites = self.layout.sites()?;
        let names = || sites.iter().map(|site| &*site.name).collect::<Vec<_>>().join(", ");
        Ok(sites
            .iter()
            .find(|site| site.name == name)
            .cloned()
            .ok_or_else(|| Invalid(format!("there is no {name}; there are {}", names())))?)
    }

    /// `None` when it is stopped.
    pub async fn pid(&self, name: &str) -> Result<Option<i32>> {
        Ok(process::running(&self.layout.data(name)).await?)
    }

    /// Does nothing to a process that is stopped.
    pub async fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        self.pid(name).await?.map_or(Ok(()), |pid| Ok(process::send(pid, signal)?))
    }

    /// Starts what is stopped, and returns once there is a leader and every process has joined it.
    pub async fn up(&self) -> Result<()> {
        self.layout.write_hadoop_conf()?;
        loop {
            let sites = Vec::from_iter(self.layout.sites()?.into_iter().filter(|site| !self.is_removed(&site.name)));
            let started: Vec<_> = sites.iter().map(|site| site.name.as_str()).collect();
            let ready = async {
                self.start_all(&sites).await?;
                self.unless_one_exits(&started, self.joined(&sites)).await
            };
            match ready.await {
                // It was removed while it was down, and has only now been told.
                Err(Error::Exited { name, .. }) if self.is_removed(&name) => {}
                result => return result,
            }
        }
    }

    /// Whether it is a server that knows that it is a member no more.
    pub fn is_removed(&self, name: &str) -> bool {
        hawser_server::folder::removal(&self.layout.data(name)).is_some()
    }

    /// Starts one process if it is stopped, and returns once it listens.
    pub async fn start(&self, name: &str) -> Result<()> {
        self.start_all(&[self.site(name)?]).await
    }

    /// Stops one process. A node's containers run on.
    pub async fn stop(&self, name: &str) -> Result<()> {
        Ok(process::stop(&self.layout.data(&self.site(name)?.name)).await?)
    }

    /// Starts a new server, which waits to be made a member.
    pub async fn add_server(&self) -> Result<Site> {
        let site = self.layout.add_server(self.next_address()?)?;
        self.start(&site.name).await.map(|()| site)
    }

    pub fn next_address(&self) -> Result<Address> {
        let sites = self.layout.sites()?;
        let taken = sites.iter().filter_map(|site| site.address.as_str().parse::<SocketAddrV4>().ok()).max();
        let last = taken.ok_or_else(|| Invalid("this is not a development cluster".into()))?;
        let port = (last.port()..=u16::MAX).skip(1).find(|&port| check_free(*last.ip(), port).is_ok());
        Ok(address(*last.ip(), port.ok_or_else(|| Invalid("no port is free".into()))?))
    }

    /// Adds a node, and returns once it has joined.
    pub async fn add_node(&self) -> Result<Site> {
        let site = self.layout.add_node(self.next_address()?)?;
        self.start(&site.name).await?;
        self.unless_one_exits(&[&site.name], self.joined(std::slice::from_ref(&site))).await?;
        Ok(site)
    }

    /// Ends every process and every container, and keeps the data.
    pub async fn down(&self) -> Result<()> {
        require!(self.layout.exists(), "there is no cluster in {}", self.layout.0.display());
        // By name alone, so that a mistake in a file does not keep a process up.
        for kind in [Kind::Node, Kind::Server] {
            for name in self.layout.names(kind).collect::<Vec<_>>() {
                process::stop(&self.layout.data(&name)).await?;
                hawser_node::stop_all_containers(&self.host, &self.layout.data(&name)).await?;
            }
        }
        Ok(())
    }

    async fn start_all(&self, sites: &[Site]) -> Result<()> {
        self.daemons.lock().retain_mut(|daemon| matches!(daemon.child.try_wait(), Ok(None)));
        let mut started = Vec::new();
        for site in sites {
            if self.pid(&site.name).await?.is_none() {
                let mut command = Command::new(&self.hawser);
                command.envs(self.environment.get(&site.name).cloned().unwrap_or_default());
                let mut daemons = self.daemons.lock();
                daemons.extract_if(.., |daemon| daemon.name == site.name).for_each(|mut former| former.reap());
                daemons.push(Daemon::spawn(command, &self.layout, site, self.lifetime)?);
                started.push(site);
            }
        }
        let listening = async {
            for site in &started {
                // Not by connecting: a stranger on the port would answer too.
                while !self.pid(&site.name).await?.is_some_and(process::listens) {
                    sleep(POLL_EVERY).await;
                }
            }
            Ok(())
        };
        self.unless_one_exits(&started.iter().map(|site| site.name.as_str()).collect::<Vec<_>>(), listening).await
    }

    async fn joined(&self, sites: &[Site]) -> Result<()> {
        let client = self.client()?.with_patience(None);
        loop {
            let (nodes, status) = (client.nodes().await?, client.status().await?);
            let has_joined = |site: &Site| match site.kind {
                // One that has no data yet is ready as soon as it listens.
                Kind::Server => status.servers.iter().all(|it| {
                    it.name != site.name || it.own.as_ref().map_or_else(|cause| cause.contains("no data"), |_| true)
                }),
                Kind::Node => nodes
                    .iter()
                    .any(|it| it.spec.name.as_str() == site.name && it.state != NodeState::Lost && !it.silent),
            };
            if status.leader.is_some() && sites.iter().all(has_joined) {
                return Ok(());
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn unless_one_exits(&self, names: &[&str], ready: impl Future<Output = Result<()>>) -> Result<()> {
        let check = || {
            self.daemons
                .lock()
                .iter_mut()
                .filter(|it| names.contains(&&*it.name))
                .try_for_each(|it| it.check(&self.layout))
        };
        let exits = async {
            while check().is_ok() {
                sleep(POLL_EVERY).await;
            }
            check()
        };
        let late = || {
            Error::Io(io::Error::other(format!(
                "the cluster is not ready after {READY_TIMEOUT:?}; see the logs in {}",
                self.layout.0.display()
            )))
        };
        tokio::select! {
            biased;
            exited = exits => exited,
            ready = timeout(READY_TIMEOUT, ready) => ready.map_err(|_| late())?,
        }
    }
}

impl Drop for DevCluster {
    fn drop(&mut self) {
        let daemons = self.daemons.get_mut();
        if self.lifetime == Lifetime::Tied {
            for daemon in daemons.iter_mut() {
                daemon.child.stdin = None;
                if matches!(daemon.child.try_wait(), Ok(None)) {
                    drop(process::send(daemon.child.id() as i32, Signal::CONT));
                }
            }
            daemons.iter_mut().for_each(Daemon::reap);
        }
    }
}
