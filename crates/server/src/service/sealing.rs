//! Turns committed grants into what nodes and native masters are sent. A token is signed only on its way out, so any
//! leader makes the same one, and none is stored.

use hawser_api::token::{self, NodeKey, Permit};
use hawser_config::ClientConfig;
use hawser_model::{
    Container, ContainerId, FileSource, Grant, LaunchSpec, LocalFile, MasterAccess, MasterSpec, Principal, Program,
};
use hawser_state::{Application, Cluster, Phase};

use super::Service;

pub(crate) fn container(cluster: &Cluster, application: &Application, grant: &Grant) -> Option<Container> {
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

/// The master as it was submitted, with credentials for its attempt and nothing else. `None` once it has started.
pub(super) fn master_launch(service: &Service, cluster: &Cluster, id: ContainerId) -> Option<LaunchSpec> {
    let application = cluster.application(id.application())?;
    application.containers.get(&id).filter(|container| container.phase == Phase::Granted)?;
    let (key, master) = (&cluster.facts().identity.key, Principal::Master { attempt: id.attempt, generation: 0 });
    let mut launch = application.submission.master.as_ref()?.launch.clone();
    if let Program::Hadoop(hadoop) = &mut launch.program {
        hadoop.master = Some(MasterAccess {
            token: token::seal_credential(key, &master).into(),
            delegate: token::seal_credential(key, &Principal::Delegate(application.id)).into(),
            servers: service.hadoop_addresses(),
            submitted_at: application.submitted_at,
        });
    } else {
        let config = ClientConfig {
            servers: service.view().borrow().seats.iter().filter_map(|seat| seat.member.address.parse().ok()).collect(),
            token: token::issue(key, &master).parse().ok()?,
        };
        let source = FileSource::Inline(config.to_table().to_string().into());
        launch.files.push(LocalFile { name: MasterSpec::CONFIG_FILE.into(), source });
    }
    Some(launch)
}
