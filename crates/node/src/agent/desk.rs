//! What a node's edges can ask of its agent. Who may ask is for them to check, by the node's key.

use std::sync::Arc;

use hawser_api::token::{NodeKey, Permit};
use hawser_model::limits::{TEXT_BYTES, keep_end};
use hawser_model::{ContainerId, Exit, Invalid, LaunchSpec, NodeSpec, Resources, Signal};
use tokio::sync::{mpsc, oneshot};

use super::{Input, Window};

#[derive(Clone)]
pub struct Desk {
    pub(super) inputs: mpsc::UnboundedSender<Input>,
    pub(super) window: Arc<Window>,
    pub spec: Arc<NodeSpec>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The same call may succeed in a moment.
    #[error("the node is joining the cluster, or restarting")]
    NotYet,
    #[error("this is not a token for this node")]
    NotForThisNode,
    #[error("the node has been lost since {0} was granted")]
    Lost(ContainerId),
    #[error("{0} has already ended, and its token has expired")]
    Expired(ContainerId),
    #[error("{0} is not on this node, or ended long ago")]
    Unknown(ContainerId),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// Each does nothing to a container that has ended.
#[derive(Clone)]
pub enum Steering {
    Look,
    /// On its master's word.
    Stop,
    Signal(Signal),
    /// Passed over unless the version is later than the one that the node knows.
    Resize {
        version: u32,
        size: Resources,
    },
}

#[derive(Clone)]
pub struct Standing {
    pub size: Resources,
    pub exit: Option<Exit>,
}

impl Desk {
    pub fn key(&self) -> Result<NodeKey, Refusal> {
        self.window.key.lock().clone().ok_or(Refusal::NotYet)
    }

    /// Returns once the container's id is durably recorded. A repeated start succeeds, and does nothing.
    pub async fn start(&self, permit: Permit, launch: LaunchSpec) -> Result<(), Refusal> {
        self.ask(|reply| Input::Start(Box::new((permit, launch)), reply)).await
    }

    pub async fn steer(&self, id: ContainerId, steering: Steering) -> Result<Standing, Refusal> {
        self.ask(|reply| Input::Steer(id, steering, reply)).await
    }

    /// Whether the container has been started, has its files and its image, and has not ended.
    pub async fn is_under_way(&self, id: ContainerId) -> Result<bool, Refusal> {
        self.ask(|reply| Input::Probe(id, reply)).await
    }

    /// The node is given no containers until this is `None` again.
    pub fn set_problem(&self, problem: Option<String>) {
        drop(self.inputs.send(Input::Problem(problem.map(|text| keep_end(&text, TEXT_BYTES)))));
    }

    /// Returns once every container that was accepted has begun, and accepts no more. One that the agent has recorded
    /// and not spawned when it stops can never start.
    pub async fn retire(&self) {
        let (reply, retired) = oneshot::channel();
        drop(self.inputs.send(Input::Retire(reply)));
        drop(retired.await);
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<Result<T, Refusal>>) -> Input) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        drop(self.inputs.send(input(reply)));
        result.await.unwrap_or(Err(Refusal::NotYet))
    }
}
