//! Containers as plain processes.
//!
//! Each has a supervisor: this same binary, in a session of its own, which outlives the agent, reaps the container's
//! whole tree, and writes its exit to a file. The supervisor reads a named pipe. A byte in the pipe stops or signals
//! the container, and the pipe losing its reader says that the supervisor is gone, so an agent needs no process id to
//! adopt one, and cannot mistake another process for it.

mod capture;
mod command;
mod folder;
mod hadoop;
mod localize;
mod retry;
mod supervisor;
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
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
use hawser_hadoop_wire::shuffle;
use hawser_host::Host;
use hawser_model::{
    ApplicationId, ContainerId, Exit, ExitCode, HadoopLaunch, LaunchSpec, MasterSpec, NodeSpec, Signal,
};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use crate::local::Local;
use crate::logs::LogFolder;
use crate::{Adopted, Executor, Process};
use folder::{ContainerFolder, STOP};
pub(crate) use hadoop::cache::trim_regularly;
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
    local: Local,
    node: NodeSpec,
    hawser_path: PathBuf,
    inherited: BTreeMap<String, String>,
    stop_grace: Duration,
}

impl Processes {
    pub fn new(host: Host, config: &NodeConfig, node: NodeSpec, logs: LogFolder, local: Local) -> io::Result<Self> {
        fs::create_dir_all(config.data.join(CONTAINERS))?;
        let conf_dir =
            config.hadoop.conf_dir.iter().map(|it| ("HADOOP_CONF_DIR".into(), it.to_string_lossy().into_owned()));
        let settings = Settings {
            containers: config.data.join(CONTAINERS).canonicalize()?,
            logs,
            local,
            node,
            hawser_path: std::env::current_exe()?,
            inherited: config
                .inherit_env
                .iter()
                .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
                .chain(conf_dir)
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

    /// What a container cannot override.
    fn own_variables(&self, id: ContainerId, is_native: bool) -> BTreeMap<String, String> {
        let (work, text) = (self.folder(id).work(), |path: &Path| path.to_string_lossy().into_owned());
        let config =
            (is_native && id.is_master()).then(|| ("HAWSER_CONFIG", text(&work.join(MasterSpec::CONFIG_FILE))));
        let own = [
            ("CONTAINER_ID", id.to_string()),
            ("HAWSER_APPLICATION_ID", id.application().to_string()),
            ("HAWSER_NODE", self.node.name.to_string()),
            (FOLDER_VARIABLE, text(&work)),
            ("PWD", text(&work)),
        ];
        own.into_iter().chain(config).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn hadoop_site(&self, permit: &Permit, launch: &HadoopLaunch) -> io::Result<stored::HadoopSite> {
        for (service, data) in &launch.service_data {
            shuffle::check_service(service).map_err(io::Error::other)?;
            let key = shuffle::key_in(data).map_err(io::Error::other)?;
            self.local
                .allow_shuffle(permit.id.application(), &stored::ShuffleAccess { user: permit.user.to_wire(), key })?;
        }
        let (host, port) = self.node.host_and_port();
        Ok(stored::HadoopSite {
            id: permit.id.to_wire(),
            user: permit.user.to_wire(),
            local_folder: self.local.0.clone().into_os_string().into_vec(),
            host: host.into(),
            port: port.into(),
            inherited_environment: self.inherited.clone(),
            fixed_environment: self.own_variables(permit.id, false),
        })
    }

    fn spawn(&self, permit: &Permit, mut launch: LaunchSpec) -> io::Result<ContainerFolder> {
        let (folder, hadoop) =
            (self.folder(permit.id), launch.hadoop().map(|it| self.hadoop_site(permit, it)).transpose()?);
        if hadoop.is_none() {
            let layers = [self.inherited.clone(), launch.environment, self.own_variables(permit.id, true)];
            launch.environment = layers.into_iter().flatten().collect();
        }
        let control = folder.create(&stored::Supervision {
            launch: launch.to_wire(),
            hawser_path: self.hawser_path.clone().into_os_string().into_vec(),
            log_folder: self.logs.create(permit.id)?.into_os_string().into_vec(),
            stop_grace_ms: self.stop_grace.to_wire(),
            size: permit.size.to_wire(),
            hadoop,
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
    async fn adopt(&self) -> io::Result<Vec<Adopted>> {
        let (settings, host) = (self.settings.clone(), self.host.clone());
        let adopt = move |(id, folder): (ContainerId, ContainerFolder)| {
            // The file is not synced, so a power cut may have taken it. The container is then gone too.
            let size =
                folder.read_supervision().ok().and_then(|it| Convert::from_wire(it.size).ok()).unwrap_or_default();
            Adopted { id, size, process: Box::new(Supervised { host: host.clone(), folder }) }
        };
        self.host
            .blocking(move || Ok(ContainerFolder::list(&settings.containers)?.into_iter().map(adopt).collect()))
            .await
    }

    async fn start(&self, permit: Permit, launch: LaunchSpec) -> io::Result<Box<dyn Process>> {
        let settings = self.settings.clone();
        let folder = self.host.blocking(move || settings.spawn(&permit, launch)).await?;
        Ok(Box::new(Supervised { host: self.host.clone(), folder }))
    }

    async fn discard(&self, containers: Vec<ContainerId>) -> io::Result<()> {
        let settings = self.settings.clone();
        self.host
            .blocking(move || {
                containers.into_iter().map(|id| settings.folder(id).remove(&settings.local)).fold(Ok(()), Result::and)
            })
            .await
    }

    async fn signal(&self, id: ContainerId, signal: Signal) -> io::Result<()> {
        let signal = match signal {
            Signal::Quit => rustix::process::Signal::QUIT,
            Signal::Terminate => rustix::process::Signal::TERM,
            Signal::Kill => rustix::process::Signal::KILL,
        };
        self.settings
            .folder(id)
            .open_control()?
            .map_or(Ok(()), |mut control| control.write_all(&[signal.as_raw() as u8]))
    }

    async fn clear(&self, applications: Option<Vec<ApplicationId>>) -> io::Result<()> {
        let local = self.settings.local.clone();
        self.host.blocking(move || local.clear(applications.as_deref())).await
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
            () = stop.cancelled() => drop(control.write_u8(STOP).await),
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
