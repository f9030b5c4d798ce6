//! Containers on a real machine.
//!
//! Each has a supervisor: this same binary, in a session of its own, which outlives the agent, holds the container to
//! its limits, reaps its whole tree, and writes its exit to a file. The supervisor reads orders from a named pipe, and
//! the pipe losing its reader says that it is gone. So an agent needs no process id to adopt a container, and cannot
//! mistake another process for it.

mod capture;
mod command;
mod enclosure;
mod family;
mod folder;
mod guard;
mod hadoop;
mod localize;
mod nursery;
mod orders;
mod retry;
mod rights;
mod scratch;
mod site;
mod supervised;
mod supervisor;
mod tree;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use hawser_api::Convert;
use hawser_api::token::Permit;
use hawser_host::Host;
use hawser_model::{ApplicationId, ContainerId, Exit, ExitCode, LaunchSpec, Resources, Signal};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::health::Launches;
use crate::local::make_private;
use crate::{Adopted, Executor, Process};
use folder::ContainerFolder;
use nursery::Nursery;
pub use nursery::supervise;
use orders::Order;
pub(crate) use site::Site;
use supervised::Supervised;
pub use supervised::stop_all_containers;

/// The `hawser` subcommand that calls [`supervise`] with its one argument.
pub const SUPERVISOR_COMMAND: &str = "supervise";
const CONTAINERS: &str = "containers";
/// Its value is unique to a container, so it also marks that container's processes.
const FOLDER_VARIABLE: &str = "HAWSER_CONTAINER_DIR";
/// Begins the diagnostics of a container that its supervisor could not start through no fault of its own.
const NODES_FAULT: &str = "the node cannot start it: ";

fn nodes_fault(error: io::Error) -> io::Error {
    io::Error::other(format!("{NODES_FAULT}{error}"))
}

fn not_started(error: io::Error) -> Exit {
    Exit::new(ExitCode::NOT_STARTED, error.to_string())
}

pub(crate) struct Processes {
    host: Host,
    shared: Arc<Shared>,
}

struct Shared {
    site: Site,
    nursery: Nursery,
    launches: Arc<Launches>,
    /// Resizes that came before their container had a pipe.
    early_orders: Mutex<BTreeMap<ContainerId, Order>>,
}

impl Processes {
    pub fn new(host: Host, site: Site, launches: Arc<Launches>) -> io::Result<Self> {
        tree::check_kernel()?;
        make_private(&site.config.data.join(CONTAINERS), None)?;
        let nursery = Nursery::new(site.hawser_path.clone(), site.config.data.clone());
        Ok(Self { host, shared: Arc::new(Shared { site, nursery, launches, early_orders: Mutex::default() }) })
    }

    fn running(&self, id: ContainerId) -> Box<dyn Process> {
        let site = &self.shared.site;
        let supervised = Supervised { host: self.host.clone(), folder: site.folder(id), growth: site.disks.growth() };
        Box::new(Running { id, supervised, shared: self.shared.clone() })
    }
}

impl Shared {
    fn start(&self, permit: &Permit, launch: LaunchSpec) -> io::Result<()> {
        let mut control = self.site.set_up(permit, launch)?;
        self.early_orders.lock().remove(&permit.id).map_or(Ok(()), |order| control.write_all(&order.encode()))?;
        self.nursery.supervise(permit.id, &control)
    }

    /// Whether there was a supervisor to tell.
    fn tell(&self, id: ContainerId, order: &Order) -> io::Result<bool> {
        let control = self.site.folder(id).open_control()?;
        control.map_or(Ok(false), |mut control| control.write_all(&order.encode()).map(|()| true))
    }
}

