//! What operators do to nodes: drains, labels, sizes and host lists.

use std::time::Duration;

use hawser_model::limits::LABELS;
use hawser_model::{ApplicationId, Drain, NodeEdit, NodeId, NodeName, require};

use super::Step;
use crate::command::{EditLabels, EditNodes, SetHosts, Vacate};
use crate::{Cluster, Node, Refusal, StopReason};

impl Cluster {
    /// The applications that may still read what they left on the node, such as the output of maps.
    pub fn readers_of(&self, node: NodeId) -> impl Iterator<Item = ApplicationId> {
        let is_there = self.node(node).is_some_and(|it| !it.is_lost);
        let live = self.facts.applications.values().take_while(move |_| is_there).filter(|it| it.ending.is_none());
        live.filter(move |it| it.submission.is_hadoop && it.nodes.contains(&node)).map(|it| it.id)
    }

    /// The nodes of an edit, unless it would be refused.
    pub fn check_edit(&self, names: &[NodeName], edit: &NodeEdit) -> Result<Vec<NodeId>, Refusal> {
        edit.validate()?;
        let check = |name: &NodeName| {
            let (id, node) = self.node_named(name).ok_or_else(|| Refusal::UnknownNode(name.to_string()))?;
            if let (NodeEdit::Resume, Some(Drain { is_by_lists: true, reason, .. })) = (edit, &node.drain) {
                require!(false, "{name} cannot resume, as {reason}; change the lists with `hawser node hosts`");
            }
            Ok(id)
        };
        names.iter().map(check).collect()
    }
}

impl Step<'_> {
    pub(super) fn edit_nodes(&mut self, EditNodes { nodes, edit }: EditNodes) -> Result<(), Refusal> {
        for id in self.cluster.check_edit(&nodes, &edit)? {
            let now = self.now;
            self.change_node(id, |node| match &edit {
                NodeEdit::Drain { within, reason } => {
                    let deadline = now.after(within.unwrap_or(Drain::UNLIMITED));
                    let anew = Drain { deadline, reason: reason.clone(), is_by_lists: false, is_over: false };
                    node.drain = Some(match node.drain.take() {
                        Some(drain) if drain.is_by_lists => Drain { deadline, ..drain },
                        drain => Drain { is_over: drain.is_some_and(|it| it.is_over), ..anew },
                    });
                }
                NodeEdit::Resume => node.drain = None,
                NodeEdit::Override(overrides) => node.overrides.extend(overrides),
                NodeEdit::Reset => node.overrides = Default::default(),
            });
        }
        Ok(())
    }

    pub(super) fn vacate(&mut self, Vacate { node: id }: Vacate) -> Result<(), Refusal> {
        if self.cluster.node(id).is_some_and(|node| node.drain.is_some()) {
            let held = self.cluster.index.loads[id.index()].containers.clone();
            held.iter().for_each(|&container| self.stop(container, StopReason::Drained));
            if held.is_empty() {
                self.change_node(id, |node| node.drain.iter_mut().for_each(|drain| drain.is_over = true));
            }
        }
        Ok(())
    }

    pub(super) fn set_hosts(&mut self, SetHosts { lists, within }: SetHosts) -> Result<(), Refusal> {
        lists.validate()?;
        self.cluster.facts.administration.hosts = Some(lists);
        for id in (0..self.cluster.facts.nodes.len() as u32).map(NodeId) {
            let node = &self.cluster.facts.nodes[id.index()];
            let drain = self.drain_by_lists(node, within);
            if drain != node.drain {
                self.change_node(id, |node| node.drain = drain);
            }
        }
        Ok(())
    }

    /// The node's drain, once the host lists have had their say. They never put off a deadline.
    pub(super) fn drain_by_lists(&self, node: &Node, within: Duration) -> Option<Drain> {
        let Some(reason) = self.cluster.facts.administration.hosts.as_ref().and_then(|it| it.bar(&node.own)) else {
            return node.drain.clone().filter(|drain| !drain.is_by_lists);
        };
        let (deadline, before) = (self.now.after(within), node.drain.as_ref());
        Some(Drain {
            deadline: before.map_or(deadline, |it| it.deadline.min(deadline)),
            reason: reason.into(),
            is_by_lists: true,
            is_over: before.is_some_and(|it| it.is_over),
        })
    }

    pub(super) fn edit_labels(&mut self, EditLabels { added, removed }: EditLabels) -> Result<(), Refusal> {
        let labels = &mut self.cluster.facts.administration.labels;
        require!(labels.len() + added.len() <= LABELS, "a cluster declares at most {LABELS} labels");
        labels.extend(added);
        removed.iter().for_each(|label| drop(labels.remove(label)));
        for id in (0..self.cluster.facts.nodes.len() as u32).map(NodeId) {
            if self.cluster.facts.nodes[id.index()].spec.partition.as_ref().is_some_and(|it| removed.contains(it)) {
                self.change_node(id, |node| (node.overrides.sets_label, node.overrides.label) = (true, None));
            }
        }
        Ok(())
    }
}
