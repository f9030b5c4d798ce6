//! Draining, labelling and resizing nodes.

use serde_json::Value;

use crate::support::*;

async fn nodes(cluster: &Cluster, key: &str) -> Vec<Value> {
    let all = cluster.hawser(&["node", "list", "--json"]).await.json();
    all.as_array().unwrap().iter().map(|node| node[key].clone()).collect()
}

#[tokio::test]
async fn a_drain_outlasts_its_leader_waits_for_work_and_leaves_the_other_node_whole() {
    let cluster = Cluster::with(3, 2, &["vcores=4"]).await;
    let (_, mut master) = cluster.master().await;
    let first = grants(&mut master, 4).await;
    let (doomed, kept): (Vec<_>, Vec<_>) = first.into_iter().partition(|it| it.node.as_str() == "node-1");
    assert_eq!((doomed.len(), kept.len()), (2, 2));
    cluster.hawser(&["node", "drain", "node-1", "--dry-run"]).await.ok();
    assert_eq!(nodes(&cluster, "state").await, ["RUNNING", "RUNNING"]);
    let waiting = cluster.spawn(&["node", "drain", "node-1", "--wait", "--reason", "new disk", "--json"]);
    until(async || nodes(&cluster, "state").await[0] == "DECOMMISSIONING").await;
    cluster.fail_over().await;

    assert!(grants(&mut master, 2).await.iter().all(|it| it.node.as_str() == "node-2"));
    assert_eq!(nodes(&cluster, "containers").await, [2, 4]);
    doomed.iter().for_each(|container| master.release(container.id));
    completions(&mut master, 2).await;
    let drained = finish(waiting).await.json();
    assert_eq!((&drained[0]["state"], &drained[0]["drain"]["reason"]), (&"DECOMMISSIONED".into(), &"new disk".into()));

    cluster.kill("node-1").await;
    std::fs::remove_dir_all(cluster.dev.layout.data("node-1")).unwrap();
    cluster.dev.start("node-1").await.unwrap();
    until(async || lines(cluster.dev.layout.log("node-1")).last().unwrap().contains("incarnation=2")).await;
    assert_eq!(nodes(&cluster, "state").await[0], "DECOMMISSIONED");
    cluster.hawser(&["node", "resume", "node-1"]).await.ok();
    assert_eq!(grants(&mut master, 1).await[0].node.as_str(), "node-1");
    let audit = cluster.client.audit().await.unwrap();
    let deeds = Vec::from_iter(audit.iter().map(|it| format!("{}: {}", it.user, it.what)));
    assert_eq!(deeds, ["admin: drain within 1h (new disk): node-1", "admin: resume: node-1"]);
}

#[tokio::test]
async fn at_its_deadline_a_drain_moves_tasks_and_their_master_at_no_cost_in_retries() {
    let cluster = Cluster::with(1, 2, &[]).await;
    cluster.hawser(&["node", "drain", "node-2", "--wait"]).await.ok();
    let script = "echo $HAWSER_NODE >> $T/ran; [ $HAWSER_NODE = node-2 ] || sleep 600";
    let job = cluster.spawn(&["run", "--retries", "0", "--", "sh", "-c", script]);
    cluster.until_lines("ran", 1).await;
    cluster.hawser(&["node", "resume", "node-2"]).await.ok();
    cluster.hawser(&["node", "drain", "node-1", "--deadline", "100ms", "--wait"]).await.ok();
    finish(job).await.ok();
    assert_eq!(lines(cluster.path("ran")), ["node-1", "node-2"]);
}

#[tokio::test]
async fn labels_sizes_and_host_lists_hold_through_a_nodes_restart() {
    let cluster = Cluster::with(1, 2, &[]).await;
    cluster.hawser(&["node", "label", "node-1", "--set", "gpu"]).await.ok();
    cluster.hawser(&["node", "resize", "--rack", "/default-rack", "--memory", "2G"]).await.ok();
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();
    assert_eq!(nodes(&cluster, "memory_mb").await, [2048, 2048]);
    assert_eq!(nodes(&cluster, "label").await, ["gpu".into(), Value::Null]);
    cluster.hawser(&["node", "reset", "node-1"]).await.ok();
    assert_eq!(nodes(&cluster, "memory_mb").await, [8192, 2048]);
    cluster.hawser(&["node", "drain", "node-1", "absent"]).await.fails(3, "no node absent");
    cluster.hawser(&["node", "drain", "--rack", "/absent"]).await.fails(3, "/absent");

    std::fs::write(cluster.path("hosts"), "\u{feff}# for repair\r\n NODE-2 \r\n").unwrap();
    cluster.hawser(&["node", "hosts", "--exclude", "$T/hosts", "--wait"]).await.ok();
    assert_eq!(nodes(&cluster, "state").await, ["RUNNING", "DECOMMISSIONED"]);
    cluster.hawser(&["node", "resume", "node-2"]).await.fails(3, "exclude list");
    cluster.hawser(&["node", "hosts", "--exclude", "/dev/null", "--include", "$T/hosts", "--wait"]).await.ok();
    assert_eq!(nodes(&cluster, "state").await, ["DECOMMISSIONED", "RUNNING"]);
    cluster.dev.add_node().await.unwrap();
    assert_eq!(nodes(&cluster, "state").await[2], "DECOMMISSIONED");
}
