//! The agent and its processes.

use std::time::Duration;

use hawser_client::{Code, Error};
use hawser_dev::Signal;
use hawser_model::*;

use crate::support::*;

#[tokio::test]
async fn a_container_is_complete_only_when_its_whole_tree_is_gone() {
    let cluster = Cluster::with(3, 1, &["memory=100G", "vcores=100", "stop-grace=300ms"]).await;
    let (_, mut master) = cluster.master().await;
    let stubborn = "trap '' TERM; sleep 300 & echo $! >> $T/pids; sleep 300 & echo $! >> $T/pids
        (setsid env -i sleep 300 & echo $! >> $T/pids); echo $$ >> $T/pids; wait";
    let container = grants(&mut master, 1).await.remove(0);
    master.launcher().start(&container, &cluster.shell(stubborn)).await.unwrap();
    let pids = cluster.until_lines("pids", 4).await;
    assert!(pids.iter().all(|pid| is_alive(pid)));
    master.release(container.id);
    assert_eq!(completions(&mut master, 1).await[0].exit.code, ExitCode::ABORTED);
    assert!(!pids.iter().any(|pid| is_alive(pid)));

    let mut ended = 0;
    for container in grants(&mut master, 100).await {
        master.launcher().start(&container, &cluster.shell(stubborn)).await.unwrap();
        master.release(container.id);
        ended += master.exchange(Duration::ZERO).await.unwrap().events.len();
    }
    completions(&mut master, 100 - ended).await;
    assert!(!lines(cluster.path("pids")).iter().any(|pid| is_alive(pid)));
    until(async || cluster.leftovers().is_empty()).await;
}

#[tokio::test]
async fn what_a_container_leaves_running_is_killed_when_it_exits_or_its_supervisor_dies() {
    let cluster = Cluster::with(1, 1, &[]).await;
    cluster.hawser(&["run", "sh", "-c", "setsid sleep 300 & echo $! > $T/daemon"]).await.ok();
    assert!(!is_alive(&lines(cluster.path("daemon"))[0]));

    let (_, mut master) = cluster.master().await;
    let container = grants(&mut master, 1).await.remove(0);
    let script =
        "echo $PPID >> $T/pids; (setsid sleep 300 & echo $! >> $T/pids); env -i sleep 300 & echo $! >> $T/pids; wait";
    master.launcher().start(&container, &cluster.shell(script)).await.unwrap();
    let pids = cluster.until_lines("pids", 3).await;
    signal(&pids[0], Signal::KILL);
    assert_eq!(completions(&mut master, 1).await[0].exit.code, ExitCode::ABORTED);
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}

#[tokio::test]
async fn a_restarted_agent_adopts_its_containers_and_starts_none_twice() {
    let cluster = Cluster::with(3, 1, &[]).await;
    let ((_, mut master), (doomed, mut doomed_master)) = (cluster.master().await, cluster.master().await);
    let containers = [grants(&mut master, 3).await, grants(&mut doomed_master, 1).await].concat();
    let launch = cluster.shell("trap 'exit 7' USR1; echo $$ >> $T/pids; while :; do sleep 0.05; done");
    for (position, container) in containers.iter().enumerate() {
        master.launcher().start(container, &launch).await.unwrap();
        cluster.until_lines("pids", position + 1).await;
    }
    let pids = lines(cluster.path("pids"));

    cluster.kill("node-1").await;
    signal(&pids[0], Signal::USR1);
    until(async || !is_alive(&pids[0])).await;
    cluster.client.kill(doomed).await.unwrap();
    cluster.dev.start("node-1").await.unwrap();

    let ended = completions(&mut master, 1).await;
    assert_eq!(Vec::from_iter(ended.iter().map(|it| (it.id, it.exit.code.0))), [(containers[0].id, 7)]);
    until(async || !is_alive(&pids[3])).await;
    for _before_and_after_another_restart in 0..2 {
        for container in &containers {
            drop(master.launcher().start(container, &launch).await);
        }
        cluster.kill("node-1").await;
        cluster.dev.up().await.unwrap();
    }
    cluster.hawser(&["run", "true"]).await.ok();
    assert_eq!(master.exchange(Duration::ZERO).await.unwrap().events, []);
    assert!(is_alive(&pids[1]) && is_alive(&pids[2]));
    assert_eq!(lines(cluster.path("pids")), pids);
}

