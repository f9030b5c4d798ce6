//! Logs that are rotated, collected, and read after their node has gone.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use hawser_model::{ExitCode, NodeState};

use crate::isolation::{small, start};
use crate::support::*;

impl Cluster {
    /// Its nodes collect to `$T/store`.
    pub async fn collecting(nodes: u16, settings: &[&str]) -> Self {
        let cluster = Self::create(1, nodes, settings).await;
        for name in cluster.dev.layout.names(hawser_dev::Kind::Node) {
            let (path, store) = (cluster.dev.layout.config(&name), cluster.path("store"));
            std::fs::write(&path, format!("log-store = {store:?}\n{}", lines(&path).join("\n"))).unwrap();
        }
        cluster.dev.up().await.unwrap();
        cluster
    }

    /// Everything in the store, run together.
    pub fn collected(&self) -> String {
        let files = files_in(self.path("store")).into_iter().filter(|it| it.extension().is_none_or(|it| it != "tmp"));
        files.map(|it| String::from_utf8_lossy(&std::fs::read(it).unwrap_or_default()).into_owned()).collect()
    }

    /// Of an application that has ended.
    pub async fn until_collected(&self) {
        let nodes = || self.dev.layout.names(hawser_dev::Kind::Node).map(|it| self.dev.layout.data(&it));
        until(async || nodes().all(|data| files_in(data.join("logs/uncollected")).is_empty())).await;
    }

    async fn detached(&self, script: &str) -> String {
        self.hawser(&["run", "--detach", "sh", "-c", script]).await.ok().trim().into()
    }

    async fn node_of_task(&self, id: &str) -> String {
        self.client.details(id.parse().unwrap()).await.unwrap().containers[1].node.to_string()
    }
}

pub fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(folder).into_iter().flatten();
    all.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

#[tokio::test]
async fn a_log_keeps_its_end_and_says_what_is_gone_on_the_node_and_in_the_store() {
    let cluster = Cluster::collecting(2, &["log-size=1M"]).await;
    let (id, whole) =
        (cluster.detached("seq 1000000").await, String::from_iter((1..=1_000_000).map(|n| format!("{n}\n"))));
    cluster.hawser(&["app", "wait", &id]).await.ok();
    let node = cluster.node_of_task(&id).await;
    let logs = files_in(cluster.dev.layout.data(&node).join("logs"));
    assert!(logs.iter().filter_map(|it| it.metadata().ok()).all(|it| it.blocks() * 512 <= 2 << 20));
    for _ in ["on the node", "in the store"] {
        let ran = cluster.hawser(&["logs", &id]).await;
        assert!(ran.stderr.contains(&format!("warning: {} bytes", 5 << 20)), "{}", ran.stderr);
        assert!(ran.ok() == whole[5 << 20..]);
        assert_eq!(cluster.hawser(&["logs", "--tail=2", &id]).await.ok(), "999999\n1000000\n");
        assert!(cluster.hawser(&["logs", "--tail=900000", &id]).await.ok() == whole[5 << 20..]);
        cluster.until_collected().await;
        cluster.kill(&node).await;
    }
}

#[tokio::test]
async fn a_flood_of_output_is_held_to_the_cap_and_costs_neither_its_node_nor_its_neighbour() {
    let cluster = Cluster::with(1, 1, &["log-size=10M", "scratch-limit=50M"]).await;
    let (_, mut master) = cluster.master().await;
    let quiet = cluster.shell("echo first; until test -e $T/kept; do sleep 0.05; done; echo last");
    let quiet = start(&mut master, small(), &quiet).await.id;
    // It looks at its own logs as it goes, so that cutting them only at the end would not do.
    let flood = "for turn in $(seq 10); do yes | head -c 20M; du -sk $T/cluster/node-1/logs >> $T/sizes; done; mv $T/sizes $T/kept";
    start(&mut master, small(), &cluster.shell(flood)).await;
    let ended = completions(&mut master, 2).await;
    assert!(ended.iter().all(|it| it.exit.code == ExitCode::SUCCESS), "{ended:?}");

    let kibibytes = |line: &String| line.split('\t').next().unwrap().parse::<u64>().unwrap();
    let kept = Vec::from_iter(lines(cluster.path("kept")).iter().map(kibibytes));
    assert!(kept.len() == 10 && kept.iter().all(|it| (10 << 10..20 << 10).contains(it)), "{kept:?}");
    assert_eq!(cluster.hawser(&["logs", &quiet.to_string()]).await.ok(), "first\nlast\n");
    assert_eq!(cluster.first_node().await.state, NodeState::Running);
}

#[tokio::test]
async fn a_long_application_is_collected_at_intervals_with_no_byte_twice_through_a_restart() {
    let cluster = Cluster::collecting(2, &["log-store-interval=1s"]).await;
    let id = cluster.detached("echo first; until test -e $T/end; do sleep 0.05; done; echo second").await;
    until(async || cluster.collected().contains("first\n")).await;
    let node = cluster.node_of_task(&id).await;
    cluster.kill(&node).await;
    let ran = cluster.hawser(&["logs", &id]).await;
    assert_eq!(ran.stdout, "first\n");
    ran.fails(4, "only what it had collected by then");

    std::fs::write(cluster.path("end"), "").unwrap();
    cluster.dev.start(&node).await.unwrap();
    cluster.hawser(&["app", "wait", &id]).await.ok();
    cluster.until_collected().await;
    cluster.kill(&node).await;
    assert_eq!(cluster.hawser(&["logs", &id]).await.ok(), "first\nsecond\n");
    assert_eq!(cluster.hawser(&["logs", "--tail=2", &id]).await.ok(), "first\nsecond\n");
    assert_eq!(cluster.collected().matches("first\n").count(), 1);
    assert!(files_in(cluster.path("store")).iter().all(|it| it.metadata().unwrap().mode() & 0o077 == 0));
}

#[tokio::test]
async fn logs_wait_on_their_node_for_a_store_that_is_down_and_are_read_from_it_once_they_expire() {
    let cluster = Cluster::collecting(1, &["log-retention=1s"]).await;
    std::fs::write(cluster.path("store"), "in the way").unwrap();
    let id = cluster.detached("echo kept").await;
    let failures = || lines(cluster.dev.layout.log("node-1")).iter().filter(|it| it.contains("cannot collect")).count();
    until(async || failures() >= 2).await;
    std::fs::remove_file(cluster.path("store")).unwrap();
    until(async || files_in(cluster.dev.layout.data("node-1").join("logs")).is_empty()).await;
    assert_eq!(cluster.hawser(&["logs", &id]).await.ok(), "kept\n");
}

#[tokio::test]
async fn the_store_loses_its_old_logs_and_nothing_else() {
    let cluster = Cluster::collecting(1, &["log-store-retention=2s"]).await;
    let notes = cluster.path("store/admin/bucket-logs-tfile/0001/notes/a");
    std::fs::create_dir_all(notes.parent().unwrap()).unwrap();
    std::fs::write(&notes, "").unwrap();
    let id = cluster.detached("echo passing").await;
    cluster.hawser(&["app", "wait", &id]).await.ok();
    cluster.until_collected().await;
    let folder = cluster.path("store/admin/bucket-logs-tfile/0001").join(id);
    until(async || !folder.exists()).await;
    assert!(notes.exists());
}
