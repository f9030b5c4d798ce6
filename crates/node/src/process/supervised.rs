//! A container, as the agent sees it: a supervisor to wait for.

use std::io;
use std::path::Path;
use std::time::Duration;

use hawser_host::Host;
use hawser_model::{Exit, ExitCode};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::enclosure::{self, Bounds};
use super::folder::ContainerFolder;
use super::guard::killed_for_memory;
use super::orders::Order;
use super::{CONTAINERS, FOLDER_VARIABLE, tree};

pub(super) struct Supervised {
    pub host: Host,
    pub folder: ContainerFolder,
    /// At each change, the supervisor is told to measure its container's files.
    pub growth: watch::Receiver<()>,
}

impl Supervised {
    /// A fault here, such as a want of descriptors, says nothing of the container, so it is never taken for an end.
    pub async fn wait(mut self, stop: CancellationToken) -> Exit {
        loop {
            let folder = self.folder.clone();
            let exit = async {
                self.outlive_supervisor(&stop).await?;
                self.host.blocking(move || collect(&folder)).await
            };
            match exit.await {
                Ok(exit) => return exit,
                Err(error) => tracing::warn!(folder = %self.folder.0.display(), %error, "cannot watch a container"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn outlive_supervisor(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let Some(control) = self.folder.open_control()? else { return Ok(()) };
        let (mut control, mut is_stopping) = (pipe::Sender::from_file(control)?, false);
        loop {
            let order = tokio::select! {
                biased;
                gone = control.ready(Interest::ERROR) => return gone.map(drop),
                () = stop.cancelled(), if !is_stopping => Order::Stop,
                Ok(()) = self.growth.changed(), if !is_stopping => Order::MeasureScratch,
            };
            is_stopping = matches!(order, Order::Stop);
            // It fails only if the supervisor has just gone.
            drop(control.write_all(&order.encode()).await);
        }
    }
}

/// A supervisor that was killed has written no exit, and has left its processes behind.
fn collect(folder: &ContainerFolder) -> io::Result<Exit> {
    if let Some(exit) = folder.read_exit()? {
        return Ok(exit);
    }
    // These are not synced, so a power cut may have taken them. The processes are then gone too.
    let supervision = folder.read_supervision().unwrap_or_default();
    let interventions = enclosure::abandon(&supervision);
    folder.work().into_iter().for_each(|work| tree::kill_marked(FOLDER_VARIABLE, &work));
    Ok(match interventions.killed_at_bytes {
        // It is in the container's cgroup for a moment, as it starts the command.
        Some(peak) => killed_for_memory(&Bounds::at_start(&supervision), peak),
        None => Exit::new(ExitCode::ABORTED, "its supervisor was killed, or its machine restarted"),
    })
}

/// Stops every container of the node whose data folder this is, and waits until they are gone. It needs no agent.
pub async fn stop_all_containers(host: &Host, data: &Path) -> io::Result<()> {
    let containers = match data.join(CONTAINERS).canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        containers => containers?,
    };
    let stop = CancellationToken::new();
    stop.cancel();
    let stopped =
        |(_, folder)| Supervised { host: host.clone(), folder, growth: watch::channel(()).1 }.wait(stop.clone());
    futures_util::future::join_all(ContainerFolder::list(&containers)?.into_iter().map(stopped)).await;
    crate::services::stop(data).await
}
