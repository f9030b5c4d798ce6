//! A server's side: who is let in, and which protocol answers.

mod admin;
mod applications;
mod asks;
mod cluster;
mod constraints;
mod failure;
mod launcher;
mod masters;
mod queues;
mod relay;
mod reports;
mod signer;
mod submission;
mod tracker;

use std::net::IpAddr;
use std::sync::Arc;

use hawser_hadoop_wire::rpc::{self, Call, Endpoint};
use hawser_hadoop_wire::{Class, Exception, pb, protocol, tokens};
use hawser_host::{Listener, Socket, Task};
use hawser_model::Principal;
use hawser_server::Server;
use hawser_server::service::Service;
use tonic::service::Routes;

use crate::{methods, not_supported, unknown_protocol};
use failure::Result;
use relay::Relay;

/// Serves a server's own port, with Hadoop RPC beside gRPC, and Hadoop RPC alone on `further` ones.
pub fn on_server(server: &Server, own: Box<dyn Listener>, further: Vec<Box<dyn Listener>>) -> Vec<Task> {
    let (relay, host) = (Relay::new(server.service().clone()), server.service().host.clone());
    let routes =
        std::iter::once(server.routes().add_service(relay.service())).chain(std::iter::repeat_with(Routes::default));
    let serve = |(listener, routes)| {
        let relay = relay.clone();
        let rest = host.divert(listener, rpc::GREETING, move |socket| Door::serve(relay.clone(), socket));
        host.spawn(host.clone().serve(rest, routes))
    };
    std::iter::once(own).chain(further).zip(routes).map(serve).collect()
}

/// One connection.
struct Door {
    relay: Relay,
    peer: Option<IpAddr>,
}

impl Door {
    async fn serve(relay: Relay, socket: Box<dyn Socket>) {
        // It could only call every token invalid, which clients believe. Hanging up sends them to the next server.
        if relay.service.is_waiting() {
            return;
        }
        let (peer, random) = (socket.tcp().and_then(|tcp| tcp.peer_addr().ok()), relay.service.host.random());
        rpc::serve(socket, &Self { relay, peer: peer.map(|it| it.ip()) }, random).await;
    }
}

impl Endpoint for Door {
    type Caller = Principal;

    fn recognise(&self, identifier: &[u8]) -> std::result::Result<(Principal, Vec<u8>), Exception> {
        match tokens::claim(identifier).and_then(|claim| self.relay.service.challenge(&claim).ok()) {
            // A node's token must not open what only the list of addresses may.
            None | Some((Principal::Node | Principal::Download(_), _)) => Err(Class::InvalidToken
                .with("the token is not one of Hawser's for this port, or a newer one has replaced it")),
            Some((caller, password)) => Ok((caller, password.into())),
        }
    }

    fn admit_stranger(&self, protocol: &str) -> std::result::Result<Principal, Exception> {
        let allowed = &self.relay.service.settings.hadoop.allow_without_token;
        let is_allowed = self.peer.is_some_and(|peer| allowed.iter().any(|it| it.contains(peer)));
        let peer = self.peer.map_or("there".into(), |peer| peer.to_string());
        let remedy = "add that to `hadoop.allow-without-token` on every server";
        let cause = match protocol {
            protocol::TRACKER if is_allowed => return Ok(Principal::Node),
            protocol::TRACKER => format!("stock NodeManagers may not join from {peer}; {remedy}"),
            protocol::ADMINISTRATION | protocol::HIGH_AVAILABILITY if is_allowed => {
                return Ok(Principal::Person { user: format!("rmadmin@{peer}").parse()?, is_admin: true });
            }
            protocol::ADMINISTRATION | protocol::HIGH_AVAILABILITY => {
                format!("`yarn rmadmin` can hold no token, and may not call from {peer}; {remedy}")
            }
            protocol::CLIENT => {
                "Hawser needs a token, and this client has none for this address. Run `hawser hadoop-conf DIR`, \
                                 and set HADOOP_CONF_DIR to DIR. For a client as old as Hadoop 2.6, also set \
                                 HADOOP_TOKEN_FILE_LOCATION to the file that it names"
                    .into()
            }
            protocol::MASTER => "only an application's master may call this, with the token that it was given".into(),
            other => return Err(unknown_protocol(other)),
        };
        Err(Class::AccessControl.with(cause))
    }

    async fn answer(&self, caller: &Principal, call: Call) -> std::result::Result<Vec<u8>, Exception> {
        match call.protocol.as_str() {
            protocol::HIGH_AVAILABILITY => admin::service_status(&self.relay.service, &call),
            protocol::ADMINISTRATION => {
                self.relay.on_the_leader(caller, &admin::with_own_files(&self.relay.service, caller, call).await?).await
            }
            _ => self.relay.on_the_leader(caller, &call).await,
        }
    }
}

/// One call, on the server that is taken to lead.
#[derive(Clone, Copy)]
struct Edge<'a> {
    service: &'a Arc<Service>,
    caller: &'a Principal,
}

impl Edge<'_> {
    async fn answer(self, call: &Call) -> Result<Vec<u8>> {
        match call.protocol.as_str() {
            protocol::CLIENT => Box::pin(self.answer_client(call)).await,
            protocol::ADMINISTRATION => Box::pin(self.answer_admin(call)).await,
            protocol::MASTER => methods!(call {
                "allocate" => |it| self.allocate(it),
                "registerApplicationMaster" => |it| self.register(it),
                "finishApplicationMaster" => |it| self.finish(it),
            } else not_supported(&call.method)),
            protocol::TRACKER => methods!(call {
                "nodeHeartbeat" => |it| self.beat(it),
                "registerNodeManager" => |it| self.join(it),
                "unRegisterNodeManager" => |it| self.leave(it),
            } else not_supported(&call.method)),
            other => Err(unknown_protocol(other).into()),
        }
    }

    async fn answer_client(self, call: &Call) -> Result<Vec<u8>> {
        methods!(call {
            "getNewApplication" => |pb::Nothing {}| self.reserve(),
            "submitApplication" => |it| self.submit(it),
            "forceKillApplication" => |it| self.kill(it),
            "failApplicationAttempt" => |it| self.fail_attempt(it),
            "moveApplicationAcrossQueues" => |it| self.move_to_queue(it),
            "updateApplicationPriority" => |it| self.set_priority(it),
            "updateApplicationTimeouts" => |it| self.set_deadline(it),
            "signalToContainer" => |it| self.signal(it),
            "getApplicationReport" => |it| self.application(it),
            "getApplications" => |it| self.applications(it),
            "getApplicationAttemptReport" => |it| self.attempt(it),
            "getApplicationAttempts" => |it| self.attempts(it),
            "getContainerReport" => |it| self.container(it),
            "getContainers" => |it| self.containers(it),
            "getClusterMetrics" => |pb::Nothing {}| self.metrics(),
            "getClusterNodes" => |it| self.nodes(it),
            "getQueueInfo" => |it| self.queue(it),
            "getQueueUserAcls" => |pb::Nothing {}| self.queue_rights(),
            "getClusterNodeLabels" => |pb::Nothing {}| self.labels(),
            "getNodeToLabels" => |pb::Nothing {}| self.labels_of_nodes(),
            "getLabelsToNodes" => |it| self.nodes_of_labels(it),
            "getResourceTypeInfo" => |pb::Nothing {}| self.resource_types(),
            "getClusterNodeAttributes" | "getAttributesToNodes" | "getNodesToAttributes" => |pb::Nothing {}| self.attributes(),
        } else not_supported(&call.method))
    }
}
