//! Who is let in, and what a stranger can make a process read.

use hawser_hadoop_wire::rpc::STRANGERS_FRAME_BYTES;
use hawser_hadoop_wire::tokens;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

async fn metrics(address: &str, protocol: &'static str, token: Option<&pb::Token>) -> Result<pb::Metrics, Error> {
    dial(address, protocol, token).await?.call("getClusterMetrics", &pb::Nothing {}).await
}

#[tokio::test]
async fn a_caller_without_the_right_token_is_told_why() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (server, node, token) = (cluster.address("server-1"), cluster.address("node-1"), cluster.hadoop_token());
    assert_eq!(metrics(&server, protocol::CLIENT, Some(&token)).await.unwrap().counts.running, 1);
    throws(metrics(&server, protocol::CLIENT, None).await, Class::AccessControl, "hawser hadoop-conf");
    throws(metrics(&server, protocol::MASTER, None).await, Class::AccessControl, "master");
    throws(metrics(&server, protocol::TRACKER, None).await, Class::AccessControl, "hadoop.allow-without-token");
    throws(metrics(&server, protocol::ADMINISTRATION, None).await, Class::AccessControl, "hadoop.allow-without-token");
    throws(metrics(&node, protocol::CONTAINERS, None).await, Class::AccessControl, "only masters");
    throws(metrics(&node, protocol::CONTAINERS, Some(&token)).await, Class::InvalidToken, "");
    let guessed = pb::Token { password: vec![0; 32], ..token.clone() };
    throws(metrics(&server, protocol::CLIENT, Some(&guessed)).await, Class::InvalidToken, "password");

    let of_nodes = hawser_config::NodeConfig::read(&cluster.dev.layout.node_template()).unwrap().cluster.token;
    let sealed = hawser_api::token::unwrap(of_nodes.reveal()).unwrap().1;
    let of_nodes = tokens::client_token(&sealed, &"node".parse().unwrap(), String::new(), false);
    throws(metrics(&server, protocol::TRACKER, Some(&of_nodes)).await, Class::InvalidToken, "");
    let mut as_person = dial(&server, protocol::TRACKER, Some(&token)).await.unwrap();
    let join =
        pb::JoinRequest { node: pb::NodeId { host: "a".into(), port: 1 }, capacity: small(), ..Default::default() };
    throws(as_person.call::<pb::JoinReply>("registerNodeManager", &join).await, Class::Yarn, "a node's token");
    let reservation = cluster.hadoop_client().await.call::<pb::Nothing>("getNewReservation", &pb::Nothing {}).await;
    throws(reservation, Class::FeatureNotEnabled, "getNewReservation is not supported");
}

#[tokio::test]
async fn an_allowed_address_opens_only_the_node_managers_protocol() {
    let cluster = Cluster::with(1, 0, &["hadoop.allow-without-token=10.0.0.1, 127.0.0.0/8"]).await;
    let server = cluster.address("server-1");
    throws(metrics(&server, protocol::CLIENT, None).await, Class::AccessControl, "hawser hadoop-conf");
    let mut tracker = dial(&server, protocol::TRACKER, None).await.unwrap();
    let node = pb::NodeId { host: "stock.invalid".into(), port: 1 };
    let beat =
        pb::BeatRequest { status: pb::NodeStatus { node: node.clone(), ..Default::default() }, ..Default::default() };
    assert_eq!(
        tracker.call::<pb::BeatReply>("nodeHeartbeat", &beat).await.unwrap().action(),
        pb::Action::RegisterAgain
    );
    let join = pb::JoinRequest { node, capacity: small(), ..Default::default() };
    tracker.call::<pb::JoinReply>("registerNodeManager", &join).await.unwrap();
    assert_eq!(tracker.call::<pb::BeatReply>("nodeHeartbeat", &beat).await.unwrap().action(), pb::Action::GoOn);
    assert_eq!(cluster.hawser(&["node", "list", "--json"]).await.json()[0]["name"], "stock.invalid:1");
}

#[tokio::test]
async fn a_frame_over_the_limit_is_refused_by_its_length_alone() {
    let cluster = Cluster::with(1, 1, &[]).await;
    for process in ["server-1", "node-1"] {
        let mut socket = tokio::net::TcpStream::connect(cluster.address(process)).await.unwrap();
        let length = (STRANGERS_FRAME_BYTES as u32 + 1).to_be_bytes();
        socket.write_all(&[&b"hrpc\x09\x00\xdf"[..], &length].concat()).await.unwrap();
        let mut reply = Vec::new();
        patiently(socket.read_to_end(&mut reply)).await.unwrap();
        assert!(String::from_utf8_lossy(&reply).contains("over the size limit of 16384"), "{process}");
    }
    let huge = pb::QueueRequest { name: "q".repeat(33 << 20), ..Default::default() };
    throws(
        cluster.hadoop_client().await.call::<pb::QueueReply>("getQueueInfo", &huge).await,
        Class::IllegalArgument,
        "size limit",
    );
}

