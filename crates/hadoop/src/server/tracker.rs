//! ResourceTracker: stock NodeManagers register, beat and leave.

use hawser_hadoop_wire::tokens::Key;
use hawser_hadoop_wire::{Exception, pb};
use hawser_model::limits::{NAME_BYTES, TEXT_BYTES, keep_end};
use hawser_model::{ContainerId, Exit, ExitCode, NodeManager, NodeName, NodeSpec, Rack, Resources};
use hawser_server::service::{Error, Holdings, Instructions};
use hawser_state::Refusal;
use hawser_state::command::Ended;

use super::failure::Result;
use super::signer::{Signer, keys_of};
use super::{Edge, asks, launcher};

/// A NodeManager may be set to refuse servers that are older than itself.
const VERSION: &str = "3.5.0";

fn key(key: &Key) -> pb::Key {
    pb::Key { id: key.id(), secret: key.0.into() }
}

/// Each container is its id, state, exit code and diagnostics.
fn holdings(
    containers: impl Iterator<Item = (pb::ContainerId, i32, i32, String)>,
    status: Option<&pb::NodeStatus>,
) -> Holdings {
    let illness = status.and_then(|it| it.health.as_ref()).filter(|it| !it.is_healthy);
    let problem = illness.map(|it| keep_end(&it.report, TEXT_BYTES));
    let mut holdings = Holdings { running: Vec::new(), ended: Vec::new(), problem };
    for (id, state, code, diagnostics) in containers {
        match state == i32::from(pb::ContainerState::Complete) {
            true => holdings.ended.push(Ended { id: id.into(), exit: Exit::new(ExitCode(code), diagnostics) }),
            false => holdings.running.push(id.into()),
        }
    }
    holdings
}

/// One host may have several, so the port is part of the name.
fn name(node: &pb::NodeId) -> std::result::Result<NodeName, Exception> {
    Ok(node.address().parse()?)
}

fn spec(request: &pb::JoinRequest) -> std::result::Result<NodeSpec, Exception> {
    let label = request.labels.iter().flat_map(|it| &it.labels).next();
    Ok(NodeSpec {
        name: name(&request.node)?,
        address: request.node.address(),
        rack: Rack::default(),
        partition: asks::partition(label.map_or("", |label| &label.name))?,
        capacity: (&request.capacity).try_into()?,
        stock: Some(NodeManager { web_port: request.web_port as u32 }),
        version: keep_end(&request.version, NAME_BYTES),
        executor: "NodeManager".into(),
        problem: None,
        attributes: Default::default(),
    })
}

impl Edge<'_> {
    pub async fn join(self, request: pb::JoinRequest) -> Result<pb::JoinReply> {
        let turn_away =
            |message| Ok(pb::JoinReply { action: pb::Action::ShutDown.into(), message, ..Default::default() });
        let mut spec = match spec(&request) {
            Ok(spec) => spec,
            Err(exception) => return turn_away(exception.message),
        };
        if let Some(script) = &self.service.settings.topology_script {
            match hawser_host::ask_topology_script(script, spec.host_and_port().0).await {
                Ok(rack) => spec.rack = rack.parse()?,
                Err(cause) => return turn_away(cause.to_string()),
            }
        }
        let held = request.containers.into_iter().map(|it| (it.id, it.state, it.exit_code, it.diagnostics));
        let (holdings, applications) =
            (holdings(held, request.status.as_ref()), request.applications.into_iter().map(Into::into));
        match self.service.register_manager(self.caller, spec.clone(), holdings, applications.collect()).await {
            Err(Error::Refused(Refusal::Invalid(cause))) => return turn_away(cause.0),
            result => self.launch_masters(&mut result?),
        }
        if let Some(cause) = self.service.manager_is_retired(&spec.name).await? {
            return turn_away(cause);
        }
        let cluster = self.service.cluster();
        let keys = keys_of(&cluster, &spec);
        Ok(pb::JoinReply {
            container_key: Some(key(&keys.container)),
            node_key: Some(key(&keys.node)),
            cluster_timestamp: cluster.facts().identity.timestamp as i64,
            version: VERSION.into(),
            labels_taken: request.labels.is_some(),
            ..Default::default()
        })
    }

    pub async fn beat(
        self,
        pb::BeatRequest { mut status, container_key, .. }: pb::BeatRequest,
    ) -> Result<pb::BeatReply> {
        let again = |message: &str| pb::BeatReply {
            action: pb::Action::RegisterAgain.into(),
            message: message.into(),
            ..Default::default()
        };
        let sizes = status.containers.iter().filter_map(|it| Some((it.id.into(), it.size.as_ref()?.try_into().ok()?)));
        let sizes: Vec<(ContainerId, Resources)> = sizes.collect();
        let held = std::mem::take(&mut status.containers)
            .into_iter()
            .map(|it| (it.id, it.state, it.exit_code, it.diagnostics));
        let (name, holdings) = (name(&status.node)?, holdings(held, Some(&status)));
        if let Some(message) = self.service.manager_is_retired(&name).await? {
            return Ok(pb::BeatReply { action: pb::Action::ShutDown.into(), message, ..Default::default() });
        }
        let Some(mut instructions) =
            self.service.manager_beat(self.caller, &name, status.reply_id as u32, holdings).await?
        else {
            return Ok(again("the cluster does not have this node, or has given it up"));
        };
        self.launch_masters(&mut instructions);

        let cluster = self.service.cluster();
        // It has come straight from another cluster, such as the one that a site is moving from or back to.
        let has_our_key = |its: pb::Key| {
            cluster.node_named(&name).is_some_and(|(_, it)| keys_of(&cluster, &it.spec).container.id() == its.id)
        };
        if !container_key.is_none_or(has_our_key) {
            return Ok(again("this node has the keys of another cluster"));
        }
        // Its master tells it of a growth, and would be refused if we had been first.
        let shrunk = |(id, its_size): (ContainerId, Resources)| {
            let grant = &cluster.container(id)?.grant;
            let is_here = cluster.node(grant.node)?.spec.name == name;
            (is_here && grant.version > 0 && !its_size.fits_in(&grant.key.shape.size)).then_some(())?;
            Signer::new(self.service, &cluster, cluster.application(id.application())?).container(grant)
        };
        let signals = instructions.signals.into_iter().filter_map(|(id, signal)| {
            Some(pb::SignalRequest { container: id.into(), command: pb::SignalRequest::command_for(signal)? })
        });
        Ok(pb::BeatReply {
            id: status.reply_id.wrapping_add(1) & i32::MAX,
            stops: instructions.stops.into_iter().map(Into::into).collect(),
            clears: instructions.clears.into_iter().map(Into::into).collect(),
            next_in_ms: instructions.next_beat_in.as_millis() as i64,
            forgets: instructions.forgets.into_iter().map(Into::into).collect(),
            signals: signals.collect(),
            updates: sizes.into_iter().filter_map(shrunk).collect(),
            ..Default::default()
        })
    }

    pub async fn leave(self, request: pb::LeaveRequest) -> Result<pb::Nothing> {
        self.service.manager_leaves(self.caller, &name(&request.node)?).await?;
        Ok(pb::Nothing {})
    }

    fn launch_masters(self, instructions: &mut Instructions) {
        if let Some(launches) = instructions.launches.take() {
            self.service.host.detach(launcher::launch_all(self.service.clone(), launches));
        }
    }
}
