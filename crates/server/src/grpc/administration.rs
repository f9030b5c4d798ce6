//! Calls about nodes and the audit trail.

use hawser_api::{Convert, pb};
use hawser_model::Rack;
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};

#[tonic::async_trait]
impl pb::administration_server::Administration for Edge {
    async fn edit_nodes(&self, request: Request<pb::EditNodesRequest>) -> Answer<pb::NodesReply> {
        let (caller, pb::EditNodesRequest { names, rack, edit, dry_run }) = open(request)?;
        let rack: Option<Rack> = decode(rack)?;
        let nodes = self.0.edit_nodes(&caller, (&names, rack.as_ref()), decode(edit)?, dry_run).await?;
        Ok(Response::new(pb::NodesReply { cluster: self.cluster_id(), nodes: nodes.to_wire() }))
    }

    async fn get_hosts(&self, request: Request<pb::GetHostsRequest>) -> Answer<pb::HostLists> {
        Ok(Response::new(self.0.hosts(&open(request)?.0).await?.to_wire()))
    }

    async fn set_hosts(&self, request: Request<pb::SetHostsRequest>) -> Answer<pb::NodesReply> {
        let (caller, pb::SetHostsRequest { lists, within, dry_run }) = open(request)?;
        let nodes = self.0.set_hosts(&caller, (decode(lists)?, ""), decode(within)?, dry_run).await?;
        Ok(Response::new(pb::NodesReply { cluster: self.cluster_id(), nodes: nodes.to_wire() }))
    }

    async fn read_audit(&self, request: Request<pb::ReadAuditRequest>) -> Answer<pb::ReadAuditReply> {
        Ok(Response::new(pb::ReadAuditReply { entries: self.0.audit(&open(request)?.0).await?.to_wire() }))
    }
}
