//! What is kept of finished applications, and what that costs on disk.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hawser_model::*;

use crate::support::*;

fn bytes_on_disk(cluster: &Cluster) -> [u64; 3] {
    ["server-1", "server-2", "server-3"].map(|name| {
        let files = walkdir::WalkDir::new(cluster.dev.layout.data(name)).into_iter().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len().max(file.blocks() * 512)).sum()
    })
}

/// Runs applications from submission to finish, 20 at a time.
async fn run(cluster: &Cluster, count: u32) {
    let (next, mut workers) = (Arc::new(AtomicU32::new(0)), tokio::task::JoinSet::new());
    for _ in 0..20 {
        let (client, next) = (cluster.client.clone(), next.clone());
        workers.spawn(async move {
            while next.fetch_add(1, Relaxed) < count {
                let master = hawser_bench::unmanaged_master(&client, "short").await.unwrap();
                master.finish(FinalStatus::Succeeded, "done").await.unwrap();
            }
        });
    }
    workers.join_all().await;
}

async fn listed(cluster: &Cluster) -> Vec<u32> {
    let reports = cluster.client.list(&ApplicationFilter { include_ended: true, ..Default::default() }).await.unwrap();
    assert!(reports.iter().all(|report| report.succeeded() && report.diagnostics.ends_with("done")));
    reports.into_iter().map(|report| report.id.number).collect()
}

#[tokio::test]
async fn ten_thousand_applications_leave_a_hundred_and_a_store_that_has_stopped_growing() {
    let cluster = Cluster::with(3, 0, &["max-finished-applications=100"]).await;
    let mut peak = [0; 3];
    for _ in 0..20 {
        run(&cluster, 100).await;
        let now = bytes_on_disk(&cluster);
        peak = std::array::from_fn(|server| peak[server].max(now[server]));
    }
    run(&cluster, 8000).await;
    let end = bytes_on_disk(&cluster);
    println!("from {peak:?} to {end:?}");
    assert!(end.iter().zip(peak).all(|(end, peak)| *end <= 2 * peak), "from {peak:?} to {end:?}");
    until(async || listed(&cluster).await.len() == 100).await;
    let kept = listed(&cluster).await;
    cluster.restart_all_servers().await;
    assert_eq!(listed(&cluster).await, kept);
}

#[tokio::test]
async fn a_server_that_caught_up_from_a_snapshot_has_the_history() {
    let cluster = Cluster::with(3, 0, &["snapshot-after-kb=1"]).await;
    let leader = cluster.leader().await;
    let laggard = cluster.dev.layout.names(hawser_dev::Kind::Server).find(|name| *name != leader).unwrap();
    cluster.kill(&laggard).await;
    // 256 KiB of log are kept for it, and snapshots come at growing intervals. This is far past both.
    for _ in 0..40 {
        let master = hawser_bench::unmanaged_master(&cluster.client, "wordy").await.unwrap();
        master.finish(FinalStatus::Succeeded, &"done".repeat(15_000)).await.unwrap();
    }
    run(&cluster, 3960).await;
    cluster.dev.start(&laggard).await.unwrap();
    until(async || lines(cluster.dev.layout.log(&laggard)).iter().any(|line| line.contains("installed a snapshot")))
        .await;
    // With the third server down the laggard is in the quorum, so it has the last entry, and must win the election.
    let third =
        cluster.dev.layout.names(hawser_dev::Kind::Server).find(|name| ![&leader, &laggard].contains(&name)).unwrap();
    cluster.kill(&third).await;
    run(&cluster, 1).await;
    cluster.kill(&leader).await;
    cluster.dev.start(&third).await.unwrap();
    assert_eq!(cluster.leader().await, laggard);
    assert_eq!(listed(&cluster).await, Vec::from_iter(1..=4001));
}
