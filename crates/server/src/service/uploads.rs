//! Who may put a file on the servers, and who may read it.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use hawser_api::pb;
use hawser_client::uploads::{NotReceived, pieces, receive};
use hawser_model::{OwnedUpload, Principal, Upload, User};
use tokio::time::timeout;
use tonic::Status;

use super::{Error, Result, Service};
use crate::uploads::{Lack, owned};

/// Three of these may follow each other in one offer.
const HOLD: Duration = Duration::from_secs(3);

fn named(caller: &Principal) -> Result<OwnedUpload> {
    match caller {
        Principal::Download(file) => Ok(*file),
        _ => Err(Error::Forbidden("this call needs a file's own token".into())),
    }
}

impl From<Lack> for Error {
    fn from(lack: Lack) -> Self {
        match lack {
            Lack::Fetching => Self::NotYet("the servers are still fetching a file of it".into()),
            Lack::Silence(cause) => Self::NotYet(cause),
            Lack::Refusal(cause) => Self::Upload(io::Error::other(cause)),
            Lack::Lost => Self::Upload(io::Error::new(
                io::ErrorKind::NotFound,
                "the servers lack one of its files; upload it again",
            )),
        }
    }
}

impl Service {
    pub(crate) async fn offer(&self, caller: &Principal, upload: Upload) -> Result<pb::OfferReply> {
        Upload::check_size(upload.bytes)?;
        let (user, _) = (self.maker(caller).await?.user, self.leader().await?);
        let (file, mut reply) = (owned(&user, upload), pb::OfferReply::default());
        if timeout(HOLD, self.uploads.settled(file)).await.is_err() {
            return Ok(reply);
        } else if !self.uploads.want(file) {
            // So that what has no room is refused before it is sent.
            reply.is_wanted = self.uploads.admit(file).await.map_err(Error::Upload)?.is_some();
            return Ok(reply);
        }
        match self.secure(file).await {
            Err(Lack::Fetching | Lack::Lost) => {}
            result => reply.token = Some(result.map(|()| self.upload_token(file).reveal().into())?),
        }
        Ok(reply)
    }

    /// The servers may have changed since they were offered.
    pub(super) async fn check_uploads(&self, user: &User, uploads: &BTreeSet<Upload>) -> Result<()> {
        for &upload in uploads {
            self.secure(owned(user, upload)).await?;
        }
        Ok(())
    }

    /// If somebody else is sending the same, this does nothing, and the next offer waits for theirs.
    pub(crate) async fn put(
        &self,
        caller: &Principal,
        upload: Upload,
        pieces: impl Stream<Item = std::result::Result<pb::Piece, Status>>,
    ) -> std::result::Result<(), Status> {
        Upload::check_size(upload.bytes).map_err(Error::from)?;
        let file = owned(&self.maker(caller).await?.user, upload);
        let Some(arrival) = self.uploads.admit(file).await.map_err(Error::Upload)? else { return Ok(()) };
        match receive(&self.host, upload, pieces, arrival.draft().map_err(Error::Upload)?).await {
            Ok(draft) => Ok(arrival.keep(draft).await.map_err(Error::Upload)?),
            Err(NotReceived::Disk(error)) => Err(Error::Upload(error).into()),
            Err(NotReceived::Sender(status)) => Err(status),
        }
    }

    /// A copy that turns out to be damaged is removed, and so fetched again from another server.
    pub(crate) async fn download(&self, caller: &Principal) -> Result<impl Stream<Item = Result<pb::Piece>> + use<>> {
        let (file, shelf) = (named(caller)?, self.uploads.clone());
        let absent = |cause| Error::Upload(io::Error::new(io::ErrorKind::NotFound, cause));
        let content = shelf.read(file).await.map_err(Error::Upload)?.ok_or_else(|| absent("it is not here"))?;
        Ok(pieces(self.host.clone(), file.upload, content).or_else(move |error| {
            let shelf = shelf.clone();
            async move {
                tracing::warn!(%error, "an upload is damaged, and is removed");
                shelf.remove(file).await.map_err(Error::Upload)?;
                Err(absent("its copy here was damaged"))
            }
        }))
    }

    /// Says whether it is here by now. The fetching outlasts the call.
    pub(crate) async fn keep(self: &Arc<Self>, caller: &Principal) -> Result<bool> {
        let (service, file) = (self.clone(), named(caller)?);
        let obtained = timeout(HOLD, self.host.to_the_end(async move { service.obtain(file).await })).await;
        obtained.map_or(Ok(false), |result| result.map(|()| true).map_err(Error::Upload))
    }
}
