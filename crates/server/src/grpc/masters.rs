//! Masters' calls.

use std::time::Duration;

use hawser_api::{Convert, pb};
use hawser_model::Cursor;
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};

#[tonic::async_trait]
impl pb::masters_server::Masters for Edge {
    async fn register(&self, request: Request<pb::MasterEndpoint>) -> Answer<pb::Registration> {
        let (caller, endpoint) = open(request)?;
        Ok(Response::new(self.0.register(&caller, decode(endpoint)?).await?.to_wire()))
    }

    async fn allocate(&self, request: Request<pb::AllocateRequest>) -> Answer<pb::Delivery> {
        let (caller, pb::AllocateRequest { cursor, change, wait_ms, progress_permille }) = open(request)?;
        let wait = Duration::from_millis(wait_ms.into());
        let delivery = self.0.allocate(&caller, Cursor(cursor), decode(change)?, wait, progress_permille).await?;
        Ok(Response::new(delivery.to_wire()))
    }

    async fn finish(&self, request: Request<pb::FinishRequest>) -> Answer<pb::FinishReply> {
        let (caller, request) = open(request)?;
        self.0.finish(&caller, decode(request.status)?, &request.diagnostics).await?;
        Ok(Response::new(pb::FinishReply {}))
    }
}
