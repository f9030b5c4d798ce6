//! The calls of ApplicationClientProtocol that show nodes, labels and queues.

use std::collections::{BTreeMap, BTreeSet};

use hawser_hadoop_wire::pb;
use hawser_hadoop_wire::pb::queue_rights::entry::Right;
use hawser_model::{
    ApplicationState, NodeReport, NodeSpec, NodeState, Principal, QueuePath, QueueReport, QueueSpec, Resources,
};
use hawser_state::Cluster;

use super::Edge;
use super::failure::Result;
use super::signer::web_address;

const ROOT: &str = "root";

/// Before any node has joined, it is YARN's default.
pub(super) fn largest(cluster: &Cluster, queue: Option<&QueueSpec>) -> pb::Size {
    (&cluster.largest_container(queue).unwrap_or_else(|| Resources::new(8192, 4))).into()
}

pub(super) fn resource_types(cluster: &Cluster) -> Vec<pb::ResourceType> {
    let all = cluster.largest_container(None).unwrap_or_default();
    let named =
        [(pb::Size::MEMORY, "Mi"), (pb::Size::VCORES, "")].into_iter().chain(all.named().map(|(name, _)| (name, "")));
    named.map(|(name, unit)| pb::ResourceType { name: name.into(), unit: unit.into(), ..Default::default() }).collect()
}

pub(super) fn node_report(report: &NodeReport, now: u64) -> pb::NodeReport {
    let (spec, is_well) = (&report.spec, report.state == NodeState::Running && !report.silent);
    pb::NodeReport {
        id: spec.into(),
        web_address: web_address(spec),
        rack: spec.rack.to_string(),
        used: (&report.used).into(),
        capacity: (&spec.capacity).into(),
        containers: report.containers as i32,
        state: pb::NodeState::from(report.state).into(),
        health: if report.silent { "it is silent, or not well, and is given no containers" } else { "" }.into(),
        health_at: if is_well { now as i64 } else { 0 },
        labels: spec.partition.iter().map(ToString::to_string).collect(),
        change: None,
    }
}

/// The sum of `leaves`, under one name. No queue is guaranteed more than another, and each may use all.
fn queue(path: &str, leaves: &[&QueueReport], cluster: &Cluster) -> pb::Queue {
    let count = |part: fn(&QueueReport) -> u64| leaves.iter().map(|leaf| part(leaf) as i64).sum::<i64>();
    let (capacity, free) = (&cluster.index().capacity, cluster.index().capacity.less(&cluster.index().used));
    let mut counts = pb::queue::Counts {
        running: count(|it| it.running_applications),
        accepted: count(|it| it.accepted_applications),
        finished: count(|it| it.endings.finished),
        killed: count(|it| it.endings.killed),
        failed: count(|it| it.endings.failed),
        users: BTreeSet::from_iter(leaves.iter().flat_map(|leaf| &leaf.users)).len() as i64,
        free_mb: free.memory_mb as i64,
        used_mb: count(|it| it.used.memory_mb),
        pending_mb: count(|it| it.pending.memory_mb.min(1 << 50)),
        free_vcores: free.vcores as i64,
        used_vcores: count(|it| it.used.vcores),
        pending_vcores: count(|it| it.pending.vcores.min(1 << 50)),
        containers: count(|it| it.containers),
        pending_containers: count(|it| it.pending_containers),
        ..Default::default()
    };
    counts.submitted = counts.running + counts.accepted + counts.finished + counts.killed + counts.failed;
    let guarantee = leaves.len() as f32 / cluster.facts().queues.leaves.len() as f32;
    pb::Queue {
        name: short_name(path).into(),
        guarantee,
        maximum: 1.0,
        used: counts.used_mb as f32 / capacity.memory_mb.max(1) as f32 / guarantee,
        labels: vec!["*".into()],
        counts,
        never_preempted: true,
        never_preempted_within: true,
        weight: -1.0,
        path: path.into(),
        max_running: i32::MAX,
        ..Default::default()
    }
}

