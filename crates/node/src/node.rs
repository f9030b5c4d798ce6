//! An agent on a real machine.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use hawser_client::Connection;
use hawser_config::NodeConfig;
use hawser_host::{FolderLock, Host, Listener, Task};
use hawser_model::NodeSpec;

use crate::local::Local;
use crate::logs::{self, LogFolder};
use crate::process::{Processes, trim_regularly};
use crate::shuffle::Shuffle;
use crate::{Agent, Desk, Error, FileJournal};

/// Dropping it stops the agent, and none of its containers.
pub struct Node {
    agent: Agent,
    _tasks: [Task; 3],
    _lock: FolderLock,
}

impl Node {
    /// `edges` may take further protocols off the node's port, and gives back the rest.
    pub async fn start(
        host: Host,
        config: NodeConfig,
        edges: impl FnOnce(&Host, Desk, Box<dyn Listener>) -> Box<dyn Listener>,
    ) -> io::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&config.data);
        made.map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", config.data.display())))?;
        let lock = FolderLock::take(&config.data)?;
        let listener = host.listen(config.listen.as_str()).await?;
        let host_name = || rustix::system::uname().nodename().to_string_lossy().parse().map_err(io::Error::other);
        let mut spec = NodeSpec {
            rack: config.rack.clone().unwrap_or_default(),
            partition: config.label.clone(),
            ..NodeSpec::new(
                config.name.clone().map_or_else(host_name, Ok)?,
                config.advertise.to_string(),
                config.capacity.clone(),
            )
        };
        if let (None, Some(script)) = (&config.rack, &config.topology_script) {
            spec.rack = hawser_host::ask_topology_script(script, spec.host_and_port().0)
                .await?
                .parse()
                .map_err(io::Error::other)?;
        }
        // Containers are told these paths.
        let data = config.data.canonicalize()?;
        let (logs, local) = (LogFolder(data.join("logs")), Local(data.join("local")));
        let executor = Arc::new(Processes::new(host.clone(), &config, spec.clone(), logs.clone(), local.clone())?);
        let shuffle = Shuffle::new(host.clone(), local.clone(), spec.host_and_port().1);
        let journal = Box::new(FileJournal { host: host.clone(), path: config.data.join("journal") });
        tracing::info!(name = %spec.name, address = spec.address, capacity = %spec.capacity, "node started");
        let agent = Agent::start(Connection::open(host.clone(), &config.cluster), spec, journal, executor).await?;
        let routes = agent.routes().add_service(logs::service(host.clone(), logs.clone(), agent.window()));
        let listener = edges(&host, agent.desk(), listener);
        let listener =
            host.divert(listener, hawser_hadoop_wire::shuffle::GREETING, move |socket| shuffle.clone().serve(socket));
        let tasks = [
            host.spawn(trim_regularly(host.clone(), local, config.hadoop.cache_size)),
            host.spawn(host.clone().serve(listener, routes)),
            host.spawn(logs.expire_regularly(host.clone(), config.log_retention, agent.window())),
        ];
        Ok(Self { agent, _tasks: tasks, _lock: lock })
    }

    /// Waits until the node can go on no longer, and gives the cause.
    pub async fn failure(&mut self) -> Error {
        self.agent.failure().await
    }
}
