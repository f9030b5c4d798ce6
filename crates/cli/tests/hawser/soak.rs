//! The shipped timeouts hold on a machine that is overloaded.

use std::time::Duration;

use hawser_bench::{Churn, Load, SimulatedNodes};
use hawser_model::NodeState;
use tokio::process::Command;
use tokio::time::Instant;

use crate::support::*;

#[tokio::test]
#[ignore = "takes five minutes, and needs the machine to itself and a release build"]
async fn cpu_hogs_and_stalling_syncs_cause_no_election_and_lose_no_node() {
    let mut cluster = Cluster::create(3, 2, &["node-expiry=10s"]).await;
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stall_fsync.rs"), cluster.path("stall.so"));
    let built = Command::new("rustc")
        .args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings", source, "-o"])
        .arg(&library)
        .status();
    assert!(built.await.unwrap().success());
    for site in cluster.dev.layout.sites().unwrap() {
        cluster.dev.environment.insert(site.name, vec![("LD_PRELOAD", library.clone().into())]);
    }
    cluster.dev.up().await.unwrap();

    let load = Load { nodes: 1000, nodes_per_connection: 100, masters: 20, window: 1000 };
    let _nodes = SimulatedNodes::join(&cluster.client, &cluster.dev.layout.node_template(), load).await.unwrap();
    let churn = Churn::start(&cluster.client, load).await.unwrap();
    let _hogs =
        [(); 2].map(|()| Command::new("timeout").args(["300", "sh", "-c", "while :; do :; done"]).spawn().unwrap());
    let (term, start, mut jobs) = (cluster.term().await, Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(300) {
        cluster.hawser(&["run", "--count", "20", "true"]).await.ok();
        jobs += 1;
    }

    let stalls = |name| lines(cluster.dev.layout.log(name)).iter().filter(|line| *line == "a sync stalls").count();
    let stalls = ["server-1", "server-2", "server-3", "node-1"].map(stalls);
    println!("{} containers a second, {jobs} real jobs, stalls {stalls:?}", churn.completed() / 300);
    assert!(stalls.iter().all(|&count| count > 50));
    churn.stop().await.unwrap();
    assert_eq!(cluster.term().await, term);
    assert!(cluster.client.nodes().await.unwrap().iter().all(|node| node.state == NodeState::Running));
    let logs = ["server-1", "server-2", "server-3"].into_iter().flat_map(|name| lines(cluster.dev.layout.log(name)));
    assert_eq!(logs.filter(|line| line.contains("is lost")).count(), 0);
}