fn short_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Edge<'_> {
    pub async fn metrics(self) -> Result<pb::Metrics> {
        let counts = |cluster: &Cluster| {
            let running = cluster.index().running_nodes as i32;
            pb::metrics::Counts { nodes: running, running, lost: cluster.facts().nodes.len() as i32 - running }
        };
        Ok(pb::Metrics { counts: self.service.read(self.caller, counts).await? })
    }

    pub async fn nodes(self, filter: pb::NodeFilter) -> Result<pb::Nodes> {
        let (all, now) = (self.service.list_nodes(self.caller).await?, self.service.host.unix_ms());
        let reports = all.iter().map(|report| node_report(report, now));
        Ok(pb::Nodes {
            reports: reports.filter(|it| filter.states.is_empty() || filter.states.contains(&it.state)).collect(),
        })
    }

    /// As in YARN, a queue that does not exist is an empty reply.
    pub async fn queue(self, request: pb::QueueRequest) -> Result<pb::QueueReply> {
        let all = self.service.list_queues(self.caller).await?;
        let (is_root, name) = (request.name == ROOT, request.name.parse::<QueuePath>().ok());
        let leaves =
            Vec::from_iter(all.iter().filter(|leaf| is_root || name.as_ref().is_some_and(|it| it.names(&leaf.path))));
        let Some(first) = leaves.first() else { return Ok(pb::QueueReply { queue: None }) };
        let mut applications = Vec::new();
        if request.with_applications {
            let states =
                [ApplicationState::Accepted, ApplicationState::Running].map(|it| pb::ApplicationState::from(it).into());
            let queues = leaves.iter().map(|leaf| leaf.path.to_string()).collect();
            applications = self
                .applications(pb::ApplicationFilter { states: states.into(), queues, ..Default::default() })
                .await?
                .reports;
        }
        let cluster = self.service.cluster();
        let children = leaves.iter().filter(|_| is_root && request.with_children);
        let children = children.map(|leaf| queue(leaf.path.as_str(), &[leaf], &cluster)).collect();
        let path = if is_root { ROOT } else { first.path.as_str() };
        Ok(pb::QueueReply { queue: Some(pb::Queue { children, applications, ..queue(path, &leaves, &cluster) }) })
    }

    /// Everyone may submit to every queue.
    pub async fn queue_rights(self) -> Result<pb::QueueRights> {
        let is_admin = matches!(self.caller, Principal::Person { is_admin: true, .. });
        let rights =
            Vec::from_iter([Right::Submit].into_iter().chain(is_admin.then_some(Right::Administer)).map(i32::from));
        let entries = |cluster: &Cluster| {
            let paths = [ROOT].into_iter().chain(cluster.facts().queues.leaves.iter().map(|leaf| leaf.path.as_str()));
            paths.map(|path| pb::queue_rights::Entry { queue: path.into(), rights: rights.clone() }).collect()
        };
        Ok(pb::QueueRights { entries: self.service.read(self.caller, entries).await? })
    }

    async fn labelled(self) -> Result<BTreeMap<String, Vec<pb::NodeId>>> {
        let gather = |cluster: &Cluster| {
            let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for spec in cluster.facts().nodes.iter().map(|node| &node.spec) {
                if let NodeSpec { partition: Some(label), .. } = spec {
                    all.entry(label.to_string()).or_default().push(spec.into());
                }
            }
            all
        };
        Ok(self.service.read(self.caller, gather).await?)
    }

    pub async fn labels(self) -> Result<pb::Labels> {
        Ok(pb::Labels {
            labels: self.labelled().await?.into_keys().map(|name| pb::Label { name, is_exclusive: true }).collect(),
        })
    }

    pub async fn labels_of_nodes(self) -> Result<pb::LabelsOfNodes> {
        let entries = self.labelled().await?.into_iter().flat_map(|(label, nodes)| {
            nodes.into_iter().map(move |node| pb::labels_of_nodes::Entry { node, labels: vec![label.clone()] })
        });
        Ok(pb::LabelsOfNodes { entries: entries.collect() })
    }

    pub async fn nodes_of_labels(self, filter: pb::LabelFilter) -> Result<pb::NodesOfLabels> {
        let wanted = self
            .labelled()
            .await?
            .into_iter()
            .filter(|(label, _)| filter.labels.is_empty() || filter.labels.contains(label));
        Ok(pb::NodesOfLabels {
            entries: wanted.map(|(label, nodes)| pb::nodes_of_labels::Entry { label, nodes }).collect(),
        })
    }

    pub async fn resource_types(self) -> Result<pb::ResourceTypes> {
        Ok(pb::ResourceTypes { types: self.service.read(self.caller, resource_types).await? })
    }

    /// No node has any.
    pub async fn attributes(self) -> Result<pb::Nothing> {
        Ok(self.service.read(self.caller, |_| pb::Nothing {}).await?)
    }
}
