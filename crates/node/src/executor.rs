//! How the agent runs containers.

use std::io;

use async_trait::async_trait;
use hawser_api::token::Permit;
use hawser_model::{ApplicationId, ContainerId, Exit, LaunchSpec, Resources, Signal};
use tokio_util::sync::CancellationToken;

/// A container lasts, and then its exit does, until it is discarded, whatever becomes of the agent.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Every container that an earlier agent started and did not discard, running or not.
    async fn adopt(&self) -> io::Result<Vec<Adopted>>;

    async fn start(&self, permit: Permit, launch: LaunchSpec) -> io::Result<Box<dyn Process>>;

    /// Whether a container that has been started still waits for its files or its image.
    fn is_fetching(&self, _id: ContainerId) -> bool {
        false
    }

    /// Removes what is left of containers that have ended, apart from their logs.
    async fn discard(&self, containers: Vec<ContainerId>) -> io::Result<()>;

    /// Does nothing to a container that has ended.
    async fn signal(&self, id: ContainerId, signal: Signal) -> io::Result<()>;

    /// Holds a container to another size. An executor that sets no limits has nothing to do.
    fn resize(&self, _id: ContainerId, _size: &Resources) {}

    /// Removes what these applications kept beyond their containers, or with `None`, what any did.
    async fn clear(&self, applications: Option<Vec<ApplicationId>>) -> io::Result<()>;
}

pub struct Adopted {
    pub id: ContainerId,
    /// As it was started.
    pub size: Resources,
    pub process: Box<dyn Process>,
}

#[async_trait]
pub trait Process: Send {
    /// Returns once all the container's processes are gone. If `stop` is what ended them, the code is
    /// `KILLED_BY_SERVER`. Dropping the future leaves the container running.
    async fn wait(self: Box<Self>, stop: CancellationToken) -> Exit;
}
