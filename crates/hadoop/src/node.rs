//! ContainerManagementProtocol: masters start, stop, resize and signal their containers.

use hawser_api::token::Permit;
use hawser_hadoop_wire::rpc::{self, Call, Endpoint};
use hawser_hadoop_wire::{Class, Exception, pb, protocol};
use hawser_host::{Host, Listener};
use hawser_model::{ApplicationId, ContainerId, GrantSerial, Incarnation};
use hawser_node::{Desk, Refusal, Services, Standing, Steering};
use prost::Message;

use crate::keys::Keys;
use crate::{methods, not_supported, unknown_protocol};

/// Takes Hadoop's calls off a node's port, and gives back the rest.
pub fn on_node(host: &Host, desk: Desk, services: Services, listener: Box<dyn Listener>) -> Box<dyn Listener> {
    let its_host = host.clone();
    host.divert(listener, rpc::GREETING, move |socket| {
        let (edge, random) = (Edge { desk: desk.clone(), services: services.clone() }, its_host.random());
        async move { rpc::serve(socket, &edge, random).await }
    })
}

struct Edge {
    desk: Desk,
    services: Services,
}

fn thrown(refusal: Refusal) -> Exception {
    let class = match refusal {
        Refusal::NotYet => Class::NodeNotReady,
        Refusal::NotForThisNode => Class::InvalidToken,
        Refusal::Lost(_) | Refusal::Expired(_) | Refusal::Unknown(_) | Refusal::Invalid(_) => Class::Yarn,
    };
    class.with(refusal)
}

/// Sorts what became of each container of a call. What concerns the node or the caller fails the whole call.
#[derive(Default)]
struct Tally(pb::Outcomes);

impl Tally {
    fn add<T>(&mut self, id: ContainerId, result: Result<T, Exception>) -> Result<Option<T>, Exception> {
        match result {
            Ok(value) => {
                self.0.done.push(id.into());
                return Ok(Some(value));
            }
            Err(exception) if exception.is(Class::NodeNotReady) => return Err(exception),
            Err(exception) => self.0.failures.push(pb::Failure::new(id, exception)),
        }
        Ok(None)
    }
}

impl Endpoint for Edge {
    type Caller = ApplicationId;

    fn recognise(&self, identifier: &[u8]) -> Result<(ApplicationId, Vec<u8>), Exception> {
        let named = pb::NodeIdentifier::decode(identifier).map_err(|_| thrown(Refusal::NotForThisNode))?;
        Ok((named.attempt.application.into(), self.keys()?.node.password(identifier)))
    }

    fn admit_stranger(&self, _: &str) -> Result<ApplicationId, Exception> {
        Err(Class::AccessControl
            .with("this is a node, and only masters may call it, with the token that came with a grant"))
    }

    async fn answer(&self, &caller: &ApplicationId, call: Call) -> Result<Vec<u8>, Exception> {
        if call.protocol != protocol::CONTAINERS {
            return Err(unknown_protocol(&call.protocol));
        }
        methods!(call {
            "startContainers" => |it| self.start_all(caller, it),
            "stopContainers" => |it| self.stop_all(caller, it),
            "getContainerStatuses" => |it| self.statuses(caller, it),
            "updateContainer" | "increaseContainersResource" => |it| self.update_all(caller, it),
            "signalToContainer" => |it| self.signal(caller, it),
        } else not_supported(&call.method))
    }
}

fn check_own(caller: ApplicationId, id: ContainerId) -> Result<(), Exception> {
    (id.application() == caller)
        .then_some(())
        .ok_or_else(|| Class::Yarn.with(format_args!("{id} is not a container of {caller}")))
}

impl Edge {
    fn keys(&self) -> Result<Keys, Exception> {
        Ok(Keys::of(&self.desk.key().map_err(thrown)?))
    }

    /// Also gives the container's version.
    fn open(&self, token: &pb::Token) -> Result<(Permit, u32), Exception> {
        let it = self.keys()?.container.open_container_token(token).ok_or_else(|| thrown(Refusal::NotForThisNode))?;
        let permit = Permit {
            id: it.id.into(),
            serial: GrantSerial(it.serial),
            incarnation: Incarnation(it.incarnation),
            size: (&it.size).try_into()?,
            user: it.user.parse()?,
        };
        Ok((permit, it.version as u32))
    }

    async fn steer(&self, caller: ApplicationId, id: ContainerId, steering: Steering) -> Result<Standing, Exception> {
        check_own(caller, id)?;
        self.desk.steer(id, steering).await.map_err(thrown)
    }

    async fn start(&self, caller: ApplicationId, permit: Permit, launch: pb::Launch) -> Result<(), Exception> {
        check_own(caller, permit.id)?;
        for service in &launch.service_data {
            self.services.check(&service.name).map_err(|cause| Class::InvalidService.with(cause))?;
        }
        self.desk.start(permit, launch.into_spec(false)?).await.map_err(thrown)
    }

    async fn start_all(&self, caller: ApplicationId, request: pb::StartRequest) -> Result<pb::StartReply, Exception> {
        let mut starts = Vec::new();
        for pb::start_request::Start { launch, token } in request.starts {
            let (permit, _) = self.open(&token)?;
            starts.push(async move { (permit.id, self.start(caller, permit, launch).await) });
        }
        // Together, so that they share one sync of the journal.
        let mut tally = Tally::default();
        for (id, result) in futures_util::future::join_all(starts).await {
            tally.add(id, result)?;
        }
        let info = self.services.info(self.desk.spec.host_and_port().1);
        let services = info.into_iter().map(|(name, bytes)| pb::NamedBytes { name, bytes }).collect();
        Ok(pb::StartReply { services, done: tally.0.done, failures: tally.0.failures })
    }

    async fn stop_all(&self, caller: ApplicationId, request: pb::ContainerIds) -> Result<pb::Outcomes, Exception> {
        let mut tally = Tally::default();
        for id in request.ids.into_iter().map(ContainerId::from) {
            tally.add(id, self.steer(caller, id, Steering::Stop).await)?;
        }
        Ok(tally.0)
    }

    async fn statuses(&self, caller: ApplicationId, request: pb::ContainerIds) -> Result<pb::Statuses, Exception> {
        let (mut tally, mut statuses) = (Tally::default(), Vec::new());
        for id in request.ids.into_iter().map(ContainerId::from) {
            let standing = tally.add(id, self.steer(caller, id, Steering::Look).await)?;
            statuses.extend(standing.map(|it| pb::ContainerStatus::new(id, &it.size, it.exit.as_ref())));
        }
        Ok(pb::Statuses { statuses, failures: tally.0.failures })
    }

    /// The leader tells the node too, so this usually finds it done.
    async fn update_all(&self, caller: ApplicationId, request: pb::Tokens) -> Result<pb::Outcomes, Exception> {
        let mut tally = Tally::default();
        for token in request.tokens {
            let (Permit { id, size, .. }, version) = self.open(&token)?;
            tally.add(id, self.steer(caller, id, Steering::Resize { version, size }).await)?;
        }
        Ok(tally.0)
    }

    async fn signal(&self, caller: ApplicationId, request: pb::SignalRequest) -> Result<pb::Nothing, Exception> {
        self.steer(caller, request.container.into(), Steering::Signal(request.signal()?)).await.map(|_| pb::Nothing {})
    }
}
