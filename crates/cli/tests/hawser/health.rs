//! A node that is unwell gets no containers, keeps those that it has, and comes back by itself.

use std::collections::BTreeSet;
use std::fs;

use hawser_model::*;

use crate::isolation::{ended, run, set_mode, small, start};
use crate::support::*;

const QUICK: &str = "health-interval=100ms";

impl Cluster {
    /// It is not yet up.
    pub async fn of_unstated_size() -> Self {
        let cluster = Self::create(1, 1, &[]).await;
        let file = cluster.dev.layout.config("node-1");
        let kept = lines(&file).into_iter().filter(|line| !line.starts_with("memory") && !line.starts_with("vcores"));
        fs::write(file, Vec::from_iter(kept).join("\n")).unwrap();
        cluster
    }

    async fn until_unhealthy(&self, cause: &str) {
        let is_named =
            |node: NodeReport| node.state == NodeState::Unhealthy && node.spec.problem.unwrap().contains(cause);
        until(async || is_named(self.first_node().await)).await;
    }

    async fn until_healthy(&self) {
        until(async || self.first_node().await.state == NodeState::Running).await;
    }

    async fn until_logged(&self, words: &str, times: usize) {
        until(async || lines(self.dev.layout.log("node-1")).iter().filter(|it| it.contains(words)).count() >= times)
            .await;
    }
}

#[tokio::test]
async fn a_health_script_that_complains_or_hangs_sets_the_node_aside() {
    let folder = tempfile::tempdir().unwrap();
    let (script, body) = (folder.path().join("check"), folder.path().join("body"));
    // Another test's fork could hold a script that this process wrote open, and so keep it from being run.
    let write = format!("printf '#!/bin/sh\\n. {}\\n' > {}", body.display(), script.display());
    assert!(std::process::Command::new("sh").args(["-c", &write]).status().unwrap().success());
    set_mode(&script, 0o700);
    fs::write(&body, "echo no ERROR here; exit 1").unwrap();
    let cluster =
        Cluster::with(1, 1, &[QUICK, "health-timeout=2s", &format!("health-script={}", script.display())]).await;
    let (_, mut master) = cluster.master().await;
    start(&mut master, small(), &cluster.shell("echo > $T/began; until [ -e $T/done ]; do sleep 0.1; done")).await;
    cluster.until_lines("began", 1).await;

    fs::write(&body, "echo fine; printf 'ERROR the fan has stopped\\r\\n'").unwrap();
    cluster.until_unhealthy("its health script says: ERROR the fan has stopped").await;
    let listed = cluster.hawser(&["node", "list"]).await.ok();
    let executor = cluster.first_node().await.spec.executor;
    assert!(["UNHEALTHY", "the fan has stopped", &executor].iter().all(|it| listed.contains(it)), "{listed}");
    fs::write(&body, format!("sleep 300 & echo $! >> {}; wait", cluster.path("hung").display())).unwrap();
    cluster.until_unhealthy("took longer than 2s").await;
    until(async || !is_alive(&lines(cluster.path("hung"))[0])).await;
    fs::write(&body, "").unwrap();
    cluster.until_healthy().await;
    fs::remove_file(&script).unwrap();
    cluster.until_unhealthy("cannot be run").await;
    fs::write(cluster.path("done"), "").unwrap();
    ended(&completions(&mut master, 1).await[0].exit, 0, "");
}

#[tokio::test]
async fn a_failed_disk_is_set_aside_and_the_node_only_when_none_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, away] = ["a", "b", "away"].map(|it| folder.path().join(it));
    [&a, &b].into_iter().for_each(|disk| fs::create_dir(disk).unwrap());
    let cluster = Cluster::with(1, 1, &[QUICK, &format!("disks={},{}", a.display(), b.display())]).await;
    let disks_used = async || {
        let places = cluster.hawser(&["run", "--count", "40", "--retries", "0", "pwd"]).await.ok();
        let disk = |place: &str| std::path::Path::new(place).ancestors().nth(3).unwrap().to_owned();
        Vec::from_iter(BTreeSet::from_iter(places.lines().map(disk)))
    };
    assert_eq!(disks_used().await, [a.clone(), b.clone()]);

    fs::rename(&a, &away).unwrap();
    cluster.until_logged("a disk is set aside", 1).await;
    assert_eq!(disks_used().await, std::slice::from_ref(&b));
    fs::rename(&b, away.join("b")).unwrap();
    cluster.until_unhealthy("b/hawser-node-1 has failed").await;
    fs::rename(&away, &a).unwrap();
    cluster.until_healthy().await;
    assert_eq!(disks_used().await, [a]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_filler_leaves_room_on_its_disk_and_a_full_disk_is_set_aside() {
    struct Mounted(tempfile::TempDir);
    impl Drop for Mounted {
        fn drop(&mut self) {
            rustix::mount::unmount(self.0.path(), rustix::mount::UnmountFlags::DETACH).unwrap();
        }
    }
    let disk = Mounted(tempfile::tempdir().unwrap());
    rustix::mount::mount("tmpfs", disk.0.path(), "tmpfs", rustix::mount::MountFlags::empty(), c"size=200m").unwrap();
    let cluster = Cluster::with(1, 1, &["disk-min-free=20M", &format!("disks={}", disk.0.path().display())]).await;
    let filler = shell("dd if=/dev/zero of=file bs=1M count=150; sleep 300");
    let exit = run(&mut cluster.master().await.1, Resources::new(1024, 1), &filler).await;
    ended(&exit, 137, &format!("of scratch space; its limit is {}", Mebibytes(100)));
    until(async || rustix::fs::statvfs(disk.0.path()).is_ok_and(|it| it.f_bfree == it.f_blocks)).await;

    fs::write(disk.0.path().join("other"), vec![1; 190 << 20]).unwrap();
    cluster.until_unhealthy("is full").await;
    fs::remove_file(disk.0.path().join("other")).unwrap();
    cluster.until_healthy().await;
}

#[tokio::test]
async fn a_node_whose_launches_keep_failing_is_set_aside_but_not_for_a_users_mistakes() {
    let cluster = Cluster::with(1, 1, &["health-interval=2s"]).await;
    let (_, mut master) = cluster.master().await;
    for _ in 0..12 {
        ended(&run(&mut master, small(), &LaunchSpec::command(["no-such-program"])).await, -1000, "No such file");
    }
    assert!(!lines(cluster.dev.layout.log("node-1")).concat().contains("unhealthy"));

    let logs = cluster.dev.layout.data("node-1").join("logs");
    fs::remove_dir_all(&logs).and_then(|()| fs::write(&logs, "in the way")).unwrap();
    for _ in 0..10 {
        ended(&run(&mut master, small(), &shell("true")).await, -1000, "the node cannot start it");
    }
    cluster.until_unhealthy("its launches keep failing: cannot make").await;
    fs::remove_file(&logs).unwrap();
    ended(&run(&mut master, small(), &shell("true")).await, 0, "");
}

#[tokio::test]
async fn a_node_that_is_told_no_size_offers_what_its_machine_has() {
    let cluster = Cluster::of_unstated_size().await;
    cluster.dev.up().await.unwrap();
    let (offered, total) =
        (cluster.first_node().await.spec.capacity, <procfs::Meminfo as procfs::Current>::current().unwrap().mem_total);
    assert_eq!(offered.vcores, std::thread::available_parallelism().unwrap().get() as u64);
    // It is less in a cgroup that has a limit.
    assert!((256..=(total >> 20) * 8 / 10).contains(&offered.memory_mb) && offered.memory_mb != 8192, "{offered}");
}
