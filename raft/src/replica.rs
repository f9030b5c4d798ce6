//! One member of a Raft group, from its founding to its stop.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_host::{Host, Task};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::vote::RaftLeaderId;
use openraft::{Instant as _, LogIdOptionExt, ReadPolicy, SnapshotPolicy};
use tokio::sync::watch;
use tonic::service::Routes;

use crate::compaction;
use crate::log::Log;
use crate::machine::{Applier, Outcome, StateMachine};
use crate::moves::Moves;
use crate::store::Store;
use crate::takeover::Takeover;
use crate::transport::{self, Answerer, Identity, Network, Peers, Prober};
use crate::types::{LogId, Payload, Raft, ServerId, Term, Vote};
use crate::view::{self, Seat, View};
use crate::wire::damaged;

/// A follower campaigns once it has heard nothing for the longer election timeout plus a random one: 550 to 700 ms.
/// That is five missed heartbeats, and over twice a disk stall of 200 ms.
fn config() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: 100,
        election_timeout_min: 200,
        election_timeout_max: 350,
        enable_pre_vote: Some(true),
        // A leader that reaches one follower of five would otherwise keep that follower's vote from the others.
        quorum_loss_probe_interval: Some(1000),
        // A restarted leader has usually been replaced, and must not depose its successor.
        enable_leader_restore: Some(false),
        // A follower that has lost entries all the same is caught up again. By default it would stop the leader.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        install_snapshot_timeout: 600_000,
        // `compaction` decides both, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        api_channel_size: Some(4096),
        notification_channel_size: Some(4096),
        ..openraft::Config::default()
    }
}

/// This server does not lead in the term that was asked for. A proposal that gets this may yet be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this server is not the leader")]
pub struct NotLeader;

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub last_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub purged_index: u64,
    /// Since it heard from its leader, or as a leader from its quorum.
    pub last_contact: Option<Duration>,
}

pub struct Replica {
    pub(crate) raft: Raft,
    moves: Arc<Moves>,
    prober: Prober,
    view: watch::Receiver<View>,
    routes: Routes,
    _tasks: Vec<Task>,
}

impl Replica {
    /// Restores `machine` from a store that [`crate::found`] made, and joins the group. Serve [`Replica::routes`] next.
    /// With a blank store it waits for a leader to add it, and `identity` must then be one that has never been a member's.
    ///
    /// No snapshot is taken before the log has grown by `snapshot_after_bytes`.
    pub async fn start(
        host: Host,
        identity: Identity,
        store: Arc<dyn Store>,
        machine: Arc<dyn StateMachine>,
        snapshot_after_bytes: u64,
    ) -> io::Result<Self> {
        let open = {
            let (host, store, machine) = (host.clone(), store.clone(), machine.clone());
            move || Ok((Log::open(store.clone())?, Applier::open(host, store, machine, snapshot_after_bytes)?))
        };
        let (log, applier) = host.blocking(open).await?;
        // A server that forgot its vote or its log could help elect a leader that lacks committed entries.
        let is_waiting = applier.is_blank() && log.last().is_none();
        if !is_waiting && (applier.is_blank() || !log.has_vote()) {
            return Err(damaged("the store has lost its snapshot or its log"));
        }
        let growth = applier.growth();
        let id = identity.server;
        let moves = Arc::new(Moves::read(&*store)?);
        let peers = Arc::new(Peers::new(host.clone(), identity.clone(), moves.clone()));
        let config = Arc::new(config().validate().map_err(io::Error::other)?);
        let raft = Raft::new(id, config, Network(peers.clone()), log.clone(), applier);
        let raft = host.scope(raft).await.map_err(io::Error::other)?;

        let (views, mut view) = watch::channel(View::default());
        let takeover = Arc::new(Takeover { raft: raft.clone(), peers, open_appends: watch::Sender::new(0) });
        let tasks = vec![
            host.spawn(view::keep_current(raft.clone(), moves.clone(), views)),
            host.spawn(moves.clone().forget_once_logged(raft.clone(), store.clone())),
            host.spawn(takeover.clone().watch_leaders(view.clone())),
            host.spawn(compaction::snapshot_when_due(raft.clone(), growth)),
            host.spawn(compaction::purge_after_snapshots(raft.clone(), log, snapshot_after_bytes)),
            host.spawn(open_first_term(raft.clone(), view.clone())),
        ];
        view.wait_for(|view| is_waiting || !view.seats.is_empty()).await.map_err(io::Error::other)?;
        let answerer = Answerer { identity: identity.clone(), raft: raft.clone(), view: view.clone(), machine };
        let (prober, routes) = (Prober::new(host, identity), transport::routes(takeover, store, answerer));
        Ok(Self { raft, moves, prober, view, routes, _tasks: tasks })
    }

