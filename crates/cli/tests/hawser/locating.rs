//! How a client finds the leader among servers that disagree. These are stand-ins, as real ones do so only for a moment.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hawser_api::pb;
use hawser_api::pb::directory_server::{Directory, DirectoryServer};
use hawser_client::{Backoff, Connection, Host};
use hawser_config::ClientConfig;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::support::*;

struct Witness {
    term: u64,
    leader: String,
    delay: Duration,
}

#[tonic::async_trait]
impl Directory for Witness {
    type WatchStream = BoxStream<'static, Result<pb::View, Status>>;

    async fn watch(&self, _: Request<pb::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        tokio::time::sleep(self.delay).await;
        let leader = Some(pb::Member { address: self.leader.clone(), ..Default::default() });
        let view = pb::View { term: self.term, leader, ..Default::default() };
        Ok(Response::new(stream::iter([Ok(view)]).chain(stream::pending()).boxed()))
    }

    async fn inspect(&self, _: Request<pb::InspectRequest>) -> Result<Response<pb::ServerReport>, Status> {
        Err(Status::unimplemented("a stand-in"))
    }
}

#[tokio::test]
async fn a_removed_server_that_answers_first_does_not_hide_the_new_leader() {
    let (host, ip) = (Host::system(), loopback());
    let [removed, member, former, present] = [25001, 25002, 25003, 25004].map(|port| format!("{ip}:{port}"));
    let mut serving = Vec::new();
    for (address, term, leader, delay_ms) in [(&removed, 1, former, 0), (&member, 2, present.clone(), 100)] {
        let routes =
            Routes::new(DirectoryServer::new(Witness { term, leader, delay: Duration::from_millis(delay_ms) }));
        serving.push(host.spawn(host.clone().serve(host.listen(address).await.unwrap(), routes)));
    }
    let servers = [removed, member].map(|it| it.parse().unwrap()).into();
    let connection = Connection::open(host, &ClientConfig { servers, token: "any".parse().unwrap() });
    patiently(async {
        let mut backoff = Backoff::default();
        while let leader = connection.leader().await.unwrap()
            && leader.address != present
        {
            connection.recover(&leader, &Status::unavailable("it leads no more"), &mut backoff).await.unwrap();
        }
    })
    .await;
}
