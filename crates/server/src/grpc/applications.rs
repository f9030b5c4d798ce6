//! People's calls.

use std::time::Duration;

use hawser_api::{Convert, pb};
use hawser_model::ApplicationFilter;
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};
use crate::service::{Query, Unless};

impl Edge {
    pub(super) fn cluster_id(&self) -> Option<pb::ClusterId> {
        self.0.machine.cluster().facts().identity.cluster.to_wire()
    }
}

#[tonic::async_trait]
impl pb::applications_server::Applications for Edge {
    async fn reserve(&self, request: Request<pb::ReserveRequest>) -> Answer<pb::ApplicationId> {
        let (caller, _) = open(request)?;
        Ok(Response::new(self.0.reserve(&caller).await?.to_wire()))
    }

    async fn submit(&self, request: Request<pb::Submission>) -> Answer<pb::SubmitReply> {
        let (caller, submission) = open(request)?;
        let (id, master_token) = self.0.submit(&caller, decode(submission)?).await?;
        Ok(Response::new(pb::SubmitReply { id: id.to_wire(), cluster: self.cluster_id(), master_token }))
    }

    async fn get(&self, request: Request<pb::GetRequest>) -> Answer<pb::GetReply> {
        let (caller, pb::GetRequest { id, with_containers, with_log_sources, unless }) = open(request)?;
        let unless = unless.map(|it| {
            decode(it.state).map(|state| Unless {
                state,
                log_sources: it.log_sources,
                wait: Duration::from_millis(it.wait_ms.into()),
            })
        });
        let answer = self
            .0
            .get(&caller, decode(id)?, Query { with_containers, with_log_sources, unless: unless.transpose()? })
            .await?;
        Ok(Response::new(pb::GetReply {
            report: answer.report.to_wire(),
            containers: answer.containers.to_wire(),
            log_sources: answer.log_sources.to_wire(),
            log_stand_ins: answer.log_stand_ins.to_wire(),
            why: answer.why.to_wire(),
            attempts: answer.attempts.to_wire(),
        }))
    }

    async fn list(&self, request: Request<pb::ListRequest>) -> Answer<pb::ListReply> {
        let (caller, request) = open(request)?;
        let filter: ApplicationFilter = decode(request.filter.unwrap_or_default())?;
        let (page, last) =
            self.0.list(&caller, filter.include_ended, |it, _| filter.matches(it), decode(request.after)?).await?;
        Ok(Response::new(pb::ListReply { applications: page.to_wire(), continue_after: last.to_wire() }))
    }

    async fn kill(&self, request: Request<pb::KillRequest>) -> Answer<pb::KillReply> {
        let (caller, request) = open(request)?;
        self.0.kill(&caller, decode(request.id)?, "").await?;
        Ok(Response::new(pb::KillReply { cluster: self.cluster_id() }))
    }

    async fn r#move(&self, request: Request<pb::MoveRequest>) -> Answer<pb::MoveReply> {
        let (caller, request) = open(request)?;
        self.0.move_to_queue(&caller, decode(request.id)?, &decode(request.queue)?).await?;
        Ok(Response::new(pb::MoveReply { cluster: self.cluster_id() }))
    }

    async fn list_nodes(&self, request: Request<pb::ListNodesRequest>) -> Answer<pb::ListNodesReply> {
        let (caller, _) = open(request)?;
        Ok(Response::new(pb::ListNodesReply { nodes: self.0.list_nodes(&caller).await?.to_wire() }))
    }
}
