//! Changing who the members are, and who leads. Whether a change is wise is for the caller to judge.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ChangeMembers;
use tokio::time::{sleep, timeout};

use crate::{Member, NotLeader, Replica, ServerId, Term};

/// Past this an election timeout has overtaken the handover.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// Each is safe to make again.
#[derive(Clone, Debug)]
pub enum Reseat {
    AddLearner(ServerId, Member),
    /// It also ends a joint configuration that a former leader left.
    SetVoters {
        voters: BTreeSet<ServerId>,
        dropped: Option<ServerId>,
    },
    Move(BTreeMap<ServerId, Member>),
}

impl Replica {
    /// Returns once the change is committed, whole.
    pub async fn reseat(&self, term: Term, change: Reseat) -> Result<(), NotLeader> {
        while self.leads(term) {
            let edit = match change.clone() {
                Reseat::AddLearner(id, member) => ChangeMembers::AddNodes([(id, member)].into()),
                Reseat::SetVoters { voters, dropped } => ChangeMembers::Batch(vec![
                    ChangeMembers::ReplaceAllVoters(voters),
                    ChangeMembers::RemoveNodes(dropped.into_iter().collect()),
                ]),
                Reseat::Move(mut members) => {
                    // Or it would bring back one that has been removed meanwhile.
                    let now = self.raft.server_metrics().borrow_watched().membership_config.clone();
                    members.retain(|id, _| now.get_node(id).is_some());
                    ChangeMembers::SetNodes(members)
                }
            };
            let Err(error) = self.raft.change_membership(edit, false).await else {
                let (mut views, latest) = (self.view(), self.seats_now());
                // So that the caller's next look at the view shows it.
                drop(timeout(HANDOVER_TIMEOUT, views.wait_for(|view| view.seats == latest)).await);
                return Ok(());
            };
            match error.api_error() {
                Some(ClientWriteError::ForwardToLeader(_)) => {}
                Some(error) => tracing::info!(%error, "the members cannot be changed yet"),
                None => break,
            }
            sleep(Duration::from_millis(20)).await;
        }
        Err(NotLeader)
    }

    /// Gives whether `successor` has taken the lead.
    pub async fn hand_over(&self, successor: ServerId) -> bool {
        let (mut views, me) = (self.view(), self.id());
        drop(self.raft.trigger().transfer_leader(successor).await);
        let replaced = views.wait_for(|view| view.leader.is_some_and(|leader| leader != me));
        timeout(HANDOVER_TIMEOUT, replaced).await.is_ok_and(|view| view.is_ok_and(|it| it.leader == Some(successor)))
    }
}
