//! Calls about long-running services.

use hawser_api::{Convert, pb};
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};
use crate::service::Amendment;

#[tonic::async_trait]
impl pb::services_server::Services for Edge {
    async fn get(&self, request: Request<pb::GetServiceRequest>) -> Answer<pb::GetServiceReply> {
        let (caller, request) = open(request)?;
        let (report, latest) = self.0.get_service(&caller, &decode(request.name)?).await?;
        Ok(Response::new(pb::GetServiceReply { report: report.to_wire(), latest }))
    }

    async fn list(&self, request: Request<pb::ListServicesRequest>) -> Answer<pb::ListServicesReply> {
        let (caller, _) = open(request)?;
        Ok(Response::new(pb::ListServicesReply { services: self.0.list_services(&caller).await?.to_wire() }))
    }

    async fn change(&self, request: Request<pb::ChangeServiceRequest>) -> Answer<pb::ChangeServiceReply> {
        let (caller, pb::ChangeServiceRequest { name, change, seen, key }) = open(request)?;
        let amendment = Amendment { name: decode(name)?, change: decode(change)?, seen, key };
        let is_stale = !self.0.change_service(&caller, amendment).await?;
        Ok(Response::new(pb::ChangeServiceReply { cluster: self.cluster_id(), is_stale }))
    }

    async fn signal(&self, request: Request<pb::SignalInstanceRequest>) -> Answer<pb::SignalInstanceReply> {
        let (caller, request) = open(request)?;
        self.0.signal_instance(&caller, decode(request.container)?, decode(request.signal)?).await?;
        Ok(Response::new(pb::SignalInstanceReply {}))
    }

    async fn brief(&self, request: Request<pb::BriefRequest>) -> Answer<pb::BriefReply> {
        let (caller, request) = open(request)?;
        Ok(Response::new(pb::BriefReply { brief: self.0.brief(&caller, request.known).await?.to_wire() }))
    }

    async fn publish(&self, request: Request<pb::Publication>) -> Answer<pb::PublishReply> {
        let (caller, publication) = open(request)?;
        self.0.publish(&caller, decode(publication)?).await?;
        Ok(Response::new(pb::PublishReply {}))
    }
}