    pub fn prober(&self) -> &Prober {
        &self.prober
    }

    /// The view follows a moment later.
    pub(crate) fn seats_now(&self) -> Vec<Seat> {
        view::seats_of(self.raft.server_metrics().borrow_watched().membership_config.membership(), &self.moves)
    }

    pub fn id(&self) -> ServerId {
        *self.raft.node_id()
    }

    /// The service that peers call.
    pub fn routes(&self) -> Routes {
        self.routes.clone()
    }

    pub fn view(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    pub fn progress(&self) -> Progress {
        let heard = self.raft.server_metrics().borrow_watched().last_leader_contact;
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let index = |id: Option<LogId>| id.index().unwrap_or(0);
        Progress {
            last_index: index(metrics.last_log),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            last_contact: metrics.last_quorum_acked.or(heard).map(|at| at.into_inner().elapsed()),
        }
    }

    pub(crate) fn leads(&self, term: Term) -> bool {
        let view = self.view.borrow();
        view.term == term && view.leader == Some(self.id())
    }

    /// Appends `command` once, in `term` only, and gives what applying it gave.
    pub async fn propose(&self, term: Term, command: Bytes) -> Result<Outcome, NotLeader> {
        let leader = Vote::new(term.0, self.id()).leader_id.to_committed();
        while self.leads(term) {
            let (responder, result) = ProgressResponder::complete_only();
            let write = self.raft.write(Payload(command.clone())).with_leader(leader).responder(responder);
            write.await.map_err(|_| NotLeader)?;
            let mut view = self.view.clone();
            let result = tokio::select! {
                biased;
                result = result => result.map_err(|_| NotLeader)?,
                _ = view.wait_for(|view| (view.term, view.leader) != (term, Some(self.id()))) => break,
            };
            match result {
                Ok(written) => return written.data.ok_or(NotLeader),
                // Nothing was appended: the quorum has been slow to answer, and may yet.
                Err(ClientWriteError::ForwardToLeader(_)) => tokio::time::sleep(Duration::from_millis(5)).await,
                Err(_) => break,
            }
        }
        Err(NotLeader)
    }

    /// Returns once a quorum has confirmed, after this call began, that this server leads in `term`, and everything
    /// committed before then is applied here. A read that follows is linearizable.
    pub async fn confirm(&self, term: Term) -> Result<(), NotLeader> {
        while self.leads(term) {
            match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                Ok(_) if self.raft.as_leader().is_ok_and(|leader| leader.term() == term.0) => return Ok(()),
                Err(error)
                    if matches!(
                        error.api_error(),
                        Some(openraft::errors::LinearizableReadError::QuorumNotEnough(_))
                    ) => {}
                _ => break,
            }
        }
        Err(NotLeader)
    }

    /// Waits until the replica has stopped by itself, as it does when its store fails, and gives the cause.
    pub async fn failure(&self) -> io::Error {
        let mut view = self.view.clone();
        while view.changed().await.is_ok() {}
        match self.raft.is_initialized().await {
            Err(fatal) => io::Error::other(fatal),
            Ok(_) => io::Error::other("the replica has stopped"),
        }
    }

    pub async fn shutdown(&self) {
        drop(self.raft.shutdown().await);
    }
}

/// A new cluster has no leader to wait for, so its first member asks for votes as soon as the others are up.
async fn open_first_term(raft: Raft, view: watch::Receiver<View>) {
    for _ in 0..50 {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let is_first = view.borrow().seats.first().is_some_and(|seat| seat.id == *raft.node_id());
        // Asked of the core, since the view lags while a vote is synced, and a second call would undo the first.
        let is_new = raft.with_raft_state(|state| state.vote_ref().leader_id.term == 0).await.unwrap_or(false);
        if !is_first || !is_new || raft.trigger().elect(true).await.is_err() {
            return;
        }
    }
}
