//! Every gRPC method that clients, masters and nodes call, sent random bytes and real messages that have been cut or changed.

use bytes::{Buf, BufMut};
use hawser_api::{Convert, pb};
use hawser_config::NodeConfig;
use hawser_model::*;
use prost::Message;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Request, Status};

use crate::support::*;

/// Sends bytes as they are, and drops the replies.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, bytes: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&bytes);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<()>, Status> {
        buffer.advance(buffer.remaining());
        Ok(Some(()))
    }
}

fn spoil(random: &mut Xoshiro256PlusPlus, message: &[u8]) -> Vec<u8> {
    let mut bytes = message.to_vec();
    match (random.random_range(0..4), bytes.len()) {
        (0, _) | (_, 0) => bytes = (0..random.random_range(0..60)).map(|_| random.random()).collect(),
        (1, length) => bytes.truncate(random.random_range(0..length)),
        (_, length) => bytes[random.random_range(0..length)] ^= 1 << random.random_range(0..8),
    }
    bytes
}

#[tokio::test]
async fn no_request_makes_a_server_or_a_node_panic() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (id, as_master) = cluster.master_connection().await;
    let mut master = hawser_client::Master::register(&as_master, Default::default()).await.unwrap().0;
    let container = grants(&mut master, 1).await.remove(0);
    let as_person = cluster.client.connection.clone();
    let as_node = as_person.with_token(&NodeConfig::read(&cluster.dev.layout.node_template()).unwrap().cluster.token);

    // No change of one bit makes this a program that exists.
    let files = vec![LocalFile { name: "a/b".into(), source: FileSource::Inline("c".into()) }];
    let launch = LaunchSpec {
        files,
        environment: [("K".into(), "v".into())].into(),
        ..LaunchSpec::command(["/no/such/program"])
    };
    let its_master = Some(MasterSpec {
        shape: task_key().shape,
        launch: launch.clone(),
        max_attempts: 1,
        keep_containers: true,
        failure_window: None,
    });
    let shape = Shape { size: Resources::new(64, 1).with("gpu", 1), partition: "absent".parse().ok() };
    let submission = Submission {
        key: Some("k".into()),
        tags: ["t".into()].into(),
        needs: Some(task_key().shape),
        master: its_master,
        ..Default::default()
    };
    let rows = [Place::Any, Place::Node("n".parse().unwrap()), Place::Rack("/r".parse().unwrap())];
    let asks = rows.map(|place| Ask { key: task_key(), place, count: 1, relax_locality: true }).into();
    let change =
        Change { sequence: 9, asks, releases: vec![container.id], checkpoint: Some("c".into()), ..Default::default() };
    let spec = NodeSpec {
        partition: "fake".parse().ok(),
        ..NodeSpec::new("fake".parse().unwrap(), "fake.invalid:1".into(), shape.size)
    };
    let report = pb::Report {
        hello: Some(pb::report::Hello { spec: spec.to_wire(), store: 1, ..Default::default() }),
        started: vec![container.id.to_wire()],
        ended: vec![pb::Ended { id: container.id.to_wire(), exit: Exit::new(ExitCode(1), "x").to_wire() }],
        cleared: vec![id.to_wire()],
        spec: spec.to_wire(),
        inventory: Some(pb::report::Inventory { held: vec![container.id.to_wire()] }),
    };
    let get = pb::GetRequest { id: id.to_wire(), with_containers: true, with_log_sources: true, unless: None };
    let mut applications = pb::applications_client::ApplicationsClient::new(as_person.channel(&as_person.servers()[0]));
    let ticket = applications.get(get).await.unwrap().into_inner().log_sources.remove(0).ticket;
    let resume = vec![pb::LogPosition { container: container.id.to_wire(), output: 1, offset: 9 }];
    let read = pb::ReadRequest { ticket, outputs: vec![1, 2], tail_lines: Some(3), resume, ..Default::default() };
    let edit = NodeEdit::Drain { within: Some(std::time::Duration::MAX), reason: "r".into() }.to_wire();
    let drain = pb::EditNodesRequest { names: vec!["fake".into()], edit, ..Default::default() };
    // With no joiner, whose changed address the server would call.
    let removal = pb::ChangeMembersRequest { joiner: None, leaver: Some("server-1".into()), after: Some(0) };
    let upload = pb::Upload { digest: vec![7; 32], bytes: 9 };
    let methods = [
        (&as_person, "Directory/Watch", vec![]),
        (&as_person, "Directory/Inspect", vec![]),
        (&as_person, "Applications/Reserve", vec![]),
        (&as_person, "Applications/Submit", Convert::<pb::Submission>::to_wire(&submission).encode_to_vec()),
        (&as_person, "Applications/Get", get.encode_to_vec()),
        (
            &as_person,
            "Applications/List",
            pb::ListRequest { filter: Some(Default::default()), after: id.to_wire() }.encode_to_vec(),
        ),
        (&as_person, "Applications/ListNodes", vec![]),
        (
            &as_node,
            "Launcher/Start",
            pb::StartRequest { token: container.token.to_vec(), launch: launch.to_wire() }.encode_to_vec(),
        ),
        (&as_node, "Logs/Read", read.encode_to_vec()),
        (
            &as_master,
            "Masters/Register",
            pb::MasterEndpoint { host: "h".into(), port: 1, tracking_url: "u".into() }.encode_to_vec(),
        ),
        (
            &as_master,
            "Masters/Allocate",
            pb::AllocateRequest { cursor: 1, change: change.to_wire(), ..Default::default() }.encode_to_vec(),
        ),
        (&as_node, "Nodes/Attach", report.encode_to_vec()),
        (&as_person, "Administration/EditNodes", drain.encode_to_vec()),
        (&as_person, "Members/Change", removal.encode_to_vec()),
        (&as_person, "Members/Transfer", vec![]),
        (&as_person, "Members/Examine", vec![]),
        (&as_person, "Uploads/Offer", upload.encode_to_vec()),
        (&as_person, "Uploads/Put", pb::Piece { upload: Some(upload), data: vec![1; 9] }.encode_to_vec()),
        (&as_master, "Masters/Finish", pb::FinishRequest { status: 2, diagnostics: "d".into() }.encode_to_vec()),
        (&as_person, "Applications/Kill", pb::KillRequest { id: id.to_wire() }.encode_to_vec()),
    ];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for (connection, method, message) in methods {
        let process = if method.starts_with('L') { "node-1" } else { "server-1" };
        let mut grpc =
            tonic::client::Grpc::new(connection.channel(cluster.dev.site(process).unwrap().address.as_str()));
        for _ in 0..150 {
            grpc.ready().await.unwrap();
            let (request, path) =
                (Request::new(spoil(&mut random, &message)), format!("/hawser.api.v1.{method}").parse().unwrap());
            let answer = patiently(grpc.server_streaming(request, path, Raw)).await;
            assert!(!answer.is_err_and(|status| status.code() == Code::Unimplemented), "{method}");
        }
    }
    // Without the servers' secret, no message between servers is even read.
    let mut grpc = tonic::client::Grpc::new(as_person.channel(&as_person.servers()[0]));
    for method in ["Append", "Vote", "PreVote", "Install", "Transfer", "Witness"] {
        grpc.ready().await.unwrap();
        let path = format!("/hawser.raft.v1.Peer/{method}").parse().unwrap();
        let answer = patiently(grpc.server_streaming(Request::new(spoil(&mut random, &[])), path, Raw)).await;
        assert_eq!(answer.err().map(|status| status.code()), Some(Code::PermissionDenied), "{method}");
    }
    for process in ["server-1", "node-1"] {
        assert!(!lines(cluster.dev.layout.log(process)).concat().contains("panicked"), "{process}");
    }
    cluster.restart_all_servers().await;
    cluster.hawser(&["run", "true"]).await.ok();
}
