//! Turns committed grants into what masters and nodes are sent. A token is signed only on its way out, so any leader
//! makes the same one, and none is stored.

use hawser_api::token::{self, NodeKey, Permit};
use hawser_config::ClientConfig;
use hawser_model::{
    Container, Event, FileSource, Finished, Grant, LaunchSpec, LocalFile, MasterSpec, NodeChange, Principal,
};
use hawser_raft::View;
use hawser_state::{Application, Cluster};

pub(super) fn container(cluster: &Cluster, application: &Application, grant: &Grant) -> Option<Container> {
    let node = &cluster.node(grant.node)?.spec;
    let permit = Permit {
        id: grant.id,
        serial: grant.serial,
        incarnation: grant.incarnation,
        size: grant.key.shape.size.clone(),
        user: application.user.clone(),
    };
    Some(Container {
        id: grant.id,
        key: grant.key.clone(),
        locality: grant.locality,
        node: node.name.clone(),
        address: node.address.clone(),
        token: NodeKey::derive(&cluster.facts().identity.key, &node.name).seal_permit(&permit).into(),
    })
}

pub(super) fn event(cluster: &Cluster, application: &Application, event: &hawser_state::Event) -> Option<Event> {
    let name = |node| cluster.node(node).map(|node| node.spec.name.clone());
    Some(match event {
        hawser_state::Event::Granted(grant) => Event::Granted(container(cluster, application, grant)?),
        hawser_state::Event::Completed(it) => {
            Event::Completed(Finished { id: it.id, key: it.key.clone(), node: name(it.node)?, exit: it.exit.clone() })
        }
        hawser_state::Event::NodeChanged(node, state) => {
            Event::NodeChanged(NodeChange { node: name(*node)?, state: *state })
        }
    })
}

/// The master as it was submitted, with a client file that lets it act for its attempt and nothing else.
pub(super) fn master_launch(
    cluster: &Cluster,
    application: &Application,
    grant: &Grant,
    view: &View,
) -> Option<LaunchSpec> {
    let config = ClientConfig {
        servers: view.seats.iter().filter_map(|seat| seat.member.address.parse().ok()).collect(),
        token: token::issue(&cluster.facts().identity.key, &Principal::Master(grant.id.attempt)).parse().ok()?,
    };
    let mut launch = application.submission.master.as_ref()?.launch.clone();
    let source = FileSource::Inline(config.to_table().to_string().into());
    launch.files.push(LocalFile { name: MasterSpec::CONFIG_FILE.into(), source });
    Some(launch)
}
