//! The calls of ApplicationClientProtocol that show nodes and labels.

use std::collections::BTreeMap;

use hawser_hadoop_wire::pb;
use hawser_model::{NodeReport, NodeSpec, NodeState, QueueId, Resources};
use hawser_state::Cluster;

use super::Edge;
use super::failure::Result;
use super::signer::web_address;

/// Before any node has joined, it is YARN's default.
pub(super) fn largest(cluster: &Cluster, queue: QueueId) -> pb::Size {
    (&cluster.largest_container(queue).unwrap_or_else(|| Resources::new(8192, 4))).into()
}

pub(super) fn resource_types(cluster: &Cluster) -> Vec<pb::ResourceType> {
    let all = cluster.largest_container(QueueId::ROOT).unwrap_or_default();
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
        health: (spec.problem.as_deref())
            .unwrap_or(if report.silent { "it is silent, and is given no containers" } else { "" })
            .into(),
        drain_time_left: (report.drain.as_ref().filter(|it| it.has_deadline() && !it.is_over))
            .map(|it| (it.deadline.0.saturating_sub(now) / 1000).min(i32::MAX as u64) as u32),
        health_at: if is_well { now as i64 } else { 0 },
        labels: spec.partition.iter().map(ToString::to_string).collect(),
        change: None,
    }
}

impl Edge<'_> {
    pub async fn metrics(self) -> Result<pb::Metrics> {
        let counts = |cluster: &Cluster| {
            use NodeState::*;
            let [running, lost, unhealthy, draining, drained] =
                [Running, Lost, Unhealthy, Decommissioning, Decommissioned]
                    .map(|state| cluster.facts().nodes.iter().filter(|node| node.state == state).count() as i32);
            pb::metrics::Counts { nodes: running + unhealthy + draining, running, lost, unhealthy, draining, drained }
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

    async fn labelled(self) -> Result<BTreeMap<String, Vec<pb::NodeId>>> {
        let gather = |cluster: &Cluster| {
            let mut all = BTreeMap::from_iter(
                cluster.facts().administration.labels.iter().map(|it| (it.to_string(), Vec::new())),
            );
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
