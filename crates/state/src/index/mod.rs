//! What is derived from the facts, so that a plan costs what it grants and not the size of the cluster.
//! Every replica keeps it up, so a new leader plans at once.

mod demand;
mod pools;

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{
    ApplicationId, ContainerId, Grant, GrantSerial, NodeId, NodeName, NodeState, Resources, Shape, User,
};

pub use demand::{Demand, QueueLoad, Rank, Want};
pub use pools::{Pool, PoolId, Pools, Room, Seat};

use crate::{Facts, Node, Phase};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLoad {
    pub used: Resources,
    pub used_by_masters: Resources,
    /// Nothing, on a lost node.
    pub free: Resources,
    pub containers: BTreeSet<ContainerId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub node_ids: BTreeMap<NodeName, NodeId>,
    /// By the host in their addresses.
    pub hosts: BTreeMap<String, BTreeSet<NodeId>>,
    /// By `NodeId`.
    pub loads: Vec<NodeLoad>,
    pub pools: Pools,
    /// How many nodes have each capacity. Lost ones count, as they may return.
    pub node_shapes: BTreeMap<Shape, u32>,
    pub running_nodes: u32,
    /// Of the running nodes.
    pub capacity: Resources,
    pub used: Resources,
    pub demand: Demand,
    pub unlaunched: BTreeMap<GrantSerial, ContainerId>,
    /// The containers that wait for a larger size.
    pub growing: BTreeSet<ContainerId>,
    /// Of live and archived applications.
    pub keys: BTreeMap<(User, String), ApplicationId>,
    pub archived: BTreeSet<ApplicationId>,
}

impl Index {
    pub(crate) fn build(facts: &Facts) -> Self {
        let mut index = Self::default();
        for node in &facts.nodes {
            index.add_node(node);
        }
        for application in facts.applications.values() {
            index.demand.update(application);
            index.add_key(&application.user, application.submission.key.as_ref(), application.id);
            for container in application.containers.values() {
                let grant = &container.grant;
                if let Some(node) = facts.nodes.get(grant.node.index()) {
                    index.add_container(node, grant);
                }
                index.growing.extend(container.wanted_size.as_ref().map(|_| grant.id));
                if container.phase != Phase::Granted {
                    index.unlaunched.remove(&grant.serial);
                }
            }
        }
        for archived in &facts.archive {
            index.archived.insert(archived.id);
            index.add_key(&archived.user, archived.key.as_ref(), archived.id);
        }
        index
    }

    pub(crate) fn add_key(&mut self, user: &User, key: Option<&String>, id: ApplicationId) {
        self.keys.extend(key.map(|key| ((user.clone(), key.clone()), id)));
    }

    pub(crate) fn add_node(&mut self, node: &Node) -> NodeId {
        let id = NodeId(self.loads.len() as u32);
        self.node_ids.insert(node.spec.name.clone(), id);
        self.loads.push(NodeLoad::default());
        self.pools.seat(id, &node.spec);
        self.count_in(id, node);
        id
    }

    /// `facts` already holds the node as it is now.
    pub(crate) fn replace_node(&mut self, facts: &Facts, id: NodeId, before: &Node) {
        let after = &facts.nodes[id.index()];
        let shape = shape_of(before);
        match self.node_shapes.get_mut(&shape) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.node_shapes.remove(&shape)),
        }
        let (host, _) = before.spec.host_and_port();
        if self.hosts.get_mut(host).is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty()) {
            self.hosts.remove(host);
        }
        if before.state == NodeState::Running {
            self.running_nodes -= 1;
            self.capacity = self.capacity.less(&before.spec.capacity);
        }
        if (&before.spec.rack, &before.spec.partition) != (&after.spec.rack, &after.spec.partition) {
            self.pools = Pools::default();
            for (position, (node, load)) in facts.nodes.iter().zip(&self.loads).enumerate() {
                self.pools.seat(NodeId(position as u32), &node.spec);
                self.pools.set_free(NodeId(position as u32), &load.free);
            }
        }
        self.count_in(id, after);
    }

    fn count_in(&mut self, id: NodeId, node: &Node) {
        *self.node_shapes.entry(shape_of(node)).or_default() += 1;
        self.hosts.entry(node.spec.host_and_port().0.to_owned()).or_default().insert(id);
        if node.state == NodeState::Running {
            self.running_nodes += 1;
            self.capacity = self.capacity.plus(&node.spec.capacity);
        }
        self.refresh_free(id, node);
    }

    pub(crate) fn add_container(&mut self, node: &Node, grant: &Grant) {
        let (load, size) = (&mut self.loads[grant.node.index()], &grant.key.shape.size);
        load.containers.insert(grant.id);
        load.used = load.used.plus(size);
        if grant.id.is_master() {
            load.used_by_masters = load.used_by_masters.plus(size);
        }
        self.used = self.used.plus(size);
        self.unlaunched.insert(grant.serial, grant.id);
        self.refresh_free(grant.node, node);
    }

    pub(crate) fn remove_container(&mut self, node: &Node, grant: &Grant) {
        let (load, size) = (&mut self.loads[grant.node.index()], &grant.key.shape.size);
        load.containers.remove(&grant.id);
        load.used = load.used.less(size);
        if grant.id.is_master() {
            load.used_by_masters = load.used_by_masters.less(size);
        }
        self.used = self.used.less(size);
        self.unlaunched.remove(&grant.serial);
        self.refresh_free(grant.node, node);
    }

    fn refresh_free(&mut self, id: NodeId, node: &Node) {
        let load = &mut self.loads[id.index()];
        load.free = match node.state {
            NodeState::Running => node.spec.capacity.less(&load.used),
            NodeState::Lost => Resources::default(),
        };
        self.pools.set_free(id, &load.free);
    }
}

fn shape_of(node: &Node) -> Shape {
    Shape { size: node.spec.capacity.clone(), partition: node.spec.partition.clone() }
}
