//! Nodes' streams.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use hawser_api::pb;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Edge, open};

#[tonic::async_trait]
impl pb::nodes_server::Nodes for Edge {
    type AttachStream = BoxStream<'static, Result<pb::Orders, Status>>;

    async fn attach(&self, request: Request<Streaming<pb::Report>>) -> Answer<Self::AttachStream> {
        let (caller, reports) = open(request)?;
        // A broken stream is a node that has hung up.
        let reports = stream::unfold(reports, |mut reports| async { Some((reports.next().await?.ok()?, reports)) });
        Ok(Response::new(self.0.clone().attach(&caller, reports.boxed()).await?.err_into().boxed()))
    }
}
