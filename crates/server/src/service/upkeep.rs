//! Draining, labelling and resizing nodes, the host lists, and reading the audit trail.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hawser_model::{
    AuditEntry, Drain, HostLists, Mebibytes, NodeEdit, NodeId, NodeName, NodeReport, Overrides, Partition, Principal,
    Rack, require,
};
use hawser_state::command::{EditLabels, EditNodes, SetHosts};
use hawser_state::{Cluster, Refusal};

use super::access::admin;
use super::{Result, Service};
use crate::leader::Leader;

fn find(cluster: &Cluster, names: &[String], rack: Option<&Rack>) -> Result<Vec<NodeName>> {
    let (mut found, nodes) = (BTreeSet::new(), &cluster.facts().nodes);
    for name in names {
        let named = name.parse().ok().and_then(|name| cluster.node_named(&name)).map(|(id, _)| BTreeSet::from([id]));
        let hosted = || cluster.index().hosts.get(name).cloned();
        let addressed = || Some(BTreeSet::from([NodeId(nodes.iter().position(|it| it.spec.address == *name)? as u32)]));
        let ids = named.or_else(hosted).or_else(addressed).ok_or_else(|| Refusal::UnknownNode(name.clone()))?;
        found.extend(ids.into_iter().map(|id| nodes[id.index()].spec.name.clone()));
    }
    if let Some(rack) = rack {
        let mut in_rack = nodes.iter().filter(|node| node.spec.rack == *rack).peekable();
        in_rack.peek().ok_or_else(|| Refusal::UnknownNode(format!("in the rack {rack}")))?;
        found.extend(in_rack.map(|node| node.spec.name.clone()));
    }
    require!(!found.is_empty(), "no node is named");
    Ok(found.into_iter().collect())
}

fn time_given(within: Duration) -> String {
    match within {
        Drain::UNLIMITED => "with no deadline".into(),
        _ => format!("within {}", humantime::format_duration(within)),
    }
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}

fn describe(edit: &NodeEdit, nodes: &[NodeName]) -> String {
    let deed = match edit {
        NodeEdit::Drain { within, reason } => {
            let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
            format!("drain {}{reason}", time_given(within.unwrap_or(Drain::UNLIMITED)))
        }
        NodeEdit::Resume => "resume".into(),
        NodeEdit::Reset => "reset the label and size of".into(),
        NodeEdit::Override(Overrides { sets_label, label, memory_mb, vcores }) => {
            let label = sets_label.then(|| label.as_ref().map_or("no label".into(), |it| format!("the label {it}")));
            let sizes = [memory_mb.map(|it| Mebibytes(it).to_string()), vcores.map(|it| format!("{it} vcores"))];
            format!("give {} to", list(label.into_iter().chain(sizes.into_iter().flatten())))
        }
    };
    format!("{deed}: {}", list(nodes))
}

impl Service {
    fn reports_of(&self, leader: &Leader, nodes: &[NodeName]) -> Vec<NodeReport> {
        let (cluster, liveness) = (self.cluster(), leader.liveness.lock());
        let ids = nodes.iter().filter_map(|name| Some(cluster.node_named(name)?.0));
        ids.filter_map(|id| cluster.node_report(id, liveness.silent().contains(&id))).collect()
    }

    /// Each of `names` is a node's name or address, or a host. Gives the nodes as they are afterwards.
    pub async fn edit_nodes(
        &self,
        caller: &Principal,
        (names, rack): (&[String], Option<&Rack>),
        mut edit: NodeEdit,
        is_dry_run: bool,
    ) -> Result<Vec<NodeReport>> {
        let (user, leader) = (admin(caller, "change nodes")?, self.confirmed_leader().await?);
        let nodes = find(&self.cluster(), names, rack)?;
        if let NodeEdit::Drain { within, .. } = &mut edit {
            within.get_or_insert(self.settings.drain_deadline);
        }
        self.cluster().check_edit(&nodes, &edit)?;
        if !is_dry_run {
            let what = describe(&edit, &nodes);
            self.commit_audited(user, what, Some(EditNodes { nodes: nodes.clone(), edit }.into())).await?;
        }
        Ok(self.reports_of(&leader, &nodes))
    }

    pub async fn hosts(&self, caller: &Principal) -> Result<Arc<HostLists>> {
        self.read(caller, |cluster| cluster.facts().administration.hosts.clone().unwrap_or_default()).await
    }

    /// Gives the nodes that the lists newly bar, or bar no more. `source` says where they are from.
    pub async fn set_hosts(
        &self,
        caller: &Principal,
        (lists, source): (HostLists, &str),
        within: Option<Duration>,
        is_dry_run: bool,
    ) -> Result<Vec<NodeReport>> {
        let (user, leader) = (admin(caller, "change the host lists")?, self.confirmed_leader().await?);
        lists.validate()?;
        let nodes = self.cluster().facts().nodes.clone();
        let is_listed = |node: &hawser_state::Node| node.drain.as_ref().is_some_and(|it| it.is_by_lists);
        let changed = nodes.iter().filter(|node| lists.bar(&node.own).is_some() != is_listed(node));
        let changed = Vec::from_iter(changed.map(|node| node.spec.name.clone()));
        if !is_dry_run {
            let within = within.unwrap_or(self.settings.drain_deadline);
            let what = format!(
                "set the host lists{source}, draining {}: exclude [{}], include [{}]",
                time_given(within),
                list(&lists.exclude),
                list(&lists.include)
            );
            self.commit_audited(user, what, Some(SetHosts { lists: lists.into(), within }.into())).await?;
        }
        Ok(self.reports_of(&leader, &changed))
    }

    pub async fn edit_labels(&self, caller: &Principal, added: Vec<Partition>, removed: Vec<Partition>) -> Result<()> {
        let what = format!("declare the labels [{}], and remove [{}]", list(&added), list(&removed));
        self.commit_audited(admin(caller, "change labels")?, what, Some(EditLabels { added, removed }.into())).await
    }

    /// Records something that was done outside the state.
    pub async fn note(&self, caller: &Principal, what: String) -> Result<()> {
        self.commit_audited(admin(caller, "write to the audit trail")?, what, None).await
    }

    pub async fn audit(&self, caller: &Principal) -> Result<Vec<AuditEntry>> {
        admin(caller, "read the audit trail")?;
        self.read(caller, |cluster| cluster.facts().administration.audit.iter().cloned().collect()).await
    }
}
