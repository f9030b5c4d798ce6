//! Files that the servers keep for the nodes, outside the log. The log only says which of them applications need.

mod shelf;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hawser_api::{pb, token};
use hawser_client::uploads::{dial, download};
use hawser_config::Token;
use hawser_host::root_cause;
use hawser_model::{OwnedUpload, Principal, Upload, User};
use hawser_raft::Seat;
use tokio::time::sleep;
use tonic::Code;

use crate::service::Service;
pub(crate) use shelf::Shelf;

const TEND_EVERY: Duration = Duration::from_secs(10);

/// Why a server does not have an upload.
#[derive(Debug)]
pub(crate) enum Lack {
    Fetching,
    /// The same call may succeed later.
    Silence(String),
    Refusal(String),
}

pub(crate) fn owned(user: &User, upload: Upload) -> OwnedUpload {
    OwnedUpload { owner: blake3::hash(user.as_str().as_bytes()).into(), upload }
}

impl Service {
    pub(crate) fn upload_token(&self, file: OwnedUpload) -> Token {
        let token = token::issue(&self.cluster().facts().identity.key, &Principal::Download(file));
        token.parse().expect("a token that was just made")
    }

    fn needed_uploads(&self) -> BTreeSet<OwnedUpload> {
        let applications = self.cluster().facts().applications.clone();
        applications
            .values()
            .flat_map(|it| it.submission.uploads.iter().map(|upload| owned(&it.user, *upload)))
            .collect()
    }

    /// Fetches it from another server, unless it is here.
    pub(crate) async fn obtain(&self, file: OwnedUpload) -> io::Result<()> {
        while !self.uploads.want(file) {
            let Some(arrival) = self.uploads.admit(file).await? else {
                self.uploads.settled(file).await;
                continue;
            };
            let (leader, mut others) = (self.view().borrow().leader, self.seats());
            others.retain(|seat| seat.id != self.id());
            others.sort_by_key(|seat| Some(seat.id) != leader);
            let others = Vec::from_iter(others.into_iter().map(|seat| seat.member.address));
            let draft = download(&self.host, &others, &self.upload_token(file), || arrival.draft()).await?;
            arrival.keep(draft).await?;
        }
        Ok(())
    }

    async fn ask_to_keep(&self, address: &str, file: OwnedUpload) -> Result<(), Lack> {
        match dial(&self.host, address, &self.upload_token(file)).keep(pb::KeepRequest {}).await {
            Ok(reply) => reply.into_inner().is_kept.then_some(()).ok_or(Lack::Fetching),
            Err(status) if status.code() == Code::ResourceExhausted => Err(Lack::Refusal(status.message().into())),
            Err(status) => Err(Lack::Silence(root_cause(&status))),
        }
    }

    /// For a file that is here. It is done as soon as a majority of the voters have it, and the others go on fetching.
    pub(crate) async fn spread(&self, file: OwnedUpload) -> Result<(), Lack> {
        // It may already have been given what it needs to be made a voter.
        let joiner = self.cluster().facts().administration.member_change.clone().and_then(|it| it.joiner);
        if let Some(joiner) = joiner.filter(|it| it.store != self.id().0) {
            self.ask_to_keep(&joiner.address, file).await?;
        }
        let voters = Vec::from_iter(self.seats().into_iter().filter(|seat| seat.votes));
        let ask = |seat: Seat| async move {
            (if seat.id == self.id() { Ok(()) } else { self.ask_to_keep(&seat.member.address, file).await }, seat)
        };
        let (mut missing, mut fetching, mut silent, mut causes) = (voters.len() / 2 + 1, 0, 0, Vec::new());
        let mut answers = FuturesUnordered::from_iter(voters.into_iter().map(ask));
        while missing > 0 {
            let Some((answer, seat)) = answers.next().await else {
                let cause = format!("too few servers can keep it ({})", causes.join("; "));
                return Err(match () {
                    () if fetching >= missing => Lack::Fetching,
                    () if fetching + silent >= missing => Lack::Silence(cause),
                    () => Lack::Refusal(cause),
                });
            };
            silent += usize::from(matches!(answer, Err(Lack::Silence(_))));
            match answer {
                Ok(()) => missing -= 1,
                Err(Lack::Fetching) => fetching += 1,
                Err(Lack::Silence(cause) | Lack::Refusal(cause)) => {
                    causes.push(format!("{}: {cause}", seat.member.name))
                }
            }
        }
        Ok(())
    }

    /// Has a server that is joining fetch all that applications need, or may be about to.
    pub(crate) async fn stock(&self, address: &str) -> Result<(), Lack> {
        for file in self.needed_uploads() {
            // What no server gives any more must not hold up the change.
            drop(self.obtain(file).await);
        }
        for file in self.uploads.recent() {
            self.ask_to_keep(address, file).await?;
        }
        Ok(())
    }
}

/// Keeps what applications need, and in time removes the rest.
pub(crate) async fn keep_needed(service: Arc<Service>) {
    tokio::join!(biased; remove_the_rest(&service), fetch_what_is_missing(&service));
}

async fn remove_the_rest(service: &Service) {
    loop {
        sleep(TEND_EVERY).await;
        service.needed_uploads().into_iter().for_each(|file| _ = service.uploads.want(file));
        if let Err(error) = service.uploads.remove_unwanted().await {
            tracing::warn!(%error, "cannot remove an upload");
        }
    }
}

async fn fetch_what_is_missing(service: &Service) {
    let mut lacking = BTreeSet::new();
    loop {
        sleep(TEND_EVERY).await;
        let lacked = std::mem::take(&mut lacking);
        for file in service.needed_uploads() {
            let Err(error) = service.obtain(file).await else { continue };
            if !lacked.contains(&file) {
                tracing::warn!(%error, "cannot fetch a file that an application needs");
            }
            lacking.insert(file);
        }
    }
}
