//! An agent on a real machine.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use hawser_client::Connection;
use hawser_config::NodeConfig;
use hawser_host::{FolderLock, Host, Task};
use hawser_model::NodeSpec;

use crate::logs::{self, LogFolder};
use crate::process::Processes;
use crate::{Agent, Error, FileJournal};

/// Dropping it stops the agent, and none of its containers.
pub struct Node {
    agent: Agent,
    _tasks: [Task; 2],
    _lock: FolderLock,
}

impl Node {
    pub async fn start(host: Host, config: NodeConfig) -> io::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&config.data);
        made.map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", config.data.display())))?;
        let lock = FolderLock::take(&config.data)?;
        let listener = host.listen(config.listen.as_str()).await?;
        let host_name = || rustix::system::uname().nodename().to_string_lossy().parse().map_err(io::Error::other);
        let spec = NodeSpec {
            name: config.name.clone().map_or_else(host_name, Ok)?,
            address: config.advertise.to_string(),
            rack: config.rack.clone(),
            partition: config.label.clone(),
            capacity: config.capacity.clone(),
        };
        let logs = LogFolder(config.data.join("logs"));
        let executor = Arc::new(Processes::new(host.clone(), &config, spec.name.clone(), logs.clone())?);
        let journal = Box::new(FileJournal { host: host.clone(), path: config.data.join("journal") });
        tracing::info!(name = %spec.name, address = spec.address, capacity = %spec.capacity, "node started");
        let agent = Agent::start(Connection::open(host.clone(), &config.cluster), spec, journal, executor).await?;
        let routes = agent.routes().add_service(logs::service(host.clone(), logs.clone(), agent.window()));
        let tasks = [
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
