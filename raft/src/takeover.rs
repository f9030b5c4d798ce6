//! Replaces a crashed leader in milliseconds, without waiting for an election timeout.
//!
//! Each follower keeps an idle connection to the leader. When it closes and the port refuses a new one, the follower
//! asks the others whether they are refused too. If a quorum is, the one with the longest log campaigns as if the
//! leader had handed over, which the leases of the others allow. It is still an ordinary election, so a wrong verdict
//! costs a change of leader and never safety. A leader that is frozen or cut off refuses nobody, and is timed out.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::transport::Peers;
use crate::types::{LogId, Raft, ServerId, Vote};
use crate::view::View;
use crate::wire::pb;

/// A refusal comes in one round trip. Anything slower is left to the election timeout.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// How long the last appends of a dead leader may take to be read.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(20);
/// Once a quorum agrees, how long to wait for the rest, so that all pick the same successor.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(5);
/// Pauses between tries double from the first to the last.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(250));

pub(crate) struct Takeover {
    pub raft: Raft,
    pub peers: Arc<Peers>,
    /// How many streams of appends are being read.
    pub open_appends: watch::Sender<usize>,
}

impl Takeover {
    pub async fn watch_leaders(self: Arc<Self>, mut views: watch::Receiver<View>) {
        loop {
            let view = views.borrow_and_update().clone();
            let guard = async {
                if let Some(leader) = view.leader_seat().filter(|seat| seat.id != *self.raft.node_id()) {
                    self.guard(Vote::new_committed(view.term.0, leader.id), &leader.member.address).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                changed = views.changed() => if changed.is_err() { return },
                () = guard => {}
            }
        }
    }

    async fn guard(&self, leader: Vote, address: &str) {
        let mut pause = Duration::ZERO;
        loop {
            match self.peers.host.connect(address).await {
                Ok(mut socket) => {
                    let since = Instant::now();
                    while socket.read(&mut [0; 128]).await.is_ok_and(|read| read > 0) {}
                    if since.elapsed() > PAUSES.1 {
                        pause = Duration::ZERO;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    self.consult(leader).await;
                }
                Err(_) => {}
            }
            if !pause.is_zero() {
                sleep(pause).await;
            }
            pause = (pause * 2).clamp(PAUSES.0, PAUSES.1);
        }
    }

    /// Tells a peer whether `leader` refuses this server too.
    pub async fn witness(&self, leader: Vote) -> pb::WitnessReply {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let Some(member) = membership.get_node(&leader.leader_id.voted_for) else { return Default::default() };
        let member = self.peers.moves.locate(leader.leader_id.voted_for, member);
        match timeout(PROBE_TIMEOUT, self.peers.host.connect(&member.address)).await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                let last = self.last_under(leader).await;
                pb::WitnessReply { refused: last.is_some(), last: last.flatten().map(Into::into) }
            }
            _ => Default::default(),
        }
    }

    /// The end of our log, if we still follow `leader`. It waits for what the leader had sent, since two servers
    /// that compared growing logs could each pick themselves, and split the vote.
    async fn last_under(&self, leader: Vote) -> Option<Option<LogId>> {
        drop(timeout(DRAIN_TIMEOUT, self.open_appends.subscribe().wait_for(|open| *open == 0)).await);
        // This queues behind those appends.
        let vote = self.raft.with_raft_state(|state| (*state.vote_ref(), state.log_ids.last().copied())).await.ok()?;
        (vote.0 == leader).then_some(vote.1)
    }

    async fn consult(&self, leader: Vote) -> Option<()> {
        let me = *self.raft.node_id();
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let is_voter = |id: ServerId| membership.voter_ids().any(|voter| voter == id);
        let others =
            membership.nodes().filter(|&(&id, _)| id != me && id != leader.leader_id.voted_for && is_voter(id));
        let mut answers: FuturesUnordered<_> = others
            .map(|(&id, member)| {
                let mut peer = self.peers.shared(id, member);
                async move { (id, peer.witness(pb::WitnessRequest { leader: Some(leader.into()) }).await) }
            })
            .collect();
        let mut refused = BTreeMap::from([(me, self.last_under(leader).await.filter(|_| is_voter(me))?)]);
        let is_quorum = |refused: &BTreeMap<ServerId, _>| {
            let mut sets = membership.get_joint_config().iter();
            sets.all(|set| set.iter().filter(|id| refused.contains_key(id)).count() * 2 > set.len())
        };
        let mut deadline = Instant::now() + PROBE_TIMEOUT;
        while let Ok(Some((id, answer))) = timeout_at(deadline, answers.next()).await {
            if let Some(answer) = answer.ok().map(tonic::Response::into_inner).filter(|answer| answer.refused) {
                refused.insert(id, answer.last.map(LogId::from));
            }
            if is_quorum(&refused) {
                deadline = deadline.min(Instant::now() + STRAGGLER_TIMEOUT);
            }
        }
        let (&successor, _) = refused.iter().max_by_key(|&(id, last)| (last, id))?;
        if successor == me && is_quorum(&refused) {
            tracing::info!(term = leader.leader_id.term, "a quorum finds the leader's port closed; taking over");
            self.raft.handle_transfer_leader(TransferLeaderRequest::new(leader, me, None)).await.ok()?.ok()?;
        }
        Some(())
    }
}