#[tokio::test]
async fn an_agent_that_is_asked_to_stop_in_the_middle_of_starts_loses_none_of_them() {
    let cluster = Cluster::with(1, 1, &["memory=100G", "vcores=100"]).await;
    let ((_, mut master), launch) = (cluster.master().await, cluster.shell("echo >> $T/runs"));
    for round in 0..10 {
        let (containers, agent) = (grants(&mut master, 20).await, cluster.dev.pid("node-1").await.unwrap().unwrap());
        master.launcher().start(&containers[0], &launch).await.unwrap();
        // In a steady stream, so that the signal is likely to come while one is being recorded.
        for (position, container) in containers.iter().enumerate().skip(1) {
            tokio::spawn(master.launcher().start(container, &launch));
            tokio::time::sleep(Duration::from_millis(1)).await;
            if position == 5 + round {
                signal(&agent.to_string(), Signal::TERM);
            }
        }
        until(async || cluster.dev.pid("node-1").await.unwrap().is_none()).await;
        cluster.dev.start("node-1").await.unwrap();
        let ended = completions(&mut master, 20).await;
        assert!(ended.iter().all(|it| it.exit.code == ExitCode::SUCCESS), "{ended:?}");
        assert_eq!(lines(cluster.path("runs")).len(), 20 * (round + 1));
    }
}

#[tokio::test]
async fn a_lost_node_stops_its_stale_containers_before_it_is_let_back_in() {
    let cluster = Cluster::with(1, 1, &["node-expiry=2s"]).await;
    let (_, mut master) = cluster.master().await;
    let [running, unused] = grants(&mut master, 2).await.try_into().unwrap();
    let launch = cluster.shell("echo $$ >> $T/pids; exec sleep 300");
    master.launcher().start(&running, &launch).await.unwrap();
    let pid = cluster.until_lines("pids", 1).await.remove(0);
    cluster.dev.signal("node-1", Signal::STOP).await.unwrap();
    let ended = completions(&mut master, 2).await;
    assert!(ended.iter().all(|it| it.exit == Exit::new(ExitCode::ABORTED, "its node, node-1, was lost")));

    cluster.dev.signal("node-1", Signal::CONT).await.unwrap();
    grants(&mut master, 1).await;
    assert!(!is_alive(&pid));
    assert!(matches!(
        master.launcher().start(&unused, &launch).await,
        Err(Error::Refused { code: Code::FailedPrecondition, .. })
    ));
}

#[tokio::test]
async fn a_second_node_of_the_same_name_is_refused() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let original = std::fs::read_to_string(cluster.dev.layout.config("node-1")).unwrap();
    let address = cluster.dev.site("node-1").unwrap().address;
    let namesake = original
        .replace("data = \"node-1\"", "data = \"other\"")
        .replace(address.as_str(), &format!("{}:20000", loopback()));
    std::fs::write(cluster.path("namesake.toml"), namesake).unwrap();
    cluster.hawser(&["node", "start", "$T/namesake.toml"]).await.fails(3, "the name node-1 is in use");
}

#[tokio::test]
async fn logs_are_removed_after_their_retention_and_not_while_their_container_runs() {
    let cluster = Cluster::with(1, 1, &["log-retention=1s"]).await;
    let live = cluster.hawser(&["run", "--detach", "sh", "-c", "echo kept; echo > $T/started; sleep 300"]).await.ok();
    cluster.until_lines("started", 1).await;
    let ended = cluster.hawser(&["run", "--json", "true"]).await.json()["id"].as_str().unwrap().to_owned();
    until(async || !cluster.dev.layout.data("node-1").join("logs").join(&ended).exists()).await;
    assert_eq!(cluster.hawser(&["logs", live.trim()]).await.ok(), "kept\n");
}
