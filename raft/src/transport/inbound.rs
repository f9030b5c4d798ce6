//! Calls from other servers.

use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use openraft::raft::{AppendEntriesRequest, TransferLeaderError, TransferLeaderRequest};
use tokio::sync::watch;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

use super::Answerer;
use crate::snapshot::{self, MAX_FRAME_BYTES, Writer};
use crate::store::Store;
use crate::takeover::Takeover;
use crate::types::{ServerId, Snapshot, Vote};
use crate::wire::pb::peer_server::{Peer, PeerServer};
use crate::wire::pb::probe_server::ProbeServer;
use crate::wire::pb::snapshot_frame::Frame;
use crate::wire::pb::transfer_reply::{Behind, Refusal, VoteChanged};
use crate::wire::{pb, required};

pub(crate) fn routes(takeover: Arc<Takeover>, store: Arc<dyn Store>, answerer: Answerer) -> Routes {
    let identity = takeover.peers.identity.clone();
    let service = PeerServer::new(Inbound { takeover, store }).max_decoding_message_size(MAX_FRAME_BYTES + 1024);
    Routes::new(InterceptedService::new(service, move |request: Request<()>| {
        identity.admit(request.metadata()).map(|()| request)
    }))
    .add_service(ProbeServer::new(answerer).max_decoding_message_size(0))
}

struct Inbound {
    takeover: Arc<Takeover>,
    store: Arc<dyn Store>,
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

/// Counts a stream of appends for as long as it is read.
struct OpenAppend(watch::Sender<usize>);

impl OpenAppend {
    fn new(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|open| *open += 1);
        Self(count.clone())
    }
}

impl Drop for OpenAppend {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}

#[tonic::async_trait]
impl Peer for Inbound {
    type AppendStream = BoxStream<'static, Result<pb::AppendReply, Status>>;

    async fn append(
        &self,
        request: Request<Streaming<pb::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>, Status> {
        let open = OpenAppend::new(&self.takeover.open_appends);
        let mut messages = request.into_inner();
        let requests = async_stream::stream! {
            let _open = open;
            while let Ok(Some(message)) = messages.message().await {
                match AppendEntriesRequest::try_from(message) {
                    Ok(request) => yield request,
                    Err(error) => {
                        tracing::warn!(%error, "a peer sent a malformed append");
                        break;
                    }
                }
            }
        };
        let replies = self.takeover.raft.stream_append(requests).map(|result| result.map(Into::into).map_err(stopped));
        Ok(Response::new(replies.boxed()))
    }

    async fn vote(&self, request: Request<pb::VoteRequest>) -> Result<Response<pb::VoteReply>, Status> {
        let reply = self.takeover.raft.vote(request.into_inner().try_into()?).await.map_err(stopped)?;
        Ok(Response::new(reply.into()))
    }

    async fn pre_vote(&self, request: Request<pb::VoteRequest>) -> Result<Response<pb::VoteReply>, Status> {
        let reply = self.takeover.raft.pre_vote(request.into_inner().try_into()?).await.map_err(stopped)?;
        Ok(Response::new(reply.into()))
    }

    /// The snapshot is spooled whole before openraft sees it, since a failure while installing stops the replica.
    async fn install(
        &self,
        request: Request<Streaming<pb::InstallRequest>>,
    ) -> Result<Response<pb::InstallReply>, Status> {
        let (host, store) = (&self.takeover.peers.host, self.store.clone());
        let mut messages = request.into_inner();
        let mut writer = host.blocking(move || Writer::new(&*store)).await?;
        let vote: Vote = loop {
            let message = messages.message().await?.ok_or_else(|| Status::aborted("the snapshot is cut short"))?;
            match required(message.frame.and_then(|frame| frame.frame), "frame")? {
                Frame::End(_) => break required(message.vote, "vote")?,
                frame => writer = host.blocking(move || writer.write(frame).map(|()| writer)).await?,
            }
        };
        let reread = move || -> io::Result<_> { snapshot::read(writer.finish()?.0.reread()?) };
        let (meta, snapshot) = host.blocking(reread).await?;
        let reply =
            self.takeover.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(stopped)?;
        Ok(Response::new(pb::InstallReply { vote: Some(reply.vote.into()) }))
    }

    async fn transfer(&self, request: Request<pb::TransferRequest>) -> Result<Response<pb::TransferReply>, Status> {
        let pb::TransferRequest { from, to, last } = request.into_inner();
        let request = TransferLeaderRequest::new(required(from, "vote")?, ServerId(to), last.map(Into::into));
        let result = self.takeover.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        let refusal = result.err().map(|refusal| match refusal {
            TransferLeaderError::VoteChanged { actual, .. } => {
                Refusal::VoteChanged(VoteChanged { actual: Some(actual.into()) })
            }
            TransferLeaderError::LogNotFlushed { actual, .. } => {
                Refusal::Behind(Behind { actual: actual.map(Into::into) })
            }
        });
        Ok(Response::new(pb::TransferReply { refusal }))
    }

    async fn witness(&self, request: Request<pb::WitnessRequest>) -> Result<Response<pb::WitnessReply>, Status> {
        let leader = required(request.into_inner().leader, "leader")?;
        Ok(Response::new(self.takeover.witness(leader).await))
    }
}
