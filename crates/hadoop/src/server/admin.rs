//! What `yarn rmadmin` calls.

use std::time::Duration;

use hawser_api::{Convert, pb as native};
use hawser_config::{QueueFile, Site};
use hawser_hadoop_wire::rpc::Call;
use hawser_hadoop_wire::{Class, Exception, pb};
use hawser_model::{Drain, Invalid, NodeEdit, NodeState, Overrides, Partition, Principal, Resources, require};
use hawser_server::service::Service;
use hawser_state::command::SetQueues;
use prost::Message;

use super::Edge;
use super::failure::Result;
use crate::{methods, not_supported};

pub(super) fn service_status(service: &Service, call: &Call) -> std::result::Result<Vec<u8>, Exception> {
    use pb::service_status::State;
    let leads = service.view().borrow().leader == Some(service.id());
    match call.method.as_str() {
        "getServiceStatus" => {
            Ok(pb::ServiceStatus { state: if leads { State::Active } else { State::Standby }.into() }.encode_to_vec())
        }
        "monitorHealth" if service.view().borrow().leader.is_some() => Ok(Vec::new()),
        "monitorHealth" => Err(Class::Yarn.with("this server has no leader")),
        other => Err(not_supported(format_args!("{other} (`hawser member transfer` hands over the lead)"))),
    }
}

/// A refresh reads the files of the server that was called, which then go with it to the leader.
pub(super) async fn with_own_files(
    service: &Service,
    caller: &Principal,
    call: Call,
) -> std::result::Result<Call, Exception> {
    if !matches!(caller, Principal::Person { is_admin: true, .. }) {
        return Err(Class::AccessControl.with("only an administrator may call this"));
    }
    let (settings, server) = (service.settings.clone(), service.name());
    let unnamed =
        |keys| Invalid(format!("a refresh reads the files of the server that is called, and {server} has no {keys}"));
    let unread =
        |cause: std::io::Error| Class::Yarn.with(format_args!("on {server}, the server that was called: {cause}"));
    let mut refresh = native::Refresh::default();
    let files = match call.method.as_str() {
        "refreshQueues" => {
            let path = settings.queue_file.ok_or_else(|| unnamed("`queue-file`"))?;
            let files = path.display().to_string();
            let read = move || QueueFile::read(&path, &Site::default()).map_err(std::io::Error::other);
            let file = service.host.blocking(read).await.map_err(unread)?;
            file.ignored.iter().for_each(|what| tracing::warn!(what, "not acted on"));
            refresh.queues = file.queues.to_wire();
            files
        }
        "refreshNodes" => {
            let (request, files) = (call.request::<pb::RefreshNodes>()?, settings.host_files);
            let named = Vec::from_iter(files.include.iter().chain(&files.exclude).map(|it| it.display().to_string()));
            let lists = service.host.blocking(move || files.read().map_err(std::io::Error::other)).await;
            refresh.lists =
                lists.map_err(unread)?.ok_or_else(|| unnamed("`nodes.include` or `nodes.exclude`"))?.to_wire();
            let given = |seconds: i32| seconds.try_into().map_or(Drain::UNLIMITED, Duration::from_secs);
            let is_graceful = request.manner() == pb::refresh_nodes::Manner::Graceful;
            refresh.within = if is_graceful { request.seconds.map(given) } else { Some(Duration::ZERO) }.to_wire();
            named.join(" and ")
        }
        _ => return Ok(call),
    };
    refresh.source = format!("{files} on {server}");
    Ok(Call { body: refresh.encode_to_vec().into(), ..call })
}

fn partitions<'a>(names: impl Iterator<Item = &'a String>) -> std::result::Result<Vec<Partition>, Invalid> {
    names.map(|name| name.trim().parse()).collect()
}

