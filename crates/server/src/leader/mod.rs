//! What exists only while this server leads. All of it can be made again from the state, so a new leader has no
//! recovery phase.

mod clock;
mod cycle;
mod deadlines;
mod links;
mod liveness;
mod proposals;
mod steward;
mod watchers;

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;

use hawser_model::{AttemptId, Cursor};
use hawser_raft::{NotLeader, Term};
use hawser_scheduler::Scheduler;
use hawser_state::Effect;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use links::Link;
use links::Links;
use liveness::Liveness;
use proposals::Proposals;
use watchers::Watchers;

use crate::service::Service;

pub(crate) struct Leader {
    pub term: Term,
    pub proposals: Proposals,
    pub liveness: Mutex<Liveness>,
    /// Taken after the state and after `liveness`.
    pub scheduler: Mutex<Scheduler>,
    pub links: Links,
    pub watchers: Watchers,
    /// How far masters have read, yet to be logged.
    pub cursors: Mutex<BTreeMap<AttemptId, Cursor>>,
    /// Rung when something outside the log calls for a new round.
    pub wake: Notify,
    /// Rung when a change of servers has been begun.
    pub members_changing: Notify,
    /// Dropped once the next round has been committed, or has found nothing to do.
    plan_waiters: Mutex<Vec<oneshot::Sender<()>>>,
    ended: CancellationToken,
}

impl Leader {
    pub fn act_on(&self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Order(node, order) => _ = self.links.order(node, order),
                Effect::Dismiss(node) => self.links.dismiss(node),
                Effect::Changed(application) => self.watchers.wake(application),
                Effect::Archive(_) | Effect::Forget(_) | Effect::Examine(_) => {}
            }
        }
    }

    /// Waits until a plan that has seen everything committed so far has been carried out.
    pub async fn next_plan(&self) {
        let (waiter, planned) = oneshot::channel();
        self.plan_waiters.lock().push(waiter);
        self.wake.notify_one();
        drop(planned.await);
    }

    /// Waits for `work`, or for the end of this leadership.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Result<T, NotLeader> {
        tokio::select! {
            biased;
            result = work => Ok(result),
            () = self.ended.cancelled() => Err(NotLeader),
        }
    }
}

/// Ends a leadership when it is dropped.
struct Tenure<'a>(&'a Service);

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        if let Some(leader) = self.0.machine.leader.send_replace(None) {
            leader.ended.cancel();
        }
    }
}

/// A leader that loses its quorum for a while and finds it again starts afresh, as if it had been elected.
pub(crate) async fn lead_when_elected(service: Arc<Service>) {
    let (me, mut views) = (service.replica.id(), service.replica.view());
    while let Ok(term) = views.wait_for(|view| view.leader == Some(me)).await.map(|view| view.term) {
        let deposed = async { drop(views.wait_for(|view| (view.term, view.leader) != (term, Some(me))).await) };
        tokio::select! {
            biased;
            () = deposed => {}
            // The view may lag a moment behind the refusal that ended this.
            _ = lead(&service, term) => tokio::time::sleep(std::time::Duration::from_millis(1)).await,
        }
    }
}

async fn lead(service: &Service, term: Term) -> Result<(), NotLeader> {
    service.replica.confirm(term).await?;
    let (proposals, inbox) = Proposals::new();
    let leader = Arc::new(Leader {
        term,
        proposals,
        liveness: Mutex::new(Liveness::new(service.settings.clone(), &service.machine.cluster(), Instant::now())),
        scheduler: Mutex::default(),
        links: Links::default(),
        watchers: Watchers::default(),
        cursors: Mutex::default(),
        wake: Notify::new(),
        members_changing: Notify::new(),
        plan_waiters: Mutex::default(),
        ended: CancellationToken::new(),
    });
    service.machine.leader.send_replace(Some(leader.clone()));
    let _tenure = Tenure(service);
    tracing::info!(term = term.0, "leading");
    tokio::select! {
        biased;
        ended = cycle::run(service, &leader, inbox) => ended,
        ended = steward::run(service, &leader) => ended,
    }
}
