//! An agent on a real machine.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hawser_client::Connection;
use hawser_config::NodeConfig;
use hawser_host::{FolderLock, Host, Listener, Task};
use hawser_model::NodeSpec;

use crate::cache::trim_regularly;
use crate::health::Health;
use crate::local::{Local, make_passage};
use crate::logs::{self, Collector, LogFolder, LogStore, Pages};
use crate::machine::Machine;
use crate::process::{Processes, Site};
use crate::services::{Jvm, Services};
use crate::shuffle::Shuffle;
use crate::{Agent, Desk, Error, FileJournal, http, image};

/// A start takes milliseconds, unless a disk hangs or an auxiliary service does not answer.
const RETIRE_WAIT: Duration = Duration::from_secs(5);

/// Dropping it stops the agent, and none of its containers.
pub struct Node {
    agent: Agent,
    _tasks: Vec<Task>,
    _lock: FolderLock,
}

impl Node {
    /// `edges` may take further protocols off the node's port, and gives back the rest.
    pub async fn start(
        host: Host,
        mut config: NodeConfig,
        edges: impl FnOnce(&Host, Desk, Services, Box<dyn Listener>) -> Box<dyn Listener>,
    ) -> io::Result<Self> {
        let lock = take_data_folder(&config.data)?;
        // Containers are told paths in it.
        config.data = config.data.canonicalize()?;
        let listener = host.listen(config.listen.as_str()).await?;
        let unsuitable = |error| io::Error::new(io::ErrorKind::InvalidInput, error);
        let machine = Machine::survey(&config).map_err(unsuitable)?;
        let mut spec = describe(&config, &machine).await?;
        let (local, store) = (Local::of(&config, &spec.name), LogStore::new(&config).map(Arc::new));
        let logs = LogFolder { root: config.data.join("logs"), is_collected: store.is_some() };
        let (services, jvm) = (Services::new(&config), Jvm::prepare(&config, &local.disks)?);
        local
            .disks
            .iter()
            .chain([&logs.root])
            .try_for_each(|folder| machine.accounts.check_reach(folder))
            .map_err(unsuitable)?;
        let health = Health::start(&host, &config.health, &config.data, &local.disks).await;
        spec.problem = health.problem();
        let why_no_cgroups = machine.why_no_cgroups.clone();
        let servers = Connection::open_remembering(host.clone(), &config.cluster, Some(config.data.join("servers")));
        let site = Site {
            config: config.clone(),
            node: spec.clone(),
            machine,
            disks: health.disks.clone(),
            local: local.clone(),
            logs: logs.clone(),
            services: services.clone(),
            servers: servers.clone(),
            hawser_path: std::env::current_exe()?,
        };
        let executor = Arc::new(Processes::new(host.clone(), site, health.launches.clone())?);
        let shuffle = Shuffle::new(host.clone(), local.clone(), spec.host_and_port().1);
        let journal = Box::new(FileJournal { host: host.clone(), path: config.data.join("journal") });
        tracing::info!(name = %spec.name, address = spec.address, capacity = %spec.capacity, executor = spec.executor, why_no_cgroups, "node started");
        let agent = Agent::start(servers, spec, journal, executor).await?;
        let routes =
            agent.routes().add_service(logs::service(host.clone(), logs.clone(), store.clone(), agent.window()));
        let listener = edges(&host, agent.desk(), services, listener);
        let listener = http::divert(&host, listener, shuffle, Pages::new(host.clone(), logs.clone(), agent.window()));
        let collector = store.map(|store| Collector {
            host: host.clone(),
            folder: logs.clone(),
            local: local.clone(),
            store,
            window: agent.window(),
            address: config.advertise.to_string(),
        });
        let images = config.data.join(image::CACHE);
        let mut tasks = vec![
            host.spawn(health.report_to(agent.desk())),
            host.spawn(trim_regularly(host.clone(), move || vec![images.clone()], config.isolation.images.cache_size)),
            host.spawn(trim_regularly(host.clone(), move || local.lasting_caches(), config.hadoop.cache_size)),
            host.spawn(host.clone().serve(listener, routes)),
            host.spawn(logs.expire_regularly(host.clone(), config.log_retention, agent.window())),
        ];
        tasks.extend(collector.map(|it| host.spawn(it.run())));
        tasks.extend(jvm.map(|it| host.spawn(it.keep_running())));
        Ok(Self { agent, _tasks: tasks, _lock: lock })
    }

    /// Finishes the starts that are under way, so that dropping it costs no container.
    pub async fn retire(self) {
        drop(tokio::time::timeout(RETIRE_WAIT, self.agent.desk().retire()).await);
    }

    /// Waits until the node can go on no longer, and gives the cause.
    pub async fn failure(&mut self) -> Error {
        self.agent.failure().await
    }
}

/// Containers' accounts pass through it, on the way to their own folders.
fn take_data_folder(data: &Path) -> io::Result<FolderLock> {
    let make = || match data.try_exists()? {
        true => Ok(()),
        false => DirBuilder::new().recursive(true).mode(0o711).create(data).and_then(|()| make_passage(data)),
    };
    make().map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", data.display())))?;
    let lock = FolderLock::take(data)?;
    // Whoever could open it could lock it, and so keep the next agent from starting.
    std::fs::set_permissions(data.join("lock"), Permissions::from_mode(0o600)).map(|()| lock)
}

async fn describe(config: &NodeConfig, machine: &Machine) -> io::Result<NodeSpec> {
    let host_name = || rustix::system::uname().nodename().to_string_lossy().parse().map_err(io::Error::other);
    let name = config.name.clone().map_or_else(host_name, Ok)?;
    let mut spec = NodeSpec {
        rack: config.rack.clone().unwrap_or_default(),
        partition: config.label.clone(),
        executor: machine.executor(),
        attributes: config.attributes.clone(),
        ..NodeSpec::new(name, config.advertise.to_string(), machine.capacity.clone())
    };
    if let (None, Some(script)) = (&config.rack, &config.topology_script) {
        spec.rack = hawser_host::ask_topology_script(script, spec.host_and_port().0)
            .await?
            .parse()
            .map_err(io::Error::other)?;
    }
    Ok(spec)
}
