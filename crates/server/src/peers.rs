//! What servers find out about each other, outside the log.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_api::stored::Remark;
use hawser_model::Peer;
use hawser_raft::{Seat, ServerId, Standing};
use prost::Message;
use tokio::time::{Instant, sleep};

use crate::service::Service;

const ASK_EVERY: Duration = Duration::from_secs(1);
/// A server that has not applied what the leader had by this time is behind.
const CATCH_UP: Duration = Duration::from_millis(700);

pub(crate) fn remark(standing: &Standing) -> Remark {
    Remark::decode(standing.remark.clone()).unwrap_or_default()
}

pub(crate) fn peer(seat: &Seat) -> Peer {
    Peer { store: seat.id.0, name: seat.member.name.clone(), address: seat.member.address.clone() }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("does not answer: {0}")]
    Silent(String),
    #[error("has lost its data, or another server has its address")]
    Replaced,
    #[error("is {0} entries behind")]
    Behind(u64),
}

impl Service {
    /// Whether a server could be counted on for a quorum, or to lead.
    pub(crate) async fn fitness(&self, id: ServerId, address: &str) -> Result<(), Unfit> {
        let (goal, deadline) = (self.replica.progress().applied_index, Instant::now() + CATCH_UP);
        while id != self.id() {
            let standing = self.replica.prober().ask(address).await.map_err(Unfit::Silent)?;
            match standing.applied_index {
                _ if standing.id != id => return Err(Unfit::Replaced),
                Some(applied) if applied >= goal => break,
                applied if Instant::now() > deadline => return Err(Unfit::Behind(goal - applied.unwrap_or(0))),
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
        Ok(())
    }

    /// Those of `seats` that are not fit, each as its name and why.
    pub(crate) async fn unfit(&self, seats: &[Seat]) -> Vec<(ServerId, String)> {
        let examine = async |seat: &Seat| {
            let cause = self.fitness(seat.id, &seat.member.address).await.err()?;
            Some((seat.id, format!("{} {cause}", seat.member.name)))
        };
        join_all(seats.iter().map(examine)).await.into_iter().flatten().collect()
    }

    pub(crate) fn seats(&self) -> Vec<Seat> {
        self.view().borrow().seats.clone()
    }

    /// The first of the other voters to show that it is fit.
    pub(crate) async fn successor(&self) -> Option<Seat> {
        let others = self.seats().into_iter().filter(|seat| seat.votes && seat.id != self.id());
        let leaver = self.cluster().facts().administration.member_change.clone().and_then(|it| it.leaver);
        let others = others.filter(|seat| leaver.as_ref().is_none_or(|it| it.store != seat.id.0));
        let examine = async |seat: Seat| self.fitness(seat.id, &seat.member.address).await.map(|()| seat);
        let trials = Vec::from_iter(others.map(|seat| Box::pin(examine(seat))));
        match trials.is_empty() {
            true => None,
            false => futures_util::future::select_ok(trials).await.ok().map(|(seat, _)| seat),
        }
    }

    /// The level that every member understands, if all of them answer.
    pub(crate) async fn common_level(&self) -> Option<u32> {
        let ask = async |seat: &Seat| {
            let standing = self.replica.prober().ask(&seat.member.address).await.ok()?;
            (standing.id == seat.id).then(|| remark(&standing).level)
        };
        join_all(self.seats().iter().map(ask)).await.into_iter().min().flatten()
    }
}

/// Asks the servers that this one knows until one says that it is a member no more, and gives the cause.
pub(crate) async fn until_dismissed(service: Arc<Service>) -> String {
    loop {
        let (seats, epoch) = (service.seats(), service.cluster().facts().identity.epoch);
        let others = seats.iter().filter(|seat| seat.id != service.id() && service.machine.has_state());
        let answers = join_all(others.map(|seat| service.replica.prober().ask(&seat.member.address))).await;
        for Remark { dismissal, epoch: theirs, .. } in answers.iter().flatten().map(remark) {
            let superseded = || "the cluster was restored or recovered without it".into();
            if let Some(cause) = dismissal.or_else(|| (theirs > epoch).then(superseded)) {
                return cause;
            }
        }
        sleep(ASK_EVERY).await;
    }
}
