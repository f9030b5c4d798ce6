//! Work goes on, and is done once, whatever is killed.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_client::Role;
use hawser_dev::Signal;
use hawser_model::*;

use crate::support::*;

/// Runs 200 tasks, and calls `upset` in each of `rounds` while they run. Each task waits for its round, so the job cannot end
/// before the faults do. Gives the application's JSON, and the tasks' marks: index, pid and node.
async fn job_through(cluster: &Cluster, rounds: usize, upset: impl AsyncFn()) -> (serde_json::Value, Vec<String>) {
    let script = "echo $HAWSER_TASK_INDEX $$ $HAWSER_NODE >> $T/marks
        until [ -e $T/round$((HAWSER_TASK_INDEX / 34)) ]; do sleep 0.05; done; echo $HAWSER_TASK_INDEX >> $T/done";
    let run = cluster.spawn(&["run", "--json", "--count", "200", "--", "sh", "-c", script]);
    for round in 0..6 {
        std::fs::write(cluster.path(&format!("round{round}")), "").unwrap();
        if round < rounds {
            cluster.until_lines("marks", round * 34 + 20).await;
            upset().await;
        }
    }
    let ran = finish(run).await;
    let report = ran.json();
    ran.ok();
    assert_eq!(BTreeSet::from_iter(lines(cluster.path("done"))).len(), 200);
    (report, lines(cluster.path("marks")))
}

async fn each_task_runs_once_through(upset: impl AsyncFn(&Cluster)) {
    let cluster = Cluster::start().await;
    let (report, marks) = job_through(&cluster, 5, async || upset(&cluster).await).await;
    assert_eq!((marks.len(), &report["attempts"], &report["ended_containers"]), (200, &1.into(), &200.into()));
    assert!(cluster.term().await > 5);
}

#[tokio::test]
async fn each_task_runs_once_while_the_leader_is_killed() {
    each_task_runs_once_through(async |cluster| cluster.fail_over().await).await;
}

