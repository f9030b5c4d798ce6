//! The service through which native masters start containers.

use hawser_api::pb::launcher_server::{Launcher, LauncherServer};
use hawser_api::{Convert, pb};
use hawser_model::limits::LAUNCH_BYTES;
use hawser_model::{LaunchSpec, require};
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status};

use crate::{Desk, Refusal};

pub(crate) fn routes(desk: Desk) -> Routes {
    // The token is inside the message, so this much is read from anyone.
    Routes::new(LauncherServer::new(desk).max_decoding_message_size(2 * LAUNCH_BYTES))
}

async fn start(desk: &Desk, request: pb::StartRequest) -> Result<(), Refusal> {
    let permit = desk.key()?.open_permit(&request.token).ok_or(Refusal::NotForThisNode)?;
    let launch = LaunchSpec::from_wire(request.launch)?;
    require!(launch.hadoop().is_none(), "Hadoop's commands are started by Hadoop's protocol");
    desk.start(permit, launch).await
}

async fn probe(desk: &Desk, request: pb::ProbeRequest) -> Result<bool, Refusal> {
    desk.is_under_way(desk.key()?.open_permit(&request.token).ok_or(Refusal::NotForThisNode)?.id).await
}

fn status(refusal: Refusal) -> Status {
    let code = match refusal {
        Refusal::NotYet => Code::Unavailable,
        Refusal::NotForThisNode => Code::Unauthenticated,
        Refusal::Lost(_) | Refusal::Expired(_) | Refusal::Unknown(_) => Code::FailedPrecondition,
        Refusal::Invalid(_) => Code::InvalidArgument,
    };
    Status::new(code, refusal.to_string())
}

#[tonic::async_trait]
impl Launcher for Desk {
    async fn start(&self, request: Request<pb::StartRequest>) -> Result<Response<pb::StartReply>, Status> {
        start(self, request.into_inner()).await.map(|()| Response::new(pb::StartReply {})).map_err(status)
    }

    async fn probe(&self, request: Request<pb::ProbeRequest>) -> Result<Response<pb::ProbeReply>, Status> {
        match probe(self, request.into_inner()).await.map_err(status)? {
            true => Ok(Response::new(pb::ProbeReply {})),
            false => Err(Status::unavailable("its command is not running")),
        }
    }
}
