//! Finds free ports for the containers of services, which share their node's network.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use hawser_api::pb;
use hawser_api::pb::ports_server::{Ports, PortsServer};
use hawser_host::Host;
use hawser_model::limits::PORTS;
use tonic::{Request, Response, Status};

use crate::{Desk, Refusal};

/// Below those that Linux gives to outgoing connections, so none is taken before its container listens.
const RANGE: Range<u32> = 20_000..32_768;
const REQUEST_BYTES: usize = 16 << 10;

pub(crate) struct Finder {
    host: Host,
    desk: Desk,
    /// The range is given out in turn, so nothing need be remembered of a port that is not yet in use.
    turn: AtomicU32,
}

pub(crate) fn server(host: Host, desk: Desk) -> PortsServer<Finder> {
    let turn = AtomicU32::new(host.random_u64() as u32);
    PortsServer::new(Finder { host, desk, turn }).max_decoding_message_size(REQUEST_BYTES)
}

impl Finder {
    /// Any other error says nothing of the port: the node's address may be a router's.
    async fn is_free(&self, port: u32) -> bool {
        let listener = self.host.listen(&format!("{}:{port}", self.desk.spec.host_and_port().0)).await;
        !listener.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
    }

    async fn any_but(&self, wished: &[pb::find_ports_request::Wish]) -> Result<u32, Status> {
        for _ in RANGE {
            let port = RANGE.start + self.turn.fetch_add(1, Ordering::Relaxed) % RANGE.len() as u32;
            if wished.iter().all(|it| it.number != port) && self.is_free(port).await {
                return Ok(port);
            }
        }
        Err(Status::resource_exhausted(format!("{} has no free port", self.desk.spec.name)))
    }
}

#[tonic::async_trait]
impl Ports for Finder {
    async fn find(&self, request: Request<pb::FindPortsRequest>) -> Result<Response<pb::FindPortsReply>, Status> {
        let pb::FindPortsRequest { token, wishes } = request.into_inner();
        let key = self.desk.key().map_err(|refusal| Status::unavailable(refusal.to_string()))?;
        key.open_permit(&token).ok_or_else(|| Status::unauthenticated(Refusal::NotForThisNode.to_string()))?;
        if wishes.len() > PORTS || wishes.iter().any(|it| it.number > u16::MAX.into()) {
            return Err(Status::invalid_argument(format!("a container has at most {PORTS} ports, each below 65536")));
        }
        let mut numbers = Vec::new();
        for &pb::find_ports_request::Wish { number, is_required } in &wishes {
            let is_anothers = !is_required && wishes.iter().any(|it| it.is_required && it.number == number);
            numbers.push(match number > 0 && !is_anothers && self.is_free(number).await {
                true => number,
                false if is_required => {
                    return Err(Status::already_exists(format!("port {number} is in use on {}", self.desk.spec.name)));
                }
                false => self.any_but(&wishes).await?,
            });
        }
        Ok(Response::new(pb::FindPortsReply { numbers }))
    }
}
