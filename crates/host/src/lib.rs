//! The outside world of one process: its tasks, wall clock, randomness and network.
//!
//! Servers, nodes and clients reach these only through a [`Host`], so that a simulator can stand in for all of
//! them. Monotonic time is tokio's, which a simulator pauses. Disks and child processes have seams of their own,
//! beside the code that uses them. This crate knows nothing of Raft or of applications.

mod divert;
mod folder;
mod grpc;
mod system;
mod topology;

use std::future::Future;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, RemoteHandle};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

pub use folder::FolderLock;
pub use grpc::{KeepAlive, root_cause};
pub use topology::ask_topology_script;

/// An ordered, reliable stream of bytes.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// The kernel's socket beneath it, if it has one.
    fn tcp(&self) -> Option<&tokio::net::TcpStream>;
}

#[async_trait]
pub trait Listener: Send {
    /// Dropping the future loses no connection.
    async fn accept(&mut self) -> io::Result<Box<dyn Socket>>;
}

/// What a [`Host`] is made of: the operating system, or a simulation of one.
#[async_trait]
pub trait Platform: Send + Sync {
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// Runs work that blocks, away from the threads that poll tasks.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
    /// May jump either way. It dates things for people, and never decides a timeout.
    fn wall_time(&self) -> SystemTime;
    fn fill_random(&self, bytes: &mut [u8]);
    /// Resolves `address` anew at each call.
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>>;
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>>;
}

#[derive(Clone)]
pub struct Host(Arc<dyn Platform>);

/// A running task. Awaiting gives its result, and dropping stops it.
pub type Task<T = ()> = RemoteHandle<T>;

tokio::task_local! {
    static CURRENT: Host;
}

impl Host {
    pub fn new(platform: Arc<dyn Platform>) -> Self {
        Self(platform)
    }

    /// The real machine, on the tokio runtime of the caller.
    pub fn system() -> Self {
        Self::new(Arc::new(system::System))
    }

    /// The host of the running task, for libraries whose hooks take no argument.
    ///
    /// # Panics
    /// Outside a task that a host spawned and outside [`Host::scope`].
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    /// Starts a task that runs until it ends by itself.
    pub fn detach(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(Box::pin(self.scope(task)));
    }

    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (task, handle) = task.remote_handle();
        self.detach(task);
        handle
    }

    /// Waits for a task that goes on to its end even if the caller stops waiting.
    pub async fn to_the_end<T: Send + 'static>(
        &self,
        task: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        self.detach(async move { drop(done.send(task.await)) });
        result.await.map_err(io::Error::other)?
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        self.0.spawn_blocking(Box::new(move || drop(done.send(work()))));
        result.await.map_err(|_| io::Error::other("blocking work was abandoned"))?
    }

    pub fn wall_time(&self) -> SystemTime {
        self.0.wall_time()
    }

    /// Milliseconds since 1970, or 0 on a clock set before then.
    pub fn unix_ms(&self) -> u64 {
        self.wall_time().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    /// Bytes that are fit for keys.
    pub fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill_random(&mut bytes);
        bytes
    }

    pub fn random_u64(&self) -> u64 {
        u64::from_le_bytes(self.random())
    }

    pub async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        self.0.connect(address).await
    }

    pub async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
        self.0.listen(address).await.map_err(named)
    }
}
