//! Files that the servers keep for the nodes, outside the log. The log only says which of them are needed.

mod shelf;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hawser_api::{pb, token};
use hawser_client::uploads::{Missing, dial, download};
use hawser_config::Token;
use hawser_host::root_cause;
use hawser_model::{OwnedUpload, Peer, Principal, Upload, User};
use hawser_state::{Facts, SigningKey};
use tokio::time::sleep;
use tonic::Code;

use crate::peers::peer;
use crate::service::Service;
pub(crate) use shelf::Shelf;

const TEND_EVERY: Duration = Duration::from_secs(10);

/// Why too few servers have an upload.
#[derive(Debug)]
pub(crate) enum Lack {
    Fetching,
    /// The same call may succeed later.
    Silence(String),
    Refusal(String),
    Lost,
}

pub(crate) fn owned(user: &User, upload: Upload) -> OwnedUpload {
    OwnedUpload { owner: blake3::hash(user.as_str().as_bytes()).into(), upload }
}

/// The file that a token reads, if this cluster issued it.
pub(crate) fn file_of(key: &SigningKey, token: &str) -> Option<OwnedUpload> {
    if let Principal::Download(file) = token::verify(key, token)? { Some(file) } else { None }
}

impl Service {
    pub(crate) fn upload_token(&self, file: OwnedUpload) -> Token {
        let token = token::issue(&self.cluster().facts().identity.key, &Principal::Download(file));
        token.parse().expect("a token that was just made")
    }

    fn needed_uploads(&self) -> BTreeSet<OwnedUpload> {
        let Facts { applications, services, identity, .. } = self.cluster().facts().clone();
        let definitions = services.values().flat_map(|service| service.definitions());
        applications
            .values()
            .flat_map(|it| it.submission.uploads.iter().map(|upload| owned(&it.user, *upload)))
            .chain(definitions.flat_map(|it| it.upload_tokens()).filter_map(|token| file_of(&identity.key, token)))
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

    /// Has a majority of the voters keep it, and of those who will be the voters after any change that is under way.
    pub(crate) async fn secure(&self, file: OwnedUpload) -> Result<(), Lack> {
        let voters = Vec::from_iter(self.seats().iter().filter(|seat| seat.votes).map(peer));
        if let Err(error) = self.obtain(file).await {
            let Some(Missing { lacking, .. }) = error.get_ref().and_then(|it| it.downcast_ref()) else {
                return Err(Lack::Refusal(error.to_string()));
            };
            let lacks = |it: &&Peer| it.store == self.id().0 || lacking.contains(&it.address);
            // Any two majorities have a server in common.
            let is_lost = voters.iter().filter(lacks).count() * 2 > voters.len();
            return Err(if is_lost { Lack::Lost } else { Lack::Silence(error.to_string()) });
        }
        self.spread(file, &voters).await?;
        let Some(change) = self.cluster().facts().administration.member_change.clone() else { return Ok(()) };
        let is_changing = |it: &Peer| change.leaver.iter().chain(&change.joiner).any(|other| other.store == it.store);
        let staying = voters.into_iter().filter(|it| !is_changing(it));
        self.spread(file, &Vec::from_iter(staying.chain(change.joiner.clone()))).await
    }

    /// It is done as soon as a majority have it, and the others go on fetching.
    async fn spread(&self, file: OwnedUpload, among: &[Peer]) -> Result<(), Lack> {
        let ask = |peer: Peer| async move {
            (if peer.store == self.id().0 { Ok(()) } else { self.ask_to_keep(&peer.address, file).await }, peer.name)
        };
        let (mut missing, mut fetching, mut silent, mut causes) = (among.len() / 2 + 1, 0, 0, Vec::new());
        let mut answers = FuturesUnordered::from_iter(among.iter().cloned().map(ask));
        while missing > 0 {
            let Some((answer, name)) = answers.next().await else {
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
                Err(Lack::Fetching | Lack::Lost) => fetching += 1,
                Err(Lack::Silence(cause) | Lack::Refusal(cause)) => causes.push(format!("{name}: {cause}")),
            }
        }
        Ok(())
    }

    /// Before the voters change: secures all that applications need, or may be about to. What is lost holds up nothing.
    pub(crate) async fn secure_all(&self) -> Result<(), Lack> {
        let mut files = self.needed_uploads();
        files.extend(self.uploads.recent());
        for file in files {
            self.secure(file).await.or_else(|lack| if matches!(lack, Lack::Lost) { Ok(()) } else { Err(lack) })?;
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
