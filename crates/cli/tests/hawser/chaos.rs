//! Both chaos tools, and the scenarios that need their faults.

use std::time::Duration;

use hawser_api::pb::applications_client::ApplicationsClient;
use hawser_api::pb::directory_client::DirectoryClient;
use hawser_api::{Convert, pb};
use hawser_chaos::real::{Fault, FaultKind, RealCluster, Setup};
use hawser_client::{Client, Master};
use hawser_dev::Signal;
use hawser_model::*;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

async fn start(setup: Setup) -> (RealCluster, Client, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let cluster = RealCluster::start(HAWSER.into(), folder.path(), &setup).await.unwrap();
    let client = cluster.client().with_patience(Some(Duration::from_secs(60)));
    (cluster, client, folder)
}

fn fault(kind: FaultKind, target: &str) -> Fault {
    Fault { kind, target: Some(target.into()), lasts: Duration::from_secs(1) }
}

async fn submit(client: &Client, count: usize) -> Vec<ApplicationId> {
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.push(client.submit(Submission::default()).await.unwrap().id);
    }
    ids
}

/// What each server lists when it comes to lead.
async fn assert_every_leader_lists(cluster: &RealCluster, client: &Client, expected: &[ApplicationId]) {
    let mut unseen = vec!["server-1", "server-2", "server-3"];
    patiently(async {
        while !unseen.is_empty() {
            let leader = cluster.leader().await.unwrap();
            assert_eq!(
                Vec::from_iter(client.list(&Default::default()).await.unwrap().iter().map(|it| it.id)),
                expected
            );
            unseen.retain(|name| *name != leader);
            // Of two followers that are level the same one always takes over, so here they time out, at random.
            cluster
                .inflict(
                    &fault(FaultKind::FreezeServer, &leader),
                    until(async || cluster.leader().await.unwrap() != leader),
                )
                .await
                .unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn the_same_seed_gives_the_same_run_bit_for_bit() {
    let play = async |seed: &str| {
        let ran = hawser(["chaos", "sim", "--seed", seed, "--runs", "5", "--trace", "--json"]).await;
        assert_eq!(ran.json()["violations"], json!([]));
        (ran.json()["fingerprint"].clone(), ran.stderr)
    };
    let (first, again, other) = (play("1").await, play("1").await, play("6").await);
    assert!(first.1.contains("fault: ") && first == again);
    assert_ne!(first.0, other.0);
}

#[tokio::test]
async fn a_run_that_a_file_describes_has_its_faults_its_workload_and_its_reports() {
    let folder = tempfile::tempdir().unwrap();
    let (file, out) = (folder.path().join("run.toml"), folder.path().join("out"));
    let play = async |text: &str| {
        std::fs::write(&file, text).unwrap();
        drop(std::fs::remove_dir_all(&out));
        hawser(["chaos", "run", file.to_str().unwrap(), "--out", out.to_str().unwrap(), "--json"]).await
    };
    let ran = play(&format!(
        "duration = '3s'\nworkload = [{HAWSER:?}, 'run', 'echo', 'own work']\n\
         [[fault]]\nat = '500ms'\nkind = 'kill-leader'\n[[fault]]\nat = '1s'\nkind = 'kill-agent'\ntarget = 'node-2'\nfor = '200ms'"
    ))
    .await;
    assert_eq!(
        (&ran.json()["faults"], &ran.json()["violations"]),
        (&json!({"kill-agent": 1, "kill-leader": 1}), &json!([]))
    );
    assert!(lines(out.join("cluster/workload.log")).contains(&"own work".into()));
    let history: serde_json::Value = serde_json::from_slice(&std::fs::read(out.join("history.json")).unwrap()).unwrap();
    assert!(history.as_array().unwrap().iter().any(|record| record["event"] == "started"));
    assert!(lines(out.join("timeline.html")).concat().contains("kill-agent node-2 for 200 ms"));
    assert_eq!(processes_in(folder.path()), Vec::<String>::new());

    play("faults = ['delay']\nworkload = ['false']").await.fails(1, "the workload failed");
    play("[[fault]]\nkind = 'kill-laeder'").await.fails(2, "fault 1: `kind`: there is no fault \"kill-laeder\"");
    play("[[fault]]\nkind = 'kill-agent'\ntarget = 'server-1'")
        .await
        .fails(2, "kill-agent cannot be done to \"server-1\"");
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_its_peers_acknowledges_and_grants_nothing() {
    let (cluster, client, _folder) = start(Setup::default()).await;
    let submitted = client.submit(Submission::default()).await.unwrap();
    let as_master = client.connection.with_token(&submitted.master_token.unwrap());
    Master::register(&as_master, MasterEndpoint::default()).await.unwrap();
    let leader = client.connection.leader().await.unwrap();
    let (mut ids, channel) = (vec![submitted.id], client.connection.channel(&leader.address));

    let meanwhile = async {
        let asks = vec![Ask { key: task_key(), place: Place::Any, count: 1, relax_locality: true }];
        let request = pb::AllocateRequest {
            change: Change { sequence: 1, asks, ..Default::default() }.to_wire(),
            ..Default::default()
        };
        let mut masters = pb::masters_client::MastersClient::new(as_master.channel(&leader.address));
        let submits = async {
            for _ in 0..10 {
                let submission = pb::Submission { queue: "default".into(), ..Default::default() };
                assert!(ApplicationsClient::new(channel.clone()).submit(submission).await.is_err());
            }
        };
        assert!(patiently(async { tokio::join!(masters.allocate(request), submits) }).await.0.is_err());
        let report = DirectoryClient::new(channel.clone()).inspect(pb::InspectRequest {}).await.unwrap();
        assert_eq!(report.into_inner().view.unwrap().leader, None);
        ids.extend(submit(&client, 3).await);
    };
    cluster.inflict(&fault(FaultKind::Partition, &leader.name), meanwhile).await.unwrap();
    assert_eq!(client.details(ids[0]).await.unwrap().containers, []);
    assert_every_leader_lists(&cluster, &client, &ids).await;
}

#[tokio::test]
async fn a_server_whose_live_data_is_damaged_refuses_to_start_and_the_others_serve() {
    let (cluster, client, _folder) = start(Setup { nodes: 0, ..Setup::default() }).await;
    let (ids, leader) = (submit(&client, 100).await, cluster.leader().await.unwrap());
    let follower = ["server-1", "server-2"].into_iter().find(|name| *name != leader).unwrap();
    let (data, config) = (cluster.dev().layout.data(follower), cluster.dev().layout.config(follower));
    cluster.dev().signal(follower, Signal::KILL).await.unwrap();
    assert_eq!(cluster.dev().pid(follower).await.unwrap(), None);
    let files = || {
        walkdir::WalkDir::new(&data)
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_file())
            .map(|it| it.into_path())
    };
    let whole = Vec::from_iter(files().map(|path| (std::fs::read(&path).unwrap(), path)));

    // sled's own log, which it would silently cut short; its pages; and our files.
    for part in ["records/metadata/log", "records/slabs", "snapshot", "identity"] {
        for (bytes, path) in
            whole.iter().filter(|(_, path)| path.to_str().unwrap().starts_with(data.join(part).to_str().unwrap()))
        {
            let kept = if part == "records/slabs" { 0 } else { bytes.len() / 2 };
            std::fs::write(path, [&bytes[..kept], &vec![0x5a; bytes.len() - kept]].concat()).unwrap();
        }
        let ran = hawser(["server", "start", config.to_str().unwrap()]).await;
        assert!(ran.stderr.contains("run `hawser member replace`"), "{part}: {}", ran.stderr);
        ran.fails(2, &format!("cannot use the store in {}", data.display()));
        assert_eq!(client.list(&Default::default()).await.unwrap().len(), 100);
        Vec::from_iter(files()).into_iter().for_each(|path| std::fs::remove_file(path).unwrap());
        whole.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    }
    cluster.dev().start(follower).await.unwrap();
    assert_every_leader_lists(&cluster, &client, &ids).await;
}

#[tokio::test]
#[ignore = "mounts a FUSE file system"]
async fn a_faulty_disk_keeps_a_store_that_was_made_just_before_the_power_was_cut() {
    let (cluster, client, _folder) = start(Setup { nodes: 0, faulty_disks: true, ..Setup::default() }).await;
    let ids = submit(&client, 5).await;
    for server in ["server-1", "server-2", "server-3"] {
        cluster.inflict(&fault(FaultKind::WipeStore, server), async {}).await.unwrap();
    }
    cluster.inflict(&fault(FaultKind::PowerCut, "servers"), async {}).await.unwrap();
    assert_every_leader_lists(&cluster, &client, &ids).await;
}

#[tokio::test]
#[ignore = "mounts a FUSE file system"]
async fn a_leader_whose_disk_fills_stops_and_names_it_and_nothing_is_lost() {
    let (cluster, client, _folder) = start(Setup { nodes: 0, faulty_disks: true, ..Setup::default() }).await;
    let (mut ids, leader) = (submit(&client, 50).await, cluster.leader().await.unwrap());
    let meanwhile = async {
        ids.extend(submit(&client, 50).await);
        until(async || cluster.dev().pid(&leader).await.unwrap().is_none()).await;
        let last_words = lines(cluster.dev().layout.log(&leader)).pop().unwrap();
        let store = format!("cannot use the store in {}", cluster.dev().layout.data(&leader).display());
        assert!(last_words.contains(&store) && last_words.contains("No space left on device"), "{last_words}");
    };
    cluster.inflict(&fault(FaultKind::FullDisk, &leader), meanwhile).await.unwrap();
    assert_every_leader_lists(&cluster, &client, &ids).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_wall_clock_that_jumps_loses_no_node_container_or_master() {
    let settings = ["node-expiry=3s", "master-expiry=60s"].map(|it| it.parse().unwrap()).into();
    let (cluster, client, _folder) = start(Setup { nodes: 3, faulty_clocks: true, settings, ..Setup::default() }).await;
    let submitted = client.submit(Submission::default()).await.unwrap();
    let as_master = client.connection.with_token(&submitted.master_token.unwrap());
    let mut master = Master::register(&as_master, MasterEndpoint::default()).await.unwrap().0;
    for container in grants(&mut master, 10).await {
        master.launcher().start(&container, &shell("sleep 300")).await.unwrap();
    }
    let (leader, config) = (cluster.leader().await.unwrap(), cluster.dev().layout.client_config());
    let run_a_job =
        async || hawser(["--config", config.to_str().unwrap(), "run", "--json", "--count", "2", "true"]).await.json();
    for process in [&leader, "node-1"] {
        for offset in ["+2y", "-1h", "+0"] {
            cluster.set_clock(process, offset).unwrap();
            // Longer than the expiry, and no event comes in it.
            assert_eq!(master.exchange(Duration::from_secs(4)).await.unwrap().events, []);
            let report = run_a_job().await;
            assert_eq!(report["final_status"], "SUCCEEDED");
            let submitted_at = humantime::parse_rfc3339(report["submitted_at"].as_str().unwrap()).unwrap();
            let skew = submitted_at.elapsed().unwrap_or_else(|ahead| ahead.duration());
            assert_eq!(skew > Duration::from_secs(1800), process == leader && offset != "+0", "the clock did not jump");
        }
    }
    let report = client.report(submitted.id).await.unwrap();
    assert_eq!((report.live_containers, report.ended_containers, report.state), (10, 0, ApplicationState::Running));
}
