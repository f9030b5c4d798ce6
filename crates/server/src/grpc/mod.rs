//! The native edge. It authenticates and translates, and decides nothing.

mod administration;
mod applications;
mod directory;
mod masters;
mod members;
mod nodes;
mod queues;
mod services;
mod uploads;

use std::io;
use std::sync::Arc;

use hawser_api::pb::administration_server::AdministrationServer;
use hawser_api::pb::applications_server::ApplicationsServer;
use hawser_api::pb::directory_server::DirectoryServer;
use hawser_api::pb::masters_server::MastersServer;
use hawser_api::pb::members_server::MembersServer;
use hawser_api::pb::nodes_server::NodesServer;
use hawser_api::pb::queues_server::QueuesServer;
use hawser_api::pb::services_server::ServicesServer;
use hawser_api::pb::uploads_server::UploadsServer;
use hawser_api::{Convert, MAX_REQUEST_BYTES};
use hawser_model::Principal;
use hawser_state::Refusal;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Response, Status};

use crate::service::{Error, Service};

#[derive(Clone)]
struct Edge(Arc<Service>);

type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn routes(service: &Arc<Service>) -> Routes {
    let edge = Edge(service.clone());
    // It runs on the headers, so a stranger's message is never read.
    let authenticate = {
        let service = service.clone();
        move |mut request: Request<()>| {
            let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
            let bearer =
                header.and_then(|it| it.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            let caller = service.authenticate(bearer.map(|(_, token)| token))?;
            request.extensions_mut().insert(caller);
            Ok(request)
        }
    };
    macro_rules! guarded {
        ($server:ident) => {
            InterceptedService::new(
                $server::new(edge.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
                authenticate.clone(),
            )
        };
    }
    let routes =
        service.replica.routes().add_service(guarded!(DirectoryServer)).add_service(guarded!(ApplicationsServer));
    let routes = routes.add_service(guarded!(AdministrationServer)).add_service(guarded!(MembersServer));
    let routes = routes.add_service(guarded!(UploadsServer)).add_service(guarded!(ServicesServer));
    routes.add_service(guarded!(MastersServer)).add_service(guarded!(NodesServer)).add_service(guarded!(QueuesServer))
}

fn open<T>(request: Request<T>) -> Result<(Principal, T), Error> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or(Error::Unauthenticated)?, message))
}

fn decode<T: Convert<W>, W>(wire: W) -> Result<T, Error> {
    Ok(T::from_wire(wire)?)
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Unauthenticated => Code::Unauthenticated,
            Error::Forbidden(_) => Code::PermissionDenied,
            Error::NotLeader(_) | Error::NotYet(_) => Code::Unavailable,
            Error::History(_) => Code::DataLoss,
            Error::Upload(error) => match error.kind() {
                io::ErrorKind::NotFound => Code::NotFound,
                io::ErrorKind::NotConnected => Code::Unavailable,
                _ => Code::ResourceExhausted,
            },
            Error::Refused(refusal) => match refusal {
                Refusal::Invalid(_) | Refusal::ForeignContainer(_) => Code::InvalidArgument,
                Refusal::UnknownApplication(_)
                | Refusal::UnknownAttempt(_)
                | Refusal::UnknownContainer(_)
                | Refusal::UnknownNode(_) => Code::NotFound,
                Refusal::QueueFull { .. } | Refusal::OutOfIds => Code::ResourceExhausted,
                Refusal::ApplicationEnded(_) | Refusal::StaleAttempt(_) => Code::Aborted,
                Refusal::StaleNode => Code::Unavailable,
                Refusal::Queue(_)
                | Refusal::QueuesChanged
                | Refusal::MembersChanging(_)
                | Refusal::Members(_)
                | Refusal::MembersChanged
                | Refusal::NotUnderstood { .. }
                | Refusal::ForeignLabel { .. }
                | Refusal::ContainerTooLarge { .. }
                | Refusal::NoNodeFits { .. }
                | Refusal::NoRoomBesideMaster { .. }
                | Refusal::EmptyPartition(_)
                | Refusal::NotReserved(_)
                | Refusal::NotRegistered(_)
                | Refusal::BadCursor { .. } => Code::FailedPrecondition,
            },
        };
        // The message travels in a header, and may quote what the caller sent.
        Self::new(code, error.to_string().chars().take(1000).collect::<String>())
    }
}
