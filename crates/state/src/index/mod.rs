//! What is derived from the facts, so that a plan costs what it grants and not the size of the cluster.
//! Every replica keeps it up, so a new leader plans at once.

mod census;
mod demand;
mod pools;
mod supply;
mod tags;

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{
    ApplicationId, ContainerId, Grant, GrantSerial, NodeId, NodeName, NodeState, Partition, QueueTree, Resources,
    Shape, UnixMs, User,
};

pub use census::{Census, Count, Rank};
pub use demand::{Demand, Line, PartitionLoad, QueueLoad, UserLoad, Want};
pub use pools::{Pool, PoolId, Pools, Room, Seat};
pub use supply::{Stamp, Supply};
pub use tags::{Spread, Tags};

use crate::{Application, Facts, Node, Phase};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLoad {
    pub used: Resources,
    pub used_by_masters: Resources,
    /// Nothing, unless the node is running.
    pub free: Resources,
    /// What it adds to its partition. One that is not running adds what it has in use, so that the queues' shares of the
    /// other nodes are not taken up by that.
    offer: Option<Shape>,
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
    /// What the nodes offer.
    pub capacity: Resources,
    pub used: Resources,
    /// Of the partitions to which a node offers something.
    pub supplies: BTreeMap<Option<Partition>, Supply>,
    pub demand: Demand,
    pub census: Census,
    /// What each application holds on nodes that have a label.
    labelled: BTreeMap<ApplicationId, BTreeMap<Partition, Resources>>,
    /// What is added to each node's vcores where they do not count.
    spare_vcores: u64,
    /// The containers whose masters have been warned, until they end.
    pub warned: BTreeSet<ContainerId>,
    pub unlaunched: BTreeMap<GrantSerial, ContainerId>,
    /// The containers that wait for a larger size.
    pub growing: BTreeSet<ContainerId>,
    pub tags: Tags,
    /// The containers that have one, by when it is up.
    pub time_limits: BTreeSet<(UnixMs, ContainerId)>,
    /// The applications that have a gang waiting.
    pub with_gangs: BTreeSet<ApplicationId>,
    /// Of live and archived applications.
    pub keys: BTreeMap<(User, String), ApplicationId>,
    pub archived: BTreeSet<ApplicationId>,
}

impl Index {
    pub(crate) fn build(facts: &Facts) -> Self {
        let mut index = Self { spare_vcores: spare_vcores(&facts.queues), ..Self::default() };
        for node in &facts.nodes {
            index.add_node(node);
        }
        for application in facts.applications.values() {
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
                index.warned.extend(container.warned_at.map(|_| grant.id));
            }
            index.update_application(&facts.queues, application);
        }
        for archived in &facts.archive {
            index.archived.insert(archived.id);
            index.add_key(&archived.user, archived.key.as_ref(), archived.id);
        }
        index
    }

    pub(crate) fn update_application(&mut self, queues: &QueueTree, application: &Application) {
        let Some(queue) = queues.id(&application.queue) else { return };
        match application.attempt.asks.gangs().next() {
            Some(_) => self.with_gangs.insert(application.id),
            None => self.with_gangs.remove(&application.id),
        };
        self.census.update(queues, queue, application);
        self.demand.update(queues, queue, application, self.labelled.get(&application.id));
    }

    pub(crate) fn remove_application(&mut self, queues: &QueueTree, id: ApplicationId) {
        self.with_gangs.remove(&id);
        self.census.remove(queues, id);
        self.demand.remove(queues, id);
    }

    /// After a queue has been added, which leaves the ids of the others as they were.
    pub(crate) fn forget_shares(&mut self) {
        self.supplies.values_mut().for_each(Supply::forget_shares);
    }

    /// `facts` already holds the new queues.
    pub(crate) fn replace_queues(&mut self, facts: &Facts) {
        self.forget_shares();
        (self.census, self.demand) = Default::default();
        facts.applications.values().for_each(|application| self.update_application(&facts.queues, application));
        if std::mem::replace(&mut self.spare_vcores, spare_vcores(&facts.queues)) != self.spare_vcores {
            facts.nodes.iter().enumerate().for_each(|(id, node)| self.refresh_free(NodeId(id as u32), node));
        }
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
        self.running_nodes -= u32::from(before.state == NodeState::Running);
        if (&before.spec.rack, &before.spec.partition) != (&after.spec.rack, &after.spec.partition) {
            self.tags.move_node(id, &before.spec.rack, &after.spec.rack);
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
        self.running_nodes += u32::from(node.state == NodeState::Running);
        self.refresh_offer(id, node);
        self.refresh_free(id, node);
    }

    fn refresh_offer(&mut self, id: NodeId, node: &Node) {
        let load = &mut self.loads[id.index()];
        let offer = match node.state {
            NodeState::Running => Some(shape_of(node)),
            _ => (!load.containers.is_empty()).then(|| Shape { size: load.used.clone(), ..shape_of(node) }),
        };
        if offer == load.offer {
            return;
        }
        if let Some(Shape { size, partition }) = std::mem::replace(&mut load.offer, offer) {
            self.capacity = self.capacity.less(&size);
            if self.supplies.get_mut(&partition).is_some_and(|supply| supply.remove(&size) == 0) {
                self.supplies.remove(&partition);
            }
        }
        if let Some(Shape { size, partition }) = &load.offer {
            self.capacity = self.capacity.plus(size);
            self.supplies.entry(partition.clone()).or_default().add(size);
        }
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
        if let Some(terms) = &grant.key.terms {
            self.tags.shift(&terms.tags, grant.id.application(), (grant.node, &node.spec.rack), 1);
            self.time_limits.extend(grant.ends_by().map(|at| (at, grant.id)));
        }
        if let Some(label) = &grant.key.shape.partition {
            let held = self.labelled.entry(grant.id.application()).or_default().entry(label.clone()).or_default();
            *held = held.plus(size);
        }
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
        if let Some(label) = &grant.key.shape.partition
            && let Some(all) = self.labelled.get_mut(&grant.id.application())
        {
            all.entry(label.clone()).and_modify(|held| *held = held.less(size));
            all.retain(|_, held| *held != Resources::default());
            if all.is_empty() {
                self.labelled.remove(&grant.id.application());
            }
        }
        self.unlaunched.remove(&grant.serial);
        if let Some(terms) = &grant.key.terms {
            self.tags.shift(&terms.tags, grant.id.application(), (grant.node, &node.spec.rack), -1);
            grant.ends_by().map(|at| self.time_limits.remove(&(at, grant.id)));
        }
        self.refresh_free(grant.node, node);
    }

    fn refresh_free(&mut self, id: NodeId, node: &Node) {
        if node.state != NodeState::Running {
            self.refresh_offer(id, node);
        }
        let load = &mut self.loads[id.index()];
        load.free = match node.state {
            NodeState::Running => node.spec.capacity.plus(&Resources::new(0, self.spare_vcores)).less(&load.used),
            _ => Resources::default(),
        };
        self.pools.set_free(id, &load.free);
    }
}

fn shape_of(node: &Node) -> Shape {
    Shape { size: node.spec.capacity.clone(), partition: node.spec.partition.clone() }
}

fn spare_vcores(queues: &QueueTree) -> u64 {
    queues.scheduling.usable(&Resources::default()).vcores
}
