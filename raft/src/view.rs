//! One server's belief about who leads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::moves::Moves;
use crate::types::{Member, Membership, Raft, ServerId, Term};

/// After this long without its quorum a leader stops saying that it leads, and without its leader so does a follower.
/// It is past the election timeout, so that a slow disk does not end a leadership that would have survived.
const DOUBT_AFTER: Duration = Duration::from_millis(1500);
const CHECK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub id: ServerId,
    pub member: Member,
    pub votes: bool,
    pub(crate) logged_address: String,
}

impl Seat {
    /// Whether this server alone was told of the address, which a leader has yet to log.
    pub fn is_moved(&self) -> bool {
        self.member.address != self.logged_address
    }
}

pub(crate) fn seats_of(membership: &Membership, moves: &Moves) -> Vec<Seat> {
    let seat = |(&id, member): (_, &Member)| Seat {
        id,
        member: moves.locate(id, member),
        votes: membership.voter_ids().any(|voter| voter == id),
        logged_address: member.address.clone(),
    };
    let mut seats = Vec::from_iter(membership.nodes().map(seat));
    seats.sort_by(|a, b| a.member.name.cmp(&b.member.name));
    seats
}

/// It may be stale: only [`Replica::confirm`](crate::Replica::confirm) proves that a server leads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub term: Term,
    pub leader: Option<ServerId>,
    /// In order of name.
    pub seats: Vec<Seat>,
    /// Half way through a change of voters, a quorum is needed of both the old and the new.
    pub is_joint: bool,
    /// This server is of the old voters only, and may hear of nothing more.
    pub is_leaving: bool,
}

impl View {
    /// The longest that it names a leader that has gone, or has lost its quorum.
    pub const STALE_FOR: Duration = DOUBT_AFTER.saturating_add(CHECK_EVERY).saturating_add(CHECK_EVERY);

    pub fn leader_seat(&self) -> Option<&Seat> {
        self.seats.iter().find(|seat| Some(seat.id) == self.leader)
    }
}

pub(crate) async fn keep_current(raft: Raft, moves: Arc<Moves>, view: watch::Sender<View>) {
    let mut metrics = raft.server_metrics();
    let mut vote_since = (None, Instant::now());
    let mut seated = None;
    loop {
        let now = metrics.borrow_watched().clone();
        if vote_since.0 != Some(now.vote) {
            vote_since = (Some(now.vote), Instant::now());
        }
        let silence = if now.membership_config.voter_ids().eq([now.id]) {
            Duration::ZERO
        } else if now.current_leader == Some(now.id) {
            let acked = raft.data_metrics().borrow_watched().last_quorum_acked;
            acked.map_or(Duration::MAX, |at| at.into_inner().elapsed()).min(vote_since.1.elapsed())
        } else {
            now.last_leader_contact.map_or(Duration::MAX, |at| at.into_inner().elapsed())
        };
        let (term, leader) = (Term(now.vote.leader_id.term), now.current_leader.filter(|_| silence < DOUBT_AFTER));
        let reseated = !seated.as_ref().is_some_and(|seated| Arc::ptr_eq(seated, &now.membership_config));
        view.send_if_modified(|view| {
            let changed = (view.term, view.leader) != (term, leader);
            (view.term, view.leader) = (term, leader);
            if reseated {
                let membership = now.membership_config.membership();
                (view.seats, view.is_joint) = (seats_of(membership, &moves), membership.get_joint_config().len() > 1);
                let is_in = |voters: &BTreeSet<ServerId>| voters.contains(&now.id);
                view.is_leaving = matches!(&membership.get_joint_config()[..], [old, new] if is_in(old) && !is_in(new));
            }
            if changed {
                match view.leader_seat() {
                    Some(seat) => tracing::info!(term = term.0, leader = seat.member.name, "a leader is known"),
                    None => tracing::info!(term = term.0, "no leader is known"),
                }
            }
            changed || reseated
        });
        seated = Some(now.membership_config);
        if let Ok(Err(_)) = timeout(CHECK_EVERY, metrics.changed()).await {
            view.send_modify(|view| view.leader = None);
            return;
        }
    }
}
