//! The agent's logic. One task, the keeper, owns the containers; another keeps it attached to the leader.

mod desk;
mod keeper;
mod ledger;
mod reporter;
mod roster;
mod uplink;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use hawser_api::pb;
use hawser_api::token::{NodeKey, Permit};
use hawser_client::Connection;
use hawser_host::{Host, Task};
use hawser_model::{ApplicationId, ContainerId, Exit, LaunchSpec, NodeSpec};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot};

use crate::{Executor, Journal};
pub use desk::{Desk, Refusal, Standing, Steering};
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
    Start(Box<(Permit, LaunchSpec)>, oneshot::Sender<Result<(), Refusal>>),
    Steer(ContainerId, Steering, oneshot::Sender<Result<Standing, Refusal>>),
    Probe(ContainerId, oneshot::Sender<Result<bool, Refusal>>),
    Cleared(Vec<ApplicationId>),
    Problem(Option<String>),
    Retire(oneshot::Sender<()>),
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
    host: Host,
    desk: Desk,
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
        let keeper =
            Keeper::recover(host.clone(), spec.clone(), ledger, executor, inputs.clone(), window.clone()).await?;
        let uplink = host.spawn(uplink::stay_attached(connection, inputs.clone()));
        let running = host.spawn(async move {
            tokio::select! {
                biased;
                error = keeper.run(inbox) => error.into(),
                error = uplink => error.into(),
            }
        });
        Ok(Self { host, desk: Desk { inputs, window, spec: Arc::new(spec) }, running })
    }

    /// The services through which native masters start containers, and find ports for them.
    pub fn routes(&self) -> tonic::service::Routes {
        crate::launcher::routes(self.desk()).add_service(crate::ports::server(self.host.clone(), self.desk()))
    }

    pub fn desk(&self) -> Desk {
        self.desk.clone()
    }

    pub(crate) fn window(&self) -> Arc<Window> {
        self.desk.window.clone()
    }

    /// Waits until the agent can go on no longer, and gives the cause.
    pub async fn failure(&mut self) -> Error {
        (&mut self.running).await
    }
}
