//! What `yarn rmadmin` calls, and what a drain means to Hadoop's masters.

use super::*;

#[tokio::test]
async fn a_drain_waits_for_shuffle_data_and_tells_the_master() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    master.run(cluster.hadoop_launch("true")).await;
    let waiting = cluster.spawn(&["node", "drain", "node-1", "--wait"]);
    let told = master.until(Default::default(), |mut reply| reply.changed_nodes.pop()).await;
    assert_eq!((told.state(), told.change()), (pb::NodeState::Decommissioning, pb::node_report::Change::Draining));
    let node = cluster.client.nodes().await.unwrap().remove(0);
    assert_eq!((node.containers, node.readers), (0, vec![master.id.into()]));
    cluster.client.kill(master.id.into()).await.unwrap();
    assert!(finish(waiting).await.ok().contains("DECOMMISSIONED"));
}

#[tokio::test]
async fn a_refresh_reads_the_files_of_the_server_that_was_called() {
    let cluster = Cluster::create(3, 1, &["hadoop.allow-without-token=127.0.0.0/8"]).await;
    for number in 1..=3 {
        let config = cluster.dev.layout.config(&format!("server-{number}"));
        let more = format!("nodes.exclude = '../exclude-{number}'\nqueue-file = '../queues-{number}.toml'\n");
        std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + &more).unwrap();
        std::fs::write(cluster.path(&format!("exclude-{number}")), "").unwrap();
    }
    cluster.dev.up().await.unwrap();
    let number = if cluster.leader().await == "server-1" { 2 } else { 1 };
    let (follower, address) = (format!("server-{number}"), cluster.address(&format!("server-{number}")));
    let mut status = dial(&address, protocol::HIGH_AVAILABILITY, None).await.unwrap();
    let status: pb::ServiceStatus = status.call("getServiceStatus", &pb::Nothing {}).await.unwrap();
    assert_eq!(status.state(), pb::service_status::State::Standby);

    let mut admin = dial(&address, protocol::ADMINISTRATION, None).await.unwrap();
    throws(admin.call::<pb::Nothing>("refreshQueues", &pb::Nothing {}).await, Class::Yarn, &format!("on {follower}"));
    let queues = cluster.hawser(&["queue", "export"]).await.ok().replace("default", "renamed");
    std::fs::write(cluster.path(&format!("queues-{number}.toml")), queues).unwrap();
    admin.call::<pb::Nothing>("refreshQueues", &pb::Nothing {}).await.unwrap();
    assert!(cluster.hawser(&["queue", "list"]).await.ok().contains("root.renamed"));

    std::fs::write(cluster.path(&format!("exclude-{number}")), "node-1").unwrap();
    admin.call::<pb::Nothing>("refreshNodes", &pb::RefreshNodes::default()).await.unwrap();
    until(async || cluster.client.nodes().await.unwrap()[0].state == hawser_model::NodeState::Decommissioned).await;
    let last = cluster.client.audit().await.unwrap().pop().unwrap();
    assert!(last.user.as_str().starts_with("rmadmin@") && last.what.contains(&format!("-{number} on {follower}")));
    throws(admin.call::<pb::Nothing>("refreshAdminAcls", &pb::Nothing {}).await, Class::FeatureNotEnabled, "");
}
