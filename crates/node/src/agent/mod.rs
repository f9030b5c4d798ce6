//! The agent's logic. One task, the keeper, owns the containers; another keeps it attached to the leader.

mod keeper;
mod ledger;
mod reporter;
mod uplink;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use hawser_api::pb;
use hawser_api::token::NodeKey;
use hawser_client::Connection;
use hawser_host::Task;
use hawser_model::{ContainerId, Exit, NodeSpec};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot};
use tonic::Status;

use crate::{Executor, Journal};
use keeper::Keeper;
use ledger::Ledger;

/// Why an agent has stopped. Its containers go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error(transparent)]
    Cluster(#[from] hawser_client::Error),
}

enum Input {
    Start(pb::StartRequest, oneshot::Sender<Result<(), Status>>),
    Started(ContainerId),
    Ended(ContainerId, Exit),
    /// A new stream to the leader: say hello on it. The keeper drops the second half when it wants another.
    Attach(mpsc::UnboundedSender<pb::Report>, oneshot::Sender<()>),
    Orders(pb::Orders),
    Detach,
}

/// What the node's services may see of its agent.
pub(crate) struct Window {
    pub key: Mutex<Option<NodeKey>>,
    /// Accepted, and not yet ended.
    pub live: Mutex<BTreeSet<ContainerId>>,
    /// Containers that have just started or ended.
    pub changes: broadcast::Sender<ContainerId>,
}

/// Dropping it stops the agent, and none of its containers.
pub struct Agent {
    inputs: mpsc::UnboundedSender<Input>,
    window: Arc<Window>,
    running: Task<Error>,
}

impl Agent {
    /// Adopts the containers of an earlier agent, and joins the cluster. `connection` must have a node's token.
    pub async fn start(
        connection: Connection,
        spec: NodeSpec,
        journal: Box<dyn Journal>,
        executor: Arc<dyn Executor>,
    ) -> io::Result<Self> {
        let host = connection.host().clone();
        let (inputs, inbox) = mpsc::unbounded_channel();
        let window =
            Arc::new(Window { key: Mutex::default(), live: Mutex::default(), changes: broadcast::Sender::new(64) });
        let ledger = Ledger::open(journal, host.random_u64()).await?;
        let keeper = Keeper::recover(host.clone(), spec, ledger, executor, inputs.clone(), window.clone()).await?;
        let uplink = host.spawn(uplink::stay_attached(connection, inputs.clone()));
        let running = host.spawn(async move {
            tokio::select! {
                biased;
                error = keeper.run(inbox) => error.into(),
                error = uplink => error.into(),
            }
        });
        Ok(Self { inputs, window, running })
    }

    /// The service through which masters start containers.
    pub fn routes(&self) -> tonic::service::Routes {
        crate::launcher::routes(Starter(self.inputs.clone()))
    }

    pub(crate) fn window(&self) -> Arc<Window> {
        self.window.clone()
    }

    /// Waits until the agent can go on no longer, and gives the cause.
    pub async fn failure(&mut self) -> Error {
        (&mut self.running).await
    }
}

pub(crate) struct Starter(mpsc::UnboundedSender<Input>);

impl Starter {
    /// Returns once the container's id is durably recorded.
    pub async fn start(&self, request: pb::StartRequest) -> Result<(), Status> {
        let (reply, result) = oneshot::channel();
        drop(self.0.send(Input::Start(request, reply)));
        result.await.unwrap_or_else(|_| Err(Status::unavailable("the agent is stopping")))
    }
}
