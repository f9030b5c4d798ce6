//! A cluster of real processes, with a proxy before each server, and if wanted a disk under it and a clock in it that
//! can be made to fail.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use hawser_client::{Client, ClientConfig};
use hawser_config::{ServerConfig, Setting};
use hawser_dev::{ClusterSpec, DevCluster, Kind, Lifetime};
use hawser_host::Host;
use hawser_model::ContainerId;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use super::disk::FaultyDisk;
use super::marks::VCORES_PER_NODE;
use super::proxy::Proxies;
use crate::History;

#[derive(Clone, Debug)]
pub struct Setup {
    pub servers: u16,
    pub nodes: u16,
    /// Needed for power cuts and full disks. It takes the right to mount a FUSE file system.
    pub faulty_disks: bool,
    /// Needed for clock jumps. It takes libfaketime.
    pub faulty_clocks: bool,
    pub settings: Vec<Setting>,
    pub seed: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self { servers: 3, nodes: 2, faulty_disks: false, faulty_clocks: false, settings: Vec::new(), seed: 0 }
    }
}

/// Dropping it ends its processes, and then unmounts its disks.
pub struct RealCluster {
    dev: DevCluster,
    pub(super) disks: BTreeMap<String, FaultyDisk>,
    pub(super) proxies: Proxies,
    pub(super) has_faulty_clocks: bool,
    pub(super) node_expiry: Duration,
    /// How many faults are not yet mended.
    pub(super) under_way: AtomicUsize,
    client: Client,
    history: History,
    random: Mutex<Xoshiro256PlusPlus>,
}

pub(super) fn faketime_library() -> Option<PathBuf> {
    let folders = [
        format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH),
        "/usr/lib64".into(),
        "/usr/lib".into(),
        "/usr/local/lib".into(),
    ];
    folders.into_iter().map(|folder| Path::new(&folder).join("faketime/libfaketimeMT.so.1")).find(|path| path.exists())
}

impl RealCluster {
    /// Makes the cluster in `folder`, and returns once it is up. `hawser` is the binary to test.
    pub async fn start(hawser: PathBuf, folder: &Path, setup: &Setup) -> Result<Self> {
        let mut dev = DevCluster::at(&folder.join("cluster"), hawser, Lifetime::Tied)?;
        // Addresses of its own, so that nothing else takes a port while its server is down.
        let [a, b] = Host::system().random();
        let (front, back) = (Ipv4Addr::new(127, 1 + a % 250, b, 1), Ipv4Addr::new(127, 1 + a % 250, b, 2));
        let own = [
            "node-expiry=10s".into(),
            format!("vcores={VCORES_PER_NODE}"),
            "max-finished-applications=1000000".into(),
            "hadoop.master-token-interval=2s".into(),
            "health-interval=1s".into(),
            format!("log-store={}", std::path::absolute(folder.join("log-store"))?.display()),
        ];
        let settings =
            own.iter().map(|it| it.parse()).chain(setup.settings.iter().cloned().map(Ok)).collect::<Result<_, _>>()?;
        dev.create(&ClusterSpec {
            servers: setup.servers,
            nodes: setup.nodes,
            ip: front,
            settings,
            ..ClusterSpec::new(super::USER.parse()?)
        })
        .await?;

        let (mut disks, mut proxies) = (BTreeMap::new(), Proxies::new(dev.layout.clone()));
        for site in dev.layout.sites()? {
            let name = site.name;
            if setup.faulty_clocks {
                let (library, clock) =
                    (faketime_library().context("libfaketime is not installed")?, clock_file(&dev, &name));
                std::fs::write(&clock, "+0")?;
                let flags = ["FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_CACHE_DURATION", "NO_FAKE_STAT"]
                    .map(|flag| (flag, "1".into()));
                dev.environment.insert(
                    name.clone(),
                    [("LD_PRELOAD", library.into()), ("FAKETIME_TIMESTAMP_FILE", clock.into())]
                        .into_iter()
                        .chain(flags)
                        .collect(),
                );
            }
            if site.kind == Kind::Server {
                let public: SocketAddrV4 = site.address.as_str().parse()?;
                let hidden = SocketAddrV4::new(back, public.port());
                let config = std::fs::read_to_string(dev.layout.config(&name))?;
                std::fs::write(dev.layout.config(&name), config.replace(&public.to_string(), &hidden.to_string()))?;
                proxies.open(&name, public, hidden);
                if setup.faulty_disks {
                    disks.insert(name.clone(), FaultyDisk::mount_over(&dev.layout.data(&name), setup.seed)?);
                }
            }
        }
        let (client, random) = (dev.client()?, Mutex::new(SeedableRng::seed_from_u64(!setup.seed)));
        let node_expiry = ServerConfig::read(&dev.layout.config("server-1"))?.settings.node_expiry;
        let (history, under_way) = (History::begin(), AtomicUsize::new(0));
        let cluster = Self {
            dev,
            disks,
            proxies,
            has_faulty_clocks: setup.faulty_clocks,
            node_expiry,
            under_way,
            client,
            history,
            random,
        };
        cluster.dev.up().await?;
        for site in cluster.dev.layout.sites()? {
            cluster.restart(&site.name).await?;
        }
        Ok(cluster)
    }