impl Edge<'_> {
    pub async fn answer_admin(self, call: &Call) -> Result<Vec<u8>> {
        methods!(call {
            "refreshQueues" => |it| self.refresh_queues(it),
            "refreshNodes" => |it| self.refresh_nodes(it),
            "checkForDecommissioningNodes" => |pb::Nothing {}| self.draining(),
            "addToClusterNodeLabels" => |it| self.add_labels(it),
            "removeFromClusterNodeLabels" => |it| self.remove_labels(it),
            "replaceLabelsOnNodes" => |it| self.relabel(it),
            "updateNodeResource" => |it| self.resize_nodes(it),
        } else not_supported(&call.method))
    }

    async fn refresh_queues(self, refresh: native::Refresh) -> Result<pb::Nothing> {
        let replaces = self.service.read(self.caller, |cluster| cluster.facts().queues_version).await?;
        let change = SetQueues { queues: Convert::from_wire(refresh.queues)?, replaces };
        self.service.set_queues(self.caller, change, false).await?;
        self.service.note(self.caller, format!("refresh the queues from {}", refresh.source)).await?;
        Ok(pb::Nothing {})
    }

    async fn refresh_nodes(
        self,
        native::Refresh { lists, within, source, .. }: native::Refresh,
    ) -> Result<pb::Nothing> {
        let (lists, source) = (Convert::from_wire(lists)?, format!(" from {source}"));
        self.service.set_hosts(self.caller, (lists, &source), Convert::from_wire(within)?, false).await?;
        Ok(pb::Nothing {})
    }

    async fn draining(self) -> Result<pb::NodeIds> {
        let all = self.service.list_nodes(self.caller).await?;
        let draining = all.iter().filter(|node| node.state == NodeState::Decommissioning);
        Ok(pb::NodeIds { nodes: draining.map(|node| (&node.spec).into()).collect() })
    }

    async fn add_labels(self, pb::AddLabels { labels }: pb::AddLabels) -> Result<pb::Nothing> {
        if let Some(shared) = labels.iter().find(|label| !label.is_exclusive) {
            return Err(not_supported(format_args!("a label that is not exclusive, such as {},", shared.name)).into());
        }
        self.service.edit_labels(self.caller, partitions(labels.iter().map(|it| &it.name))?, Vec::new()).await?;
        Ok(pb::Nothing {})
    }

    async fn remove_labels(self, pb::LabelFilter { labels }: pb::LabelFilter) -> Result<pb::Nothing> {
        self.service.edit_labels(self.caller, Vec::new(), partitions(labels.iter())?).await?;
        Ok(pb::Nothing {})
    }

    async fn relabel(self, pb::LabelsOfNodes { entries }: pb::LabelsOfNodes) -> Result<pb::Nothing> {
        let edit = |entry: pb::labels_of_nodes::Entry| -> Result<_> {
            require!(entry.labels.len() <= 1, "a node has at most one label");
            let label = partitions(entry.labels.iter())?.pop();
            Ok((entry.node, Overrides { sets_label: true, label, ..Overrides::default() }))
        };
        self.override_all(entries.into_iter().map(edit).collect::<Result<_>>()?).await
    }

    async fn resize_nodes(self, pb::ResizeNodes { entries }: pb::ResizeNodes) -> Result<pb::Nothing> {
        let edit = |pb::resize_nodes::Entry { node, sizing }| -> Result<_> {
            let size = Resources::try_from(&sizing.size)?;
            if sizing.kill_after() >= 0 || size.named().next().is_some() {
                return Err(not_supported("an overcommit timeout, or resizing a named resource,").into());
            }
            Ok((node, Overrides { memory_mb: Some(size.memory_mb), vcores: Some(size.vcores), ..Overrides::default() }))
        };
        self.override_all(entries.into_iter().map(edit).collect::<Result<_>>()?).await
    }

    /// Nothing is changed unless every node is known. A port of 0 stands for all the nodes of a host.
    async fn override_all(self, edits: Vec<(pb::NodeId, Overrides)>) -> Result<pb::Nothing> {
        for is_dry_run in [true, false] {
            for (node, overrides) in &edits {
                let names = [if node.port == 0 { node.host.clone() } else { node.address() }];
                let edit = NodeEdit::Override(overrides.clone());
                self.service.edit_nodes(self.caller, (&names, None), edit, is_dry_run).await?;
            }
        }
        Ok(pb::Nothing {})
    }
}
