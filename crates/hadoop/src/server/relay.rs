//! Brings a call to the leader, and holds it through an election.
//!
//! Hadoop's client tries a second server at once, but by default sleeps for many seconds before a third. So every server
//! answers, and none sends a client away while there is hope of a leader. Every call is safe to make twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hawser_api::pb::relay_client::RelayClient;
use hawser_api::pb::relay_server::{self, RelayServer};
use hawser_api::pb::{ForwardReply, ForwardRequest, forward_reply};
use hawser_api::token;
use hawser_hadoop_wire::rpc::{Call, FRAME_BYTES};
use hawser_hadoop_wire::{Class, Exception};
use hawser_host::{KeepAlive, root_cause};
use hawser_model::Principal;
use hawser_server::service::Service;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::MetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::Edge;
use super::failure::{Failure, Result};

const VOUCHER: &str = "hawser-voucher-bin";
/// Longer than any election, and shorter than the timeout that our settings give clients.
const HOLD: Duration = Duration::from_secs(5);
/// For what only a node's return can mend. It ends within a follower's hold.
const WAIT_FOR_NODE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(2));

#[derive(Clone)]
pub(super) struct Relay {
    pub service: Arc<Service>,
    channels: Arc<Mutex<BTreeMap<String, Channel>>>,
}

impl Relay {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, channels: Arc::default() }
    }

    /// What followers call.
    pub fn service(&self) -> InterceptedService<RelayServer<Self>, Self> {
        InterceptedService::new(
            RelayServer::new(self.clone()).max_decoding_message_size(FRAME_BYTES + 1024),
            self.clone(),
        )
    }

    pub async fn on_the_leader(&self, caller: &Principal, call: &Call) -> std::result::Result<Vec<u8>, Exception> {
        let (mut views, deadline, mut pause) = (self.service.view(), Instant::now() + HOLD, Duration::from_millis(1));
        loop {
            // A server that is behind may have a leader whose address it does not know yet.
            let (term, id, leader) = {
                let view = views.borrow_and_update();
                (view.term, view.leader, view.leader_seat().map(|seat| (seat.id, seat.member.address.clone())))
            };
            let replaced = async { views.wait_for(|view| (view.term, view.leader) != (term, id)).await.is_ok() };
            let attempt = async {
                let result = match leader {
                    Some((id, _)) if id == self.service.id() => self.here(caller, call).await,
                    Some((_, address)) => self.there(&address, caller, call).await,
                    None => Err(Failure::NotLeader),
                };
                if matches!(result, Err(Failure::NotLeader)) {
                    sleep(pause).await;
                }
                result
            };
            let result = tokio::select! {
                biased;
                result = attempt => result,
                // A frozen leader fails no call, so it is its successor that ends the wait.
                still_runs = replaced => match still_runs {
                    true => Err(Failure::NotLeader),
                    false => return Err(Class::Standby.with("this server is stopping")),
                },
            };
            match result {
                Ok(reply) => return Ok(reply),
                Err(Failure::Thrown(exception)) => return Err(exception),
                Err(Failure::NotYet(cause)) => return Err(Class::Yarn.with(cause)),
                Err(Failure::NotLeader) if Instant::now() < deadline => pause = (pause * 2).min(LONGEST_PAUSE),
                Err(Failure::NotLeader) => return Err(Class::Standby.with("this server has no leader")),
            }
        }
    }

    async fn here(&self, caller: &Principal, call: &Call) -> Result<Vec<u8>> {
        let deadline = Instant::now() + WAIT_FOR_NODE;
        loop {
            match (Edge { service: &self.service, caller }).answer(call).await {
                Err(Failure::NotYet(_)) if timeout_at(deadline, sleep(LONGEST_PAUSE)).await.is_ok() => {}
                result => return result,
            }
        }
    }

    async fn there(&self, address: &str, caller: &Principal, call: &Call) -> Result<Vec<u8>> {
        let channel = {
            let mut channels = self.channels.lock();
            channels.entry(address.into()).or_insert_with(|| self.service.host.channel(address, KEEP_ALIVE)).clone()
        };
        let Call { protocol, method, body } = call.clone();
        let mut request = Request::new(ForwardRequest { protocol, method, body: body.into() });
        let voucher = token::vouch(&self.service.cluster().facts().identity.key, caller);
        request.metadata_mut().insert_bin(VOUCHER, MetadataValue::from_bytes(&voucher));
        match RelayClient::new(channel)
            .max_decoding_message_size(usize::MAX)
            .forward(request)
            .await
            .map(Response::into_inner)
        {
            Ok(ForwardReply { body, exception: None }) => Ok(body),
            Ok(ForwardReply { exception: Some(it), .. }) => {
                Err(Exception { class: it.class, message: it.message }.into())
            }
            Err(status) => {
                tracing::debug!(leader = address, cause = root_cause(&status), "cannot forward a call");
                Err(Failure::NotLeader)
            }
        }
    }
}

/// It runs on the headers, so a stranger's message is never read.
impl Interceptor for Relay {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        let voucher = request.metadata().get_bin(VOUCHER).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
        let caller = token::open_voucher(&self.service.cluster().facts().identity.key, &voucher);
        request.extensions_mut().insert(caller.ok_or_else(|| Status::unauthenticated("only servers may call this"))?);
        Ok(request)
    }
}

#[tonic::async_trait]
impl relay_server::Relay for Relay {
    async fn forward(&self, request: Request<ForwardRequest>) -> std::result::Result<Response<ForwardReply>, Status> {
        let (_, mut extensions, ForwardRequest { protocol, method, body }) = request.into_parts();
        let caller = extensions.remove().ok_or_else(|| Status::unauthenticated("only servers may call this"))?;
        let Exception { class, message } = match self.here(&caller, &Call { protocol, method, body: body.into() }).await
        {
            Ok(body) => return Ok(Response::new(ForwardReply { body, exception: None })),
            Err(Failure::NotLeader) => return Err(Status::unavailable("this server does not lead")),
            Err(Failure::NotYet(cause)) => Class::Yarn.with(cause),
            Err(Failure::Thrown(exception)) => exception,
        };
        Ok(Response::new(ForwardReply {
            body: Vec::new(),
            exception: Some(forward_reply::Exception { class, message }),
        }))
    }
}
