//! The queue of commands that wait for the next log entry. They are committed in the order in which they came.

use std::sync::Arc;

use hawser_api::{Convert, stored};
use hawser_raft::NotLeader;
use hawser_state::{Command, Refusal, Reply};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// Callers wait once this much is queued, which is how a busy leader pushes back.
const QUEUED_BYTES: usize = 64 << 20;
/// What a queued command costs besides its own bytes.
const OVERHEAD_BYTES: usize = 512;

pub(crate) struct Proposal {
    pub command: stored::Command,
    pub bytes: usize,
    /// Called with the result once the command is committed. It is dropped if the leadership ends first.
    pub done: Box<dyn FnOnce(Result<Reply, Refusal>) + Send>,
    pub room: OwnedSemaphorePermit,
}

pub(crate) type Inbox = mpsc::UnboundedReceiver<Proposal>;

pub(crate) struct Proposals {
    queue: mpsc::UnboundedSender<Proposal>,
    room: Arc<Semaphore>,
}

impl Proposals {
    pub fn new() -> (Self, Inbox) {
        let (queue, inbox) = mpsc::unbounded_channel();
        (Self { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)) }, inbox)
    }

    /// Returns once the command is queued.
    pub async fn send(
        &self,
        command: impl Into<Command>,
        done: impl FnOnce(Result<Reply, Refusal>) + Send + 'static,
    ) -> Result<(), NotLeader> {
        let command: stored::Command = command.into().to_wire();
        let bytes = command.encoded_len();
        let cost = (bytes + OVERHEAD_BYTES).min(QUEUED_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(cost).await.map_err(|_| NotLeader)?;
        self.queue.send(Proposal { command, bytes, done: Box::new(done), room }).map_err(|_| NotLeader)
    }

    /// Returns once the command is committed and applied.
    pub async fn commit(&self, command: impl Into<Command>) -> Result<Result<Reply, Refusal>, NotLeader> {
        let (done, result) = oneshot::channel();
        self.send(command, move |result| drop(done.send(result))).await?;
        result.await.map_err(|_| NotLeader)
    }
}
