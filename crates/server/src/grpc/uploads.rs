//! Calls about files that the servers keep.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hawser_api::pb;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Edge, decode, open};

#[tonic::async_trait]
impl pb::uploads_server::Uploads for Edge {
    type DownloadStream = BoxStream<'static, Result<pb::Piece, Status>>;

    async fn offer(&self, request: Request<pb::Upload>) -> Answer<pb::OfferReply> {
        let (caller, upload) = open(request)?;
        Ok(Response::new(self.0.offer(&caller, decode(upload)?).await?))
    }

    async fn put(&self, request: Request<Streaming<pb::Piece>>) -> Answer<pb::PutReply> {
        let (caller, mut rest) = open(request)?;
        let mut first = rest.message().await?.unwrap_or_default();
        self.0.put(&caller, decode(first.upload.take())?, stream::iter([Ok(first)]).chain(rest)).await?;
        Ok(Response::new(pb::PutReply {}))
    }

    async fn download(&self, request: Request<pb::DownloadRequest>) -> Answer<Self::DownloadStream> {
        Ok(Response::new(self.0.download(&open(request)?.0).await?.err_into().boxed()))
    }

    async fn keep(&self, request: Request<pb::KeepRequest>) -> Answer<pb::KeepReply> {
        Ok(Response::new(pb::KeepReply { is_kept: self.0.keep(&open(request)?.0).await? }))
    }
}
