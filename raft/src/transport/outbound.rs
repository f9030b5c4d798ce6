//! Calls to other servers.

use std::collections::BTreeMap;
use std::error::Error;
use std::future::Future;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use hawser_host::{Host, KeepAlive, root_cause};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, RaftNetworkFactory};
use parking_lot::Mutex;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

use super::identity::{Identity, Stamp};
use crate::moves::Moves;
use crate::snapshot::{self, Chunks};
use crate::types::{Member, ServerId, Snapshot, Types, Vote};
use crate::wire::pb::snapshot_frame::{End, Frame};
use crate::wire::pb::transfer_reply::Refusal;
use crate::wire::{pb, required};

/// Calls have no deadline of their own, as a slow disk would trip it. A peer that stops answering pings fails them all.
const KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(1));

type Client = pb::peer_client::PeerClient<InterceptedService<Channel, Stamp>>;

pub(crate) struct Peers {
    pub host: Host,
    pub identity: Identity,
    pub moves: Arc<Moves>,
    /// Kept from term to term, so that an election finds its connections open.
    shared: Mutex<BTreeMap<ServerId, (Member, Client)>>,
}

impl Peers {
    pub fn new(host: Host, identity: Identity, moves: Arc<Moves>) -> Self {
        Self { host, identity, moves, shared: Mutex::default() }
    }

    fn dial(&self, id: ServerId, member: &Member) -> Client {
        let channel = self.host.channel(&self.moves.locate(id, member).address, KEEP_ALIVE);
        pb::peer_client::PeerClient::with_interceptor(channel, self.identity.stamp_for(id))
    }

    pub fn shared(&self, id: ServerId, member: &Member) -> Client {
        let mut shared = self.shared.lock();
        if shared.get(&id).is_none_or(|(known, _)| known != member) {
            shared.insert(id, (member.clone(), self.dial(id, member)));
        }
        shared[&id].1.clone()
    }
}

pub(crate) struct Network(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: ServerId, member: &Member) -> Link {
        Link { host: self.0.host.clone(), client: self.0.shared(id, member) }
    }

    /// A snapshot has a connection of its own, so that heartbeats do not queue behind it.
    async fn new_snapshot_client(&mut self, id: ServerId, member: &Member) -> Link {
        Link { host: self.0.host.clone(), client: self.0.dial(id, member) }
    }
}

pub(crate) struct Link {
    host: Host,
    client: Client,
}

fn unreachable(error: impl Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(root_cause(&error)))
}

impl NetBackoff<Types> for Link {
    /// A server that comes back is caught up soon, and one that stays away costs four dials a second.
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new([10, 20, 50, 100].into_iter().chain(std::iter::repeat(250)).map(Duration::from_millis)))
    }
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let replies = self.client.append(requests.map(pb::AppendRequest::from)).await.map_err(unreachable)?;
            let results =
                replies.into_inner().map(|reply| Ok(reply.map_err(unreachable)?.into_result().map_err(unreachable)?));
            Ok(Box::pin(results) as BoxStream<'s, _>)
        })
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let reply = self.client.vote(pb::VoteRequest::from(request)).await.map_err(unreachable)?;
        Ok(reply.into_inner().try_into().map_err(unreachable)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let reply = self.client.pre_vote(pb::VoteRequest::from(request)).await.map_err(unreachable)?;
        Ok(reply.into_inner().try_into().map_err(unreachable)?)
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, last) = (*request.from_leader(), request.last_log_id().copied());
        let request =
            pb::TransferRequest { from: Some(from.into()), to: request.to_node_id().0, last: last.map(Into::into) };
        Ok(match self.client.transfer(request).await.map_err(unreachable)?.into_inner().refusal {
            None => Ok(()),
            Some(Refusal::VoteChanged(changed)) => Err(TransferLeaderError::VoteChanged {
                expected: from,
                actual: required(changed.actual, "vote").map_err(unreachable)?,
            }),
            Some(Refusal::Behind(behind)) => {
                Err(TransferLeaderError::LogNotFlushed { expected: last, actual: behind.actual.map(Into::into) })
            }
        })
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = Chunks;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let requests = frames(self.host.clone(), snapshot).map(move |frame| pb::InstallRequest {
            vote: Some(vote.into()),
            frame: Some(pb::SnapshotFrame { frame: Some(frame) }),
        });
        tokio::select! {
            biased;
            closed = cancelled => Err(closed.into()),
            reply = self.client.install(requests) => {
                let vote = required(reply.map_err(unreachable)?.into_inner().vote, "vote").map_err(unreachable)?;
                Ok(SnapshotResponse::new(vote))
            }
        }
    }
}

/// Reads one chunk at a time, as the follower takes them. A failure leaves out the end, which the follower refuses.
fn frames(host: Host, snapshot: Snapshot) -> impl Stream<Item = Frame> + Send {
    async_stream::stream! {
        yield snapshot::header(&snapshot.meta);
        let mut chunks = snapshot.snapshot;
        loop {
            let read: io::Result<_> = host.blocking(move || Ok((chunks.next().transpose()?, chunks))).await;
            match read {
                Ok((Some(chunk), rest)) => {
                    chunks = rest;
                    yield Frame::Chunk(chunk);
                }
                Ok((None, _)) => break yield Frame::End(End {}),
                Err(error) => break tracing::error!(%error, "cannot read the snapshot that a follower needs"),
            }
        }
    }
}
