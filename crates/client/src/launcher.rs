//! Starts granted containers on their nodes.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use hawser_api::pb::launcher_client::LauncherClient;
use hawser_api::pb::ports_client::PortsClient;
use hawser_api::{Convert, pb};
use hawser_host::{Host, KeepAlive, root_cause};
use hawser_model::{Container, ContainerId, LaunchSpec, Program};
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::{Backoff, Error, Result};

pub(crate) const NODE_KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(5));
/// With more nodes than this, idle connections are dropped, so that a large job keeps within its descriptors.
const CONNECTIONS: usize = 256;

#[derive(Clone)]
pub struct Launcher {
    host: Host,
    channels: Arc<Mutex<BTreeMap<String, Channel>>>,
}

/// Calls a container's node until it answers or refuses.
async fn persist<C: Clone, T, F>(container: ContainerId, call: C, send: impl Fn(C) -> F) -> Result<T>
where
    F: Future<Output = std::result::Result<Response<T>, Status>>,
{
    let mut backoff = Backoff::default();
    loop {
        let failure = match send(call.clone()).await {
            Ok(reply) => return Ok(reply.into_inner()),
            Err(failure) => failure,
        };
        Error::refusal(&failure).map_or(Ok(()), Err)?;
        tracing::debug!(%container, cause = root_cause(&failure), "cannot reach a container's node yet");
        backoff.pause().await;
    }
}

impl Launcher {
    /// The `hawser` subcommand that waits to be stopped.
    pub const HOLD_COMMAND: &str = "hold";

    pub fn new(host: Host) -> Self {
        Self { host, channels: Arc::default() }
    }

    /// Has the node start the container, which it does at most once. How the launch went is told by the container's
    /// completion.
    ///
    /// It tries for as long as the node cannot be reached, since a lost reply leaves no way to tell whether the
    /// container runs. Drop it when the completion comes, as it does if the node is lost.
    pub fn start(&self, container: &Container, launch: &LaunchSpec) -> impl Future<Output = Result<()>> + Send + use<> {
        let node = LauncherClient::new(self.channel(&container.address));
        let (id, validity) = (container.id, launch.validate());
        let request = pb::StartRequest { token: container.token.to_vec(), launch: launch.to_wire() };
        async move {
            validity?;
            persist(id, (node, request), |(mut node, request)| async move { node.start(request).await }).await.map(drop)
        }
    }

    /// Waits until a container that has been started has its files and its image, so that its command runs. Drop it when
    /// the completion comes.
    pub(crate) fn until_under_way(&self, container: &Container) -> impl Future<Output = ()> + Send + use<> {
        let (id, node) = (container.id, LauncherClient::new(self.channel(&container.address)));
        let request = pb::ProbeRequest { token: container.token.to_vec() };
        async move {
            // A refusal comes from a node that has joined afresh, and so has it no more.
            if persist(id, (node, request), |(mut node, it)| async move { node.probe(it).await }).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Keeps a container's room until it is released, for a master that runs the work itself. A grant that is not
    /// started is withdrawn, so this starts a process that does nothing.
    pub fn hold(&self, container: &Container) -> impl Future<Output = Result<()>> + Send + use<> {
        self.start(container, &LaunchSpec { program: Program::Hawser, ..LaunchSpec::command([Self::HOLD_COMMAND]) })
    }

    /// Has the node find a free port for each wish. It tries for as long as [`Launcher::start`] does.
    pub fn find_ports(
        &self,
        container: &Container,
        wishes: Vec<pb::find_ports_request::Wish>,
    ) -> impl Future<Output = Result<Vec<u32>>> + Send + use<> {
        let (id, node) = (container.id, PortsClient::new(self.channel(&container.address)));
        let request = pb::FindPortsRequest { token: container.token.to_vec(), wishes };
        async move {
            if request.wishes.is_empty() {
                return Ok(Vec::new());
            }
            Ok(persist(id, (node, request), |(mut node, it)| async move { node.find(it).await }).await?.numbers)
        }
    }

    fn channel(&self, address: &str) -> Channel {
        let mut channels = self.channels.lock();
        if channels.len() >= CONNECTIONS && !channels.contains_key(address) {
            channels.clear();
        }
        channels.entry(address.to_owned()).or_insert_with(|| self.host.channel(address, NODE_KEEP_ALIVE)).clone()
    }
}