#[tokio::test]
async fn a_master_gets_tokens_of_its_own_which_end_with_it_and_never_its_users() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (mut client, personal) = (cluster.hadoop_client().await, cluster.hadoop_token());
    let launch = pb::Launch {
        credentials: Some(std::fs::read(cluster.dev.layout.hadoop_token()).unwrap()),
        ..cluster.hadoop_launch("cp container_tokens $T/tokens; echo > $T/copied; sleep 300")
    };
    let id =
        submit(&mut client, pb::Submission { launch: Some(launch), size: Some(small()), ..Default::default() }).await;
    cluster.until_lines("copied", 1).await;
    let has_secret = |bytes: &[u8]| bytes.windows(32).any(|it| it == personal.password);
    assert!(!has_secret(&std::fs::read(cluster.path("tokens")).unwrap()));

    let delegate = token_in(cluster.path("tokens"), "RM_DELEGATION_TOKEN");
    assert!(delegate.service.contains(&cluster.address("server-1")));
    let mut as_master = dial(&cluster.address("server-1"), protocol::CLIENT, Some(&delegate)).await.unwrap();
    let idle = || pb::Submission { is_unmanaged: true, ..Default::default() };
    let (child, sibling) = (submit(&mut as_master, idle()).await, submit(&mut client, idle()).await);
    let report = as_master.call::<pb::OneApplication>("getApplicationReport", &pb::OfApplication { id: sibling }).await;
    assert_eq!(report.unwrap().report.master_token, None);
    let mut kill = async |id| {
        as_master.call::<pb::Confirmation>("forceKillApplication", &pb::KillRequest { id, reason: "".into() }).await
    };
    throws(kill(sibling).await, Class::Yarn, "which it did not submit");
    kill(child).await.unwrap();
    kill(id).await.unwrap();
    let mut late = dial(&cluster.address("server-1"), protocol::CLIENT, Some(&delegate)).await.unwrap();
    throws(late.call::<pb::NewApplication>("getNewApplication", &pb::Nothing {}).await, Class::Yarn, "has ended");
    until(async || cluster.client.nodes().await.unwrap()[0].containers == 0).await;
    throws(kill(child).await, Class::Yarn, "has ended, and its token with it");
}

#[tokio::test]
async fn hadoop_conf_keeps_a_sites_settings_and_keeps_the_token_out_of_its_folder() {
    let cluster = Cluster::with(3, 0, &[]).await;
    let (site, home) = (cluster.path("site"), cluster.path("home"));
    std::fs::create_dir(&site).unwrap();
    let own = "<!-- ours --><property><name>fs.defaultFS</name><value>hdfs://a</value></property>";
    std::fs::write(site.join("core-site.xml"), format!("<configuration>{own}</configuration>")).unwrap();
    let write = async || {
        let mut command = command(["hadoop-conf", "--json", site.to_str().unwrap()]);
        finish(command.env("HOME", &home).env("HAWSER_CONFIG", cluster.dev.layout.client_config()).spawn().unwrap())
            .await
    };
    let token_file = write().await.json()["token_file"].as_str().unwrap().to_owned();
    let read = |name| std::fs::read_to_string(site.join(name)).unwrap();
    let (core, yarn) = (read("core-site.xml"), read("yarn-site.xml"));
    assert!(core.contains(own) && core.contains(&token_file.replace(home.to_str().unwrap(), "${user.home}")), "{core}");
    assert!(yarn.contains(&format!("scheduler.address.rm3</name><value>{}<", cluster.address("server-3"))), "{yarn}");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(&token_file).unwrap()) & 0o777, 0o600);
    metrics(&cluster.address("server-2"), protocol::CLIENT, Some(&token_in(&token_file, "RM_DELEGATION_TOKEN")))
        .await
        .unwrap();
    assert_eq!(write().await.json()["user"], "admin");
    assert_eq!((read("core-site.xml"), read("yarn-site.xml")), (core.clone(), yarn));

    let moved = "<property><name>yarn.resourcemanager.address.old</name><value>127.0.0.9:8032</value></property>";
    std::fs::write(site.join("yarn-site.xml"), format!("<configuration>{moved}</configuration>")).unwrap();
    let mut only = command(["hadoop-conf", "--token-only", site.to_str().unwrap()]);
    finish(only.env("HOME", &home).env("HAWSER_CONFIG", cluster.dev.layout.client_config()).spawn().unwrap())
        .await
        .ok();
    assert!(token_in(&token_file, "RM_DELEGATION_TOKEN").service.contains("127.0.0.9:8032"));

    std::fs::write(site.join("yarn-site.xml"), "<configuration>\n<property>\n</configuration>").unwrap();
    write().await.fails(2, "yarn-site.xml: expected 'property' tag, not 'configuration' at 3:1");
    assert_eq!(read("core-site.xml"), core);
}