    /// Starts a process, unless it is running.
    pub async fn restart(&self, name: &str) -> hawser_dev::Result<()> {
        self.dev.start(name).await?;
        // libfaketime names these after the process, and would leave them behind when that is killed.
        if let Some(pid) = self.dev.pid(name).await?.filter(|_| self.has_faulty_clocks) {
            for leftover in ["faketime_shm", "sem.faketime_sem"] {
                drop(std::fs::remove_file(format!("/dev/shm/{leftover}_{pid}")));
            }
        }
        Ok(())
    }

    /// For signals and logs.
    pub fn dev(&self) -> &DevCluster {
        &self.dev
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        Ok(ClientConfig::read(&self.dev.layout.client_config())?)
    }

    /// Its faults, and anything that went wrong in doing them.
    pub fn history(&self) -> &History {
        &self.history
    }

    pub(super) fn names(&self, kind: Kind) -> Vec<String> {
        self.dev.layout.names(kind).collect()
    }

    pub(super) fn pick<T>(&self, mut choices: Vec<T>) -> Option<T> {
        (!choices.is_empty()).then(|| choices.swap_remove(self.random.lock().random_range(0..choices.len())))
    }

    pub(super) fn last_words(&self, name: &str) -> String {
        let log = std::fs::read(self.dev.layout.log(name)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log[log.len().saturating_sub(2000)..]);
        Vec::from_iter(log.lines().rev().take(3)).into_iter().rev().collect::<Vec<_>>().join(" | ")
    }

    /// The processes inside this cluster's containers, each with its container and its node.
    pub(super) fn container_processes(&self) -> Vec<(i32, ContainerId, String)> {
        let inside = |process: procfs::process::Process| {
            let environment = process.environ().ok()?;
            let variable = |name: &str| environment.get(OsStr::new(name))?.to_str();
            Path::new(variable("HAWSER_CONTAINER_DIR")?)
                .starts_with(self.dev.layout.0.canonicalize().ok()?)
                .then_some(())?;
            Some((process.pid, variable("CONTAINER_ID")?.parse().ok()?, variable("HAWSER_NODE")?.to_owned()))
        };
        procfs::process::all_processes().into_iter().flatten().flatten().filter_map(inside).collect()
    }

    /// Between faults, every process must be running.
    pub(super) async fn check_all_run(&self) -> Result<()> {
        for name in [self.names(Kind::Server), self.names(Kind::Node)].concat() {
            if self.dev.pid(&name).await?.is_none() && self.under_way.load(Relaxed) == 0 {
                self.history.violation(format_args!("{name} stopped by itself: {}", self.last_words(&name)));
            }
        }
        Ok(())
    }

    pub(super) async fn check_no_orphans(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while let Some((pid, container, node)) =
            self.container_processes().pop().filter(|_| !self.history.has_violation())
        {
            if Instant::now() > deadline {
                self.history.violation(format_args!("process {pid} of {container} is orphaned on {node}"));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

pub(super) fn clock_file(dev: &DevCluster, name: &str) -> PathBuf {
    dev.layout.0.join(format!("{name}.clock"))
}