#[tokio::test]
async fn each_task_runs_once_while_the_leader_is_frozen_and_thawed() {
    each_task_runs_once_through(async |cluster| {
        let (name, leader) = (cluster.leader().await, cluster.client.connection.leader().await.unwrap());
        cluster.dev.signal(&name, Signal::STOP).await.unwrap();
        patiently(cluster.client.connection.replaced(&leader)).await;
        cluster.dev.signal(&name, Signal::CONT).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn each_task_runs_once_while_all_servers_are_killed_at_once() {
    each_task_runs_once_through(async |cluster| cluster.restart_all_servers().await).await;
}

#[tokio::test]
async fn each_task_runs_once_while_its_agents_are_killed() {
    let cluster = Cluster::start().await;
    let restart = async || {
        for node in ["node-1", "node-2"] {
            cluster.kill(node).await;
            cluster.dev.start(node).await.unwrap();
        }
    };
    let (report, marks) = job_through(&cluster, 5, restart).await;
    assert_eq!((marks.len(), &report["attempts"]), (200, &1.into()));
}

#[tokio::test]
async fn a_master_that_is_killed_reruns_no_task() {
    let cluster = Cluster::start().await;
    let find = || {
        let is_master =
            |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"job-master\0"));
        processes_in(cluster.folder.path()).into_iter().find(is_master)
    };
    let kill_master = async || {
        until(async || find().is_some()).await;
        let master = find().unwrap();
        signal(&master, Signal::KILL);
        until(async || !is_alive(&master)).await;
    };
    let (report, marks) = job_through(&cluster, 5, kill_master).await;
    assert_eq!((marks.len(), &report["attempts"]), (200, &6.into()));
}

#[tokio::test]
async fn a_task_that_is_killed_runs_again() {
    let cluster = Cluster::start().await;
    let kill_task = async || {
        let waiting = || lines(cluster.path("marks")).into_iter().find(|mark| mark.starts_with("34 "));
        until(async || waiting().is_some()).await;
        signal(waiting().unwrap().split(' ').nth(1).unwrap(), Signal::KILL);
    };
    assert_eq!(job_through(&cluster, 1, kill_task).await.1.len(), 201);
}

#[tokio::test]
async fn a_job_outlives_a_node_that_dies_with_its_containers() {
    let cluster = Cluster::with(3, 2, &["node-expiry=2s"]).await;
    let kill_the_masters_node = async || {
        let id = cluster.client.list(&Default::default()).await.unwrap()[0].id;
        let node = cluster.client.details(id).await.unwrap().containers.remove(0).node;
        cluster.kill(node.as_str()).await;
        until(async || {
            let pids = processes_in(&cluster.dev.layout.data(node.as_str()));
            for pid in pids.iter().filter_map(|pid| rustix::process::Pid::from_raw(pid.parse().unwrap())) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            pids.is_empty()
        })
        .await;
    };
    let (report, _) = job_through(&cluster, 1, kill_the_masters_node).await;
    assert_eq!(report["attempts"], 2);
    assert_eq!(cluster.client.nodes().await.unwrap().iter().filter(|node| node.state == NodeState::Lost).count(), 1);
}

#[tokio::test]
async fn ten_failovers_disturb_no_container_and_one_server_leads_after_each() {
    let cluster = Cluster::with(3, 2, &["memory=16G", "vcores=16"]).await;
    let mut masters = Vec::new();
    for _ in 0..5 {
        let (id, mut master) = cluster.master().await;
        for container in grants(&mut master, 4).await {
            master.launcher().start(&container, &cluster.shell("echo $$ >> $T/pids; exec sleep 300")).await.unwrap();
        }
        masters.push((id, master));
    }
    let pids = cluster.until_lines("pids", 20).await;
    let containers = async || {
        let mut all = Vec::new();
        for (id, _) in &masters {
            let details = cluster.client.details(*id).await.unwrap();
            assert_eq!((details.report.attempts, details.report.state), (1, ApplicationState::Running));
            all.extend(details.containers.into_iter().filter(|it| it.state == ContainerState::Running).map(|it| it.id));
        }
        all
    };
    until(async || containers().await.len() == 20).await;
    let before = containers().await;
    for _ in 0..10 {
        cluster.fail_over().await;
        let mut accepted = 0;
        for server in cluster.client.status().await.unwrap().servers {
            let mut stub = hawser_api::pb::applications_client::ApplicationsClient::new(
                cluster.client.connection.channel(&server.address),
            );
            let took_it =
                stub.submit(hawser_api::pb::Submission { queue: "default".into(), ..Default::default() }).await.is_ok();
            assert!(server.role == Role::Leader || !took_it);
            accepted += u32::from(took_it);
        }
        assert_eq!(accepted, 1);
    }
    assert_eq!(containers().await, before);
    assert!(pids.iter().all(|pid| is_alive(pid)) && lines(cluster.path("pids")) == pids);
    for (_, master) in &mut masters {
        assert_eq!(master.exchange(Duration::ZERO).await.unwrap().events, []);
    }
}

#[tokio::test]
async fn submissions_that_are_repeated_through_failovers_run_once() {
    let cluster = Cluster::start().await;
    let launch = cluster.shell("echo $HAWSER_APPLICATION_ID >> $T/ran");
    let master = Some(MasterSpec {
        shape: task_key().shape,
        launch,
        max_attempts: 1,
        keep_containers: false,
        failure_window: None,
    });
    let (count, mut counted) = tokio::sync::watch::channel(0);
    let submit = async {
        let mut ids = BTreeSet::new();
        for submitted in 1..=200 {
            let id = cluster.client.reserve().await.unwrap();
            assert!(ids.insert(id), "{id} was issued twice");
            for _ in 0..2 {
                let submission = Submission { id: Some(id), master: master.clone(), ..Default::default() };
                assert_eq!(cluster.client.submit(submission).await.unwrap().id, id);
                assert_eq!(cluster.client.report(id).await.unwrap().id, id);
            }
            count.send_replace(submitted);
        }
        ids
    };
    let upset = async {
        for after in [20, 70, 120] {
            counted.wait_for(|submitted| *submitted >= after).await.unwrap();
            cluster.fail_over().await;
        }
    };
    let (ids, ()) = tokio::join!(submit, upset);
    until(async || cluster.client.list(&Default::default()).await.unwrap().is_empty()).await;
    let listed = cluster.client.list(&ApplicationFilter { include_ended: true, ..Default::default() }).await.unwrap();
    assert!(listed.iter().map(|report| &report.id).eq(&ids));
    let mut ran = lines(cluster.path("ran"));
    ran.sort();
    assert!(ran.into_iter().eq(ids.iter().map(ToString::to_string)));
}

#[tokio::test]
async fn a_new_leader_grants_nothing_on_a_node_that_is_dead() {
    let cluster = Cluster::start().await;
    cluster.kill("node-1").await;
    cluster.fail_over().await;
    let (_, mut master) = cluster.master().await;
    assert!(grants(&mut master, 4).await.iter().all(|container| container.node.as_str() == "node-2"));
}