#[async_trait]
impl Executor for Processes {
    async fn adopt(&self) -> io::Result<Vec<Adopted>> {
        let shared = self.shared.clone();
        let find = move || {
            let adopt = |(id, folder): (ContainerId, ContainerFolder)| {
                // The file is not synced, so a power cut may have taken it. The container is then gone too.
                let supervision = folder.read_supervision().unwrap_or_default();
                if folder.read_exit()?.is_none() {
                    shared.site.machine.gpus.note_held(id, supervision.gpus);
                }
                Ok((id, Resources::from_wire(supervision.size).unwrap_or_default()))
            };
            ContainerFolder::list(&shared.site.config.data.join(CONTAINERS))?.into_iter().map(adopt).collect()
        };
        let found: Vec<_> = self.host.blocking(find).await?;
        Ok(found.into_iter().map(|(id, size)| Adopted { id, size, process: self.running(id) }).collect())
    }

    async fn start(&self, permit: Permit, launch: LaunchSpec) -> io::Result<Box<dyn Process>> {
        let (shared, id) = (self.shared.clone(), permit.id);
        if let Some(hadoop) = launch.hadoop() {
            shared.site.services.introduce(&self.host, id.application(), &permit.user, &hadoop.service_data).await?;
        }
        let process = self.running(id);
        self.host.blocking(move || shared.start(&permit, launch)).await.map(|()| process).inspect_err(|error| {
            self.shared.site.machine.gpus.give_back(id);
            if error.kind() != io::ErrorKind::InvalidInput {
                self.shared.launches.note_failure(&error.to_string());
            }
        })
    }

    fn is_fetching(&self, id: ContainerId) -> bool {
        self.shared.site.folder(id).is_fetching()
    }

    async fn discard(&self, containers: Vec<ContainerId>) -> io::Result<()> {
        let shared = self.shared.clone();
        shared.early_orders.lock().retain(|id, _| !containers.contains(id));
        let remove = move || containers.into_iter().map(|id| shared.site.folder(id).remove()).fold(Ok(()), Result::and);
        self.host.blocking(remove).await
    }

    async fn signal(&self, id: ContainerId, signal: Signal) -> io::Result<()> {
        let signal = match signal {
            Signal::Quit => rustix::process::Signal::QUIT,
            Signal::Terminate => rustix::process::Signal::TERM,
            Signal::Kill => rustix::process::Signal::KILL,
            Signal::Hangup => rustix::process::Signal::HUP,
            Signal::Interrupt => rustix::process::Signal::INT,
            Signal::User1 => rustix::process::Signal::USR1,
            Signal::User2 => rustix::process::Signal::USR2,
        };
        self.shared.tell(id, &Order::Signal(signal)).map(drop)
    }

    fn resize(&self, id: ContainerId, size: &Resources) {
        let order = Order::Resize { memory_mb: size.memory_mb, vcores: size.vcores };
        let mut early_orders = self.shared.early_orders.lock();
        match self.shared.tell(id, &order) {
            Ok(true) => drop(early_orders.remove(&id)),
            Ok(false) => drop(early_orders.insert(id, order)),
            Err(error) => tracing::warn!(container = %id, %error, "cannot resize a container"),
        }
    }

    async fn clear(&self, applications: Option<Vec<ApplicationId>>) -> io::Result<()> {
        let (local, services) = (self.shared.site.local.clone(), self.shared.site.services.clone());
        self.host
            .blocking(move || services.clear(applications.as_deref()).and(local.clear(applications.as_deref())))
            .await
    }
}

struct Running {
    id: ContainerId,
    supervised: Supervised,
    shared: Arc<Shared>,
}

#[async_trait]
impl Process for Running {
    async fn wait(self: Box<Self>, stop: CancellationToken) -> Exit {
        let exit = self.supervised.wait(stop).await;
        self.shared.site.machine.gpus.give_back(self.id);
        match (exit.code, exit.diagnostics.strip_prefix(NODES_FAULT)) {
            (ExitCode::NOT_STARTED, Some(cause)) => self.shared.launches.note_failure(cause),
            _ if exit.peak.is_some() => self.shared.launches.note_success(),
            _ => {}
        }
        exit
    }
}
