//! The service through which masters start containers.

use hawser_api::pb;
use hawser_api::pb::launcher_server::{Launcher, LauncherServer};
use hawser_model::limits::LAUNCH_BYTES;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::agent::Starter;

pub(crate) fn routes(starter: Starter) -> Routes {
    // The token is inside the message, so this much is read from anyone.
    Routes::new(LauncherServer::new(starter).max_decoding_message_size(2 * LAUNCH_BYTES))
}

#[tonic::async_trait]
impl Launcher for Starter {
    async fn start(&self, request: Request<pb::StartRequest>) -> Result<Response<pb::StartReply>, Status> {
        Starter::start(self, request.into_inner()).await.map(|()| Response::new(pb::StartReply {}))
    }
}
