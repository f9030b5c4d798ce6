//! Starts masters on stock NodeManagers, which take no launch in the reply to a heartbeat.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hawser_hadoop_wire::rpc::{Connection, Error};
use hawser_hadoop_wire::{Class, Credentials, Exception, pb, protocol};
use hawser_model::{ContainerId, LaunchSpec};
use hawser_server::service::Service;
use tokio::time::{sleep, timeout};

use super::signer::Signer;

const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);
/// A NodeManager has no class for these, only its words. They mean that an earlier try, or leader, has started it.
const ALREADY_STARTED: [&str; 2] = ["Attempt to relaunch the same container", "already is running on this node"];

pub(super) async fn launch_all(service: Arc<Service>, launches: BoxStream<'static, ContainerId>) {
    launches.for_each_concurrent(None, |id| launch(&service, id)).await;
}

/// Tries for as long as this server leads and the grant stands. A new leader begins again.
async fn launch(service: &Service, id: ContainerId) {
    while let Some(spec) = service.master_launch(id) {
        let outcome = match timeout(PATIENCE, start(service, id, spec))
            .await
            .unwrap_or_else(|late| Err(io::Error::from(late).into()))
        {
            Ok(()) => Ok(()),
            Err(Error::Thrown(it)) if ALREADY_STARTED.iter().any(|words| it.message.contains(words)) => Ok(()),
            Err(Error::Thrown(it)) if !it.is(Class::NodeNotReady) => Err(format!("its NodeManager refused it: {it}")),
            Err(cause) => {
                tracing::warn!(container = %id, %cause, "cannot start a master on a NodeManager yet");
                sleep(PAUSE).await;
                continue;
            }
        };
        return drop(service.master_launched(id, outcome).await);
    }
}

async fn start(service: &Service, id: ContainerId, spec: LaunchSpec) -> Result<(), Error> {
    let sign = || {
        let cluster = service.cluster();
        let application = cluster.application(id.application())?;
        let mut signer = Signer::new(service, &cluster, application);
        Some((
            signer.container(&cluster.container(id)?.grant)?,
            signer.node_tokens().pop()?.token,
            application.user.clone(),
        ))
    };
    let access = spec.hadoop().and_then(|it| it.master.clone());
    let (Some((container, node_token, user)), Some(mut launch), Some(access)) =
        (sign(), pb::Launch::from_spec(&spec), access)
    else {
        return Err(Class::Yarn.with("it has been withdrawn").into());
    };
    let variables = pb::Launch::master_variables(id.application(), &access);
    launch.environment.retain(|it| !variables.contains_key(&it.name));
    launch.environment.extend(variables.into_iter().map(|(name, value)| pb::launch::Variable { name, value }));
    let submitted = launch.credentials.take().unwrap_or_default();
    let credentials =
        service.host.blocking(move || Ok(Credentials::of_master(&submitted, &access, id.attempt, &user))).await?;
    launch.credentials = Some(credentials.map_err(Exception::from)?.write());

    let socket = service.host.connect(&container.node.address()).await?;
    let mut node = Connection::open(socket, protocol::CONTAINERS, Some(&node_token), service.host.random()).await?;
    let request = pb::StartRequest { starts: vec![pb::start_request::Start { launch, token: container.token }] };
    match node.call::<pb::StartReply>("startContainers", &request).await?.failures.pop() {
        Some(pb::Failure { thrown, .. }) => Err(Exception { class: thrown.class, message: thrown.message }.into()),
        None => Ok(()),
    }
}
