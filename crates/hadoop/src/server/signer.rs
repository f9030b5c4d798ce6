//! Turns an application's grants into containers with tokens, for one reply.

use std::collections::BTreeMap;

use hawser_api::token::NodeKey;
use hawser_hadoop_wire::pb;
use hawser_hadoop_wire::pb::container_identifier::Role;
use hawser_model::{Grant, NodeId, NodeSpec, UnixMs};
use hawser_server::service::Service;
use hawser_state::{Application, Cluster};

use crate::keys::Keys;

pub(super) fn keys_of(cluster: &Cluster, node: &NodeSpec) -> Keys {
    Keys::of(&NodeKey::derive(&cluster.facts().identity.key, &node.name))
}

/// Where a node's pages are, or would be.
pub(super) fn web_address(node: &NodeSpec) -> String {
    node.stock.map_or_else(|| node.address.clone(), |it| format!("{}:{}", node.host_and_port().0, it.web_port))
}

pub(super) struct Signer<'a> {
    service: &'a Service,
    cluster: &'a Cluster,
    application: &'a Application,
    /// With the id of the key for containers.
    keys: BTreeMap<NodeId, (Keys, i32)>,
}

impl<'a> Signer<'a> {
    pub fn new(service: &'a Service, cluster: &'a Cluster, application: &'a Application) -> Self {
        Self { service, cluster, application, keys: BTreeMap::new() }
    }

    pub fn container(&mut self, grant: &Grant) -> Option<pb::Container> {
        let node = &self.cluster.node(grant.node)?.spec;
        let (keys, key_id) = self.keys.entry(grant.node).or_insert_with(|| {
            let keys = keys_of(self.cluster, node);
            let id = keys.container.id();
            (keys, id)
        });
        // Only stock NodeManagers go by this time. Ours go by the serial.
        let since = if grant.version == 0 { grant.at } else { UnixMs(self.service.host.unix_ms()) };
        let identifier = pb::ContainerIdentifier {
            id: grant.id.into(),
            address: node.address.clone(),
            user: self.application.user.to_string(),
            size: (&grant.key.shape.size).into(),
            valid_until: (since.0 as i64).saturating_add(self.service.settings.launch_expiry.as_millis() as i64),
            key: *key_id,
            cluster_timestamp: self.cluster.facts().identity.timestamp as i64,
            priority: grant.key.priority.into(),
            granted_at: grant.at.0 as i64,
            label: grant.key.shape.partition.as_ref().map(ToString::to_string).unwrap_or_default(),
            role: if grant.id.is_master() { Role::Master } else { Role::Task }.into(),
            version: grant.version as i32,
            request_id: grant.key.request_id,
            serial: grant.serial.0,
            incarnation: grant.incarnation.0,
        };
        Some(pb::Container {
            token: keys.container.container_token(&identifier),
            id: identifier.id,
            node: node.into(),
            web_address: web_address(node),
            size: identifier.size,
            priority: identifier.priority,
            request_id: identifier.request_id,
            version: identifier.version,
            tags: grant.key.terms.iter().flat_map(|terms| terms.tags.iter().cloned()).collect(),
        })
    }

    /// One for each node of the containers so far. A master cannot call a node without it.
    pub fn node_tokens(self) -> Vec<pb::NodeToken> {
        let token = |(id, (keys, _)): (NodeId, (Keys, i32))| {
            let identifier = pb::NodeIdentifier {
                attempt: self.application.attempt.id.into(),
                node: (&self.cluster.node(id)?.spec).into(),
                user: self.application.user.to_string(),
                key: keys.node.id(),
            };
            Some(pb::NodeToken { token: keys.node.node_token(&identifier), node: identifier.node })
        };
        self.keys.into_iter().filter_map(token).collect()
    }
}
