//! Hadoop's protocols, through our own client. `compat/run` does the like through Hadoop's.

mod admin;
mod confinement;
mod doors;
mod launching;
mod masters;

use hawser_hadoop_wire::rpc::{Connection, Error};
use hawser_hadoop_wire::{Class, Credentials, pb, protocol};
use hawser_host::{Host, Socket};
use prost::Message;

use crate::support::*;

struct Line(Connection<Box<dyn Socket>>);

async fn dial(address: &str, protocol: &'static str, token: Option<&pb::Token>) -> Result<Line, Error> {
    let host = Host::system();
    patiently(Connection::open(host.connect(address).await?, protocol, token, host.random())).await.map(Line)
}

impl Line {
    async fn call<R: Message + Default>(&mut self, method: &str, request: &impl Message) -> Result<R, Error> {
        patiently(self.0.call(method, request)).await
    }
}

#[track_caller]
fn throws<T>(result: Result<T, Error>, class: Class, cause: &str) {
    match result {
        Err(Error::Thrown(it)) => assert!(it.is(class) && it.message.contains(cause), "{it}"),
        other => panic!("{:?}", other.err()),
    }
}

fn token_in(file: impl AsRef<std::path::Path>, kind: &str) -> pb::Token {
    let tokens = Credentials::read(&std::fs::read(file).unwrap()).unwrap().tokens;
    tokens.into_iter().map(|(_, token)| token).find(|token| token.kind == kind).unwrap()
}

fn small() -> pb::Size {
    pb::Size { memory_mb: 100, vcores: 1, amounts: Vec::new() }
}

impl Cluster {
    fn address(&self, name: &str) -> String {
        self.dev.site(name).unwrap().address.to_string()
    }

    fn hadoop_token(&self) -> pb::Token {
        token_in(self.dev.layout.hadoop_token(), "RM_DELEGATION_TOKEN")
    }

    async fn hadoop_client(&self) -> Line {
        dial(&self.address("server-1"), protocol::CLIENT, Some(&self.hadoop_token())).await.unwrap()
    }

    /// `$T` is the test's folder.
    fn hadoop_launch(&self, command: &str) -> pb::Launch {
        pb::Launch { command: vec![command.replace("$T", self.folder.path().to_str().unwrap())], ..Default::default() }
    }

    async fn hadoop_master(&self, server: &str) -> Master {
        let mut client = self.hadoop_client().await;
        let id = submit(&mut client, pb::Submission { is_unmanaged: true, ..Default::default() }).await;
        let report = client.call::<pb::OneApplication>("getApplicationReport", &pb::OfApplication { id }).await;
        let token = report.unwrap().report.master_token.unwrap();
        let mut line = dial(&self.address(server), protocol::MASTER, Some(&token)).await.unwrap();
        line.call::<pb::RegisterReply>("registerApplicationMaster", &pb::RegisterRequest::default()).await.unwrap();
        Master { id, line, token, reply_id: 0 }
    }
}

async fn submit(client: &mut Line, submission: pb::Submission) -> pb::ApplicationId {
    let id = client.call::<pb::NewApplication>("getNewApplication", &pb::Nothing {}).await.unwrap().id;
    let request = pb::SubmitRequest { submission: pb::Submission { id, ..submission } };
    client.call::<pb::Nothing>("submitApplication", &request).await.map(|_| id).unwrap()
}

struct Master {
    id: pb::ApplicationId,
    line: Line,
    token: pb::Token,
    reply_id: i32,
}

struct Granted {
    container: pb::Container,
    node_token: pb::Token,
}

impl Master {
    async fn allocate(&mut self, request: pb::AllocateRequest) -> pb::AllocateReply {
        let request = pb::AllocateRequest { reply_id: self.reply_id, ..request };
        let reply: pb::AllocateReply = self.line.call("allocate", &request).await.unwrap();
        self.reply_id = reply.id;
        reply
    }

    /// Sends `request`, and then beats until a reply has what `pick` wants.
    async fn until<T>(&mut self, mut request: pb::AllocateRequest, pick: impl Fn(pb::AllocateReply) -> Option<T>) -> T {
        let mut picked = None;
        until(async || {
            picked = pick(self.allocate(std::mem::take(&mut request)).await);
            picked.is_some()
        })
        .await;
        picked.unwrap()
    }

    async fn grant(&mut self) -> Granted {
        let pick = |mut reply: pb::AllocateReply| {
            Some(Granted { container: reply.granted.pop()?, node_token: reply.node_tokens.pop()?.token })
        };
        self.until(asking(1), pick).await
    }

    async fn end(&mut self) -> pb::ContainerStatus {
        self.until(Default::default(), |mut reply| reply.completed.pop()).await
    }

    async fn run(&mut self, launch: pb::Launch) -> pb::ContainerStatus {
        assert_eq!(self.grant().await.start(launch).await.unwrap().failures, []);
        self.end().await
    }
}

fn asking(count: i32) -> pb::AllocateRequest {
    pb::AllocateRequest {
        asks: vec![pb::Ask { place: "*".into(), size: small(), count, ..Default::default() }],
        ..Default::default()
    }
}

impl Granted {
    async fn node(&self) -> Line {
        dial(&self.container.node.address(), protocol::CONTAINERS, Some(&self.node_token)).await.unwrap()
    }

    async fn start(&self, launch: pb::Launch) -> Result<pb::StartReply, Error> {
        let starts = vec![pb::start_request::Start { launch, token: self.container.token.clone() }];
        self.node().await.call("startContainers", &pb::StartRequest { starts }).await
    }
}
