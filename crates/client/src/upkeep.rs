//! Draining, labelling and resizing nodes, the host lists, and the audit trail.

use std::time::Duration;

use hawser_api::pb::administration_client::AdministrationClient;
use hawser_api::{Convert, pb};
use hawser_model::{AuditEntry, ClusterId, HostLists, NodeEdit, NodeReport, Rack};
use tonic::{Response, Status};

use crate::{Authorized, Client, Result};

#[derive(Clone, Debug)]
pub struct EditedNodes {
    pub cluster: ClusterId,
    /// Those that were changed. For a dry run, those that would be, as they are now.
    pub nodes: Vec<NodeReport>,
}

fn edited(reply: pb::NodesReply) -> Result<EditedNodes> {
    Ok(EditedNodes { cluster: Convert::from_wire(reply.cluster)?, nodes: Convert::from_wire(reply.nodes)? })
}

impl Client {
    pub(crate) async fn administer<Q: Clone, T, F: Future<Output = std::result::Result<Response<T>, Status>>>(
        &self,
        request: Q,
        send: impl Fn(AdministrationClient<Authorized>, Q) -> F,
    ) -> Result<T> {
        let stub = |channel| AdministrationClient::new(channel).max_decoding_message_size(usize::MAX);
        self.connection.call(Duration::ZERO, |channel| send(stub(channel), request.clone())).await
    }

    /// Each of `names` is a node's name or address, or a host, which stands for all its nodes.
    pub async fn edit_nodes(
        &self,
        names: &[String],
        rack: Option<Rack>,
        edit: &NodeEdit,
        dry_run: bool,
    ) -> Result<EditedNodes> {
        let request = pb::EditNodesRequest { names: names.into(), rack: rack.to_wire(), edit: edit.to_wire(), dry_run };
        edited(self.administer(request, |mut it, request| async move { it.edit_nodes(request).await }).await?)
    }

    pub async fn hosts(&self) -> Result<HostLists> {
        let lists =
            self.administer(pb::GetHostsRequest {}, |mut it, request| async move { it.get_hosts(request).await });
        Ok(Convert::from_wire(lists.await?)?)
    }

    /// The nodes that they bar are drained `within` this time, or the leader's setting.
    pub async fn set_hosts(&self, lists: &HostLists, within: Option<Duration>, dry_run: bool) -> Result<EditedNodes> {
        let request = pb::SetHostsRequest { lists: lists.to_wire(), within: within.to_wire(), dry_run };
        edited(self.administer(request, |mut it, request| async move { it.set_hosts(request).await }).await?)
    }

    /// Oldest first.
    pub async fn audit(&self) -> Result<Vec<AuditEntry>> {
        let reply =
            self.administer(pb::ReadAuditRequest {}, |mut it, request| async move { it.read_audit(request).await });
        Ok(Convert::from_wire(reply.await?.entries)?)
    }
}
