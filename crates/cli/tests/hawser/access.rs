//! Nobody runs code or reads another's logs without a credential for it.

use hawser_api::pb;
use hawser_client::{Client, Code, Error, Host, LogEvent, LogQuery, Master, Output};
use hawser_config::{ClientConfig, NodeConfig};
use hawser_host::KeepAlive;
use hawser_model::*;
use hawser_server::{Founding, folder};

use crate::support::*;

fn code<T>(result: Result<T, Error>) -> Option<Code> {
    if let Err(Error::Refused { code, .. }) = result { Some(code) } else { None }
}

#[tokio::test]
async fn a_call_without_a_token_is_refused_by_every_service() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let dial = |name| {
        Host::system()
            .channel(cluster.dev.site(name).unwrap().address.as_str(), KeepAlive(std::time::Duration::from_secs(60)))
    };
    let (server, node) = (dial("server-1"), dial("node-1"));
    let start =
        pb::StartRequest { token: vec![0; 64], launch: hawser_api::Convert::to_wire(&cluster.shell("echo > $T/ran")) };
    let refusals = [
        pb::directory_client::DirectoryClient::new(server.clone()).inspect(pb::InspectRequest {}).await.err(),
        pb::applications_client::ApplicationsClient::new(server.clone()).submit(pb::Submission::default()).await.err(),
        pb::masters_client::MastersClient::new(server.clone()).allocate(pb::AllocateRequest::default()).await.err(),
        pb::nodes_client::NodesClient::new(server)
            .attach(tonic::codegen::tokio_stream::iter([pb::Report::default()]))
            .await
            .err(),
        pb::launcher_client::LauncherClient::new(node.clone()).start(start).await.err(),
        pb::logs_client::LogsClient::new(node)
            .read(tonic::codegen::tokio_stream::iter([pb::ReadRequest::default()]))
            .await
            .err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.map(|status| status.code())), [Some(Code::Unauthenticated); 6]);
    assert!(!cluster.path("ran").exists());
}

#[tokio::test]
async fn a_token_does_only_what_its_holder_may() {
    let cluster = Cluster::with(1, 2, &[]).await;
    let (id, as_master) = cluster.master_connection().await;
    let node_token = NodeConfig::read(&cluster.dev.layout.node_template()).unwrap().cluster.token;
    for connection in [as_master.clone(), cluster.client.connection.with_token(&node_token)] {
        let client = Client { connection };
        assert_eq!(code(client.submit(Submission::default()).await), Some(Code::PermissionDenied));
        assert_eq!(code(client.kill(id).await), Some(Code::PermissionDenied));
    }
    assert_eq!(
        code(Master::register(&cluster.client.connection, MasterEndpoint::default()).await),
        Some(Code::PermissionDenied)
    );

    let mut master = Master::register(&as_master, MasterEndpoint::default()).await.unwrap().0;
    let [here, there] = grants(&mut master, 2).await.try_into().unwrap();
    let misdirected = Container { address: there.address, ..here };
    assert_eq!(code(master.launcher().start(&misdirected, &shell("true")).await), Some(Code::Unauthenticated));
    let (_, mut other) = cluster.master().await;
    other.release(there.id);
    assert_eq!(code(other.exchange(Default::default()).await), Some(Code::InvalidArgument));
}

/// A cluster whose commands are run as `user`, and what gives any person's credential.
pub async fn with_people(user: &str, is_admin: bool) -> (Cluster, impl Fn(&str, bool) -> ClientConfig) {
    let cluster = Cluster::create(1, 1, &[]).await;
    let (layout, address) = (&cluster.dev.layout, cluster.dev.site("server-1").unwrap().address);
    let founding = Founding::new(&Host::system(), [("server-1".into(), address.to_string())], QueueTree::default());
    std::fs::remove_dir_all(layout.data("server-1")).unwrap();
    folder::create(&layout.data("server-1"), &founding, 0).await.unwrap();
    let config = move |principal| ClientConfig {
        servers: vec![address.clone()],
        token: founding.token(&principal).parse().unwrap(),
    };
    let server = lines(layout.config("server-1")).into_iter().filter(|line| !line.starts_with("join-key"));
    std::fs::write(layout.config("server-1"), Vec::from_iter(server).join("\n")).unwrap();
    let node = lines(layout.config("node-1")).into_iter().filter(|line| !line.starts_with("token"));
    let token = format!("token = {:?}", config(Principal::Node).token.reveal());
    std::fs::write(layout.config("node-1"), Vec::from_iter(node.chain([token])).join("\n")).unwrap();
    let person = move |user: &str, is_admin| config(Principal::Person { user: user.parse().unwrap(), is_admin });
    std::fs::write(layout.client_config(), person(user, is_admin).to_table().to_string()).unwrap();
    cluster.dev.up().await.unwrap();
    (cluster, person)
}

#[tokio::test]
async fn only_an_owner_or_an_administrator_kills_an_application_or_reads_its_output() {
    let (cluster, person) = with_people("etl", false).await;

    let report =
        cluster.hawser(&["run", "--json", "--retries", "0", "sh", "-c", "echo private >&2; false"]).await.json();
    let application = report["id"].as_str().unwrap().parse().unwrap();
    let query = LogQuery {
        application,
        container: None,
        masters: false,
        outputs: vec![Output::Stderr],
        tail_lines: None,
        follow: false,
    };
    let [stranger, admin] =
        [person("ml", false), person("ops", true)].map(|config| Client::new(Host::system(), &config));
    assert_eq!(code(stranger.logs(query.clone()).await), Some(Code::PermissionDenied));
    assert_eq!(code(stranger.kill(application).await), Some(Code::PermissionDenied));
    assert!(!format!("{:?}", stranger.details(application).await.unwrap()).contains("private"));
    assert!(admin.report(application).await.unwrap().diagnostics.contains("private"));
    let (mut logs, mut output) = (admin.logs(query).await.unwrap(), Vec::new());
    while let Some(event) = logs.next().await.unwrap() {
        output.extend(if let LogEvent::Data { bytes, .. } = event { bytes } else { Vec::new() });
    }
    assert_eq!(output, b"private\n");

    for killer in [&stranger, &admin] {
        killer.kill(stranger.submit(Submission::default()).await.unwrap().id).await.unwrap();
    }
    let [entry] = &admin.audit().await.unwrap()[..] else { panic!("only the kill of another's is recorded") };
    assert!(entry.user.as_str() == "ops" && entry.what.ends_with("_0003, of the user ml"), "{entry:?}");
}
