//! Containers as plain processes.
//!
//! Each has a supervisor: this same binary, in a session of its own, which outlives the agent, reaps the container's
//! whole tree, and writes its exit to a file. The supervisor reads a named pipe. A byte in the pipe stops the
//! container, and the pipe losing its reader says that the supervisor is gone, so an agent needs no process id to
//! adopt one, and cannot mistake another process for it.

mod capture;
mod folder;
mod localize;
mod supervisor;
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hawser_api::token::Permit;
use hawser_api::{Convert, stored};
use hawser_config::NodeConfig;
use hawser_host::Host;
use hawser_model::{ContainerId, Exit, ExitCode, LaunchSpec, MasterSpec, NodeName};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use crate::logs::LogFolder;
use crate::{Executor, Process};
use folder::ContainerFolder;
pub use supervisor::supervise;

/// The `hawser` subcommand that calls [`supervise`] with its one argument.
pub const SUPERVISOR_COMMAND: &str = "supervise";
const CONTAINERS: &str = "containers";
/// Its value is unique to a container, so it also marks that container's processes.
const FOLDER_VARIABLE: &str = "HAWSER_CONTAINER_DIR";

#[derive(Clone)]
pub(crate) struct Processes {
    host: Host,
    settings: Arc<Settings>,
}

struct Settings {
    containers: PathBuf,
    logs: LogFolder,
    node: NodeName,
    hawser_path: PathBuf,
    inherited: BTreeMap<String, String>,
    stop_grace: Duration,
}

impl Processes {
    pub fn new(host: Host, config: &NodeConfig, node: NodeName, logs: LogFolder) -> io::Result<Self> {
        fs::create_dir_all(config.data.join(CONTAINERS))?;
        let settings = Settings {
            containers: config.data.join(CONTAINERS).canonicalize()?,
            logs,
            node,
            hawser_path: std::env::current_exe()?,
            inherited: config
                .inherit_env
                .iter()
                .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
                .collect(),
            stop_grace: config.stop_grace,
        };
        Ok(Self { host, settings: Arc::new(settings) })
    }
}

impl Settings {
    fn folder(&self, id: ContainerId) -> ContainerFolder {
        ContainerFolder(self.containers.join(id.to_string()))
    }

    fn environment(&self, permit: &Permit, asked: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let (id, text) = (permit.id, |path: &Path| path.to_string_lossy().into_owned());
        let (folder, mut environment) = (self.folder(id), self.inherited.clone());
        environment.extend(asked);
        let config = id.is_master().then(|| ("HAWSER_CONFIG", text(&folder.work().join(MasterSpec::CONFIG_FILE))));
        let own = [
            ("CONTAINER_ID", id.to_string()),
            ("HAWSER_APPLICATION_ID", id.application().to_string()),
            ("HAWSER_NODE", self.node.to_string()),
            (FOLDER_VARIABLE, text(&folder.work())),
            ("PWD", text(&folder.work())),
        ];
        environment.extend(own.into_iter().chain(config).map(|(name, value)| (name.to_owned(), value)));
        environment
    }

    fn spawn(&self, permit: &Permit, mut launch: LaunchSpec) -> io::Result<ContainerFolder> {
        let folder = self.folder(permit.id);
        launch.environment = self.environment(permit, launch.environment);
        let control = folder.create(&stored::Supervision {
            launch: launch.to_wire(),
            hawser_path: self.hawser_path.clone().into_os_string().into_vec(),
            log_folder: self.logs.create(permit.id)?.into_os_string().into_vec(),
            stop_grace_ms: self.stop_grace.to_wire(),
        })?;
        // The very binary that is running, even if an upgrade has replaced its file.
        let mut supervisor = std::process::Command::new("/proc/self/exe");
        supervisor.arg0(&self.hawser_path).arg(SUPERVISOR_COMMAND).arg(&folder.0).env_clear();
        supervisor.stdin(control).stdout(Stdio::null()).stderr(Stdio::null());
        // tokio reaps a child that is dropped.
        tokio::process::Command::from(supervisor).spawn().map(|_| folder)
    }
}

#[async_trait]
impl Executor for Processes {
    async fn adopt(&self) -> io::Result<Vec<(ContainerId, Box<dyn Process>)>> {
        let settings = self.settings.clone();
        let found = self.host.blocking(move || ContainerFolder::list(&settings.containers)).await?;
        Ok(found
            .into_iter()
            .map(|(id, folder)| (id, Box::new(Supervised { host: self.host.clone(), folder }) as _))
            .collect())
    }

    async fn start(&self, permit: Permit, launch: LaunchSpec) -> io::Result<Box<dyn Process>> {
        let settings = self.settings.clone();
        let folder = self.host.blocking(move || settings.spawn(&permit, launch)).await?;
        Ok(Box::new(Supervised { host: self.host.clone(), folder }))
    }

    async fn discard(&self, containers: Vec<ContainerId>) -> io::Result<()> {
        let settings = self.settings.clone();
        self.host
            .blocking(move || containers.into_iter().map(|id| settings.folder(id).remove()).fold(Ok(()), Result::and))
            .await
    }
}

struct Supervised {
    host: Host,
    folder: ContainerFolder,
}

impl Supervised {
    async fn outlive_supervisor(&self, stop: &CancellationToken) -> io::Result<()> {
        let Some(control) = self.folder.open_control()? else { return Ok(()) };
        let mut control = pipe::Sender::from_file(control)?;
        tokio::select! {
            biased;
            gone = control.ready(Interest::ERROR) => return gone.map(drop),
            // It fails only if the supervisor has just gone.
            () = stop.cancelled() => drop(control.write_u8(0).await),
        }
        control.ready(Interest::ERROR).await.map(drop)
    }

    /// A supervisor that was killed has written no exit, and has left its processes behind.
    fn collect(folder: &ContainerFolder) -> io::Result<Exit> {
        if let Some(exit) = folder.read_exit()? {
            return Ok(exit);
        }
        tree::kill_marked(FOLDER_VARIABLE, &folder.work());
        Ok(Exit::new(ExitCode::ABORTED, "its supervisor was killed, or its machine restarted"))
    }
}

#[async_trait]
impl Process for Supervised {
    /// A fault here, such as a want of descriptors, says nothing of the container, so it is never taken for an end.
    async fn wait(self: Box<Self>, stop: CancellationToken) -> Exit {
        loop {
            let folder = self.folder.clone();
            let exit = async {
                self.outlive_supervisor(&stop).await?;
                self.host.blocking(move || Self::collect(&folder)).await
            };
            match exit.await {
                Ok(exit) => return exit,
                Err(error) => tracing::warn!(folder = %self.folder.0.display(), %error, "cannot watch a container"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Stops every container of the node whose data folder this is, and waits until they are gone. It needs no agent.
pub async fn stop_all_containers(host: &Host, data: &Path) -> io::Result<()> {
    let containers = match data.join(CONTAINERS).canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        containers => containers?,
    };
    let stop = CancellationToken::new();
    stop.cancel();
    let found = ContainerFolder::list(&containers)?.into_iter();
    futures_util::future::join_all(
        found.map(|(_, folder)| Box::new(Supervised { host: host.clone(), folder }).wait(stop.clone())),
    )
    .await;
    Ok(())
}
