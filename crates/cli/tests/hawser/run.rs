//! `hawser run`, `app`, `logs` and `dev`, as a person uses them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use hawser_dev::Signal;
use serde_json::json;

use crate::support::*;

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn a_local_job_prints_its_lines_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = command(["run", "--local", "--count", "8", "--", "sh", "-c", "echo task $HAWSER_TASK_INDEX"]);
    let stdout = finish(run.env("TMPDIR", folder.path()).spawn().unwrap()).await.ok();
    assert_eq!(sorted(&stdout), Vec::from_iter((0..8).map(|task| format!("task {task}"))));
    assert_eq!((folder.path().read_dir().unwrap().count(), processes_in(folder.path())), (0, vec![]));
}

#[tokio::test]
async fn a_local_cluster_ends_with_its_killed_parent() {
    let folder = tempfile::tempdir().unwrap();
    let started = folder.path().join("started");
    let mut run = command(["run", "--local", "--", "sh", "-c", &format!("echo > {}; sleep 300", started.display())]);
    let mut run = run.env("TMPDIR", folder.path()).spawn().unwrap();
    until(async || started.exists()).await;
    run.kill().await.unwrap();
    until(async || processes_in(folder.path()).is_empty()).await;
}

#[tokio::test]
async fn arguments_and_variables_arrive_unchanged_and_the_agents_own_do_not() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let arguments =
        [&b"a b"[..], b"it's", b"\"q\"", b"$HOME", b"a\\b", b"", b"--count", b"\xff"].map(OsStr::from_bytes);
    let mut run = command(["run", "--", "sh", "-c", "printf '[%s]' \"$@\" | od -An -c | tr -d ' \\n'", "sh"]);
    let printed = finish(run.args(arguments).env("HAWSER_CONFIG", cluster.dev.layout.client_config()).spawn().unwrap())
        .await
        .ok();
    assert_eq!(printed, "[ab][it's][\"q\"][$HOME][a\\b][][--count][377]");

    let environment = cluster.hawser(&["run", "--env", "A=x=y z", "--", "env"]).await.ok();
    let has = |prefix: &str| environment.lines().any(|line| line.starts_with(prefix));
    assert!(
        ["A=x=y z", "HAWSER_TASK_INDEX=0", "HAWSER_TASK_COUNT=1", "CONTAINER_ID=container_"].into_iter().all(has),
        "{environment}"
    );
    assert!(!has("CARGO") && !has("HAWSER_CONFIG"), "{environment}");
}

#[tokio::test]
async fn files_and_folders_reach_the_tasks() {
    let cluster = Cluster::with(1, 1, &[]).await;
    std::fs::write(cluster.path("job.sh"), "#!/bin/sh\nwc -c < large; cat data/inner/note").unwrap();
    std::fs::write(cluster.path("large"), vec![7; 3 << 20]).unwrap();
    std::fs::create_dir_all(cluster.path("data/inner")).unwrap();
    std::fs::write(cluster.path("data/inner/note"), "hello\n").unwrap();
    let run = ["run", "--file", "$T/job.sh", "--file", "$T/large", "--file", "$T/data", "--", "./job.sh"];
    assert_eq!(cluster.hawser(&run).await.ok(), "3145728\nhello\n");
    cluster.hawser(&["run", "--file", "$T/absent", "--", "true"]).await.fails(2, "absent: No such file");
}

#[tokio::test]
async fn a_failed_task_is_retried_and_one_that_keeps_failing_fails_the_job() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let fails_once = "echo >> $T/tries$HAWSER_TASK_INDEX; [ $(wc -l < $T/tries$HAWSER_TASK_INDEX) = 2 ]";
    cluster.hawser(&["run", "--count", "3", "--", "sh", "-c", fails_once]).await.ok();

    let second_fails = "echo $HAWSER_TASK_INDEX >> $T/ran; [ $HAWSER_TASK_INDEX != 1 ] || { echo broken >&2; exit 7; }";
    let ran =
        cluster.hawser(&["run", "--count", "3", "--retries", "1", "--json", "--", "sh", "-c", second_fails]).await;
    assert_eq!((&ran.json()["state"], &ran.json()["final_status"]), (&json!("FINISHED"), &json!("FAILED")));
    ran.fails(1, "with exit code 7 (stderr ends: broken)");
    assert_eq!(sorted(&lines(cluster.path("ran")).join("\n")), ["0", "1", "1", "2"]);
}

#[tokio::test]
async fn lines_of_many_tasks_stay_whole() {
    let cluster = Cluster::with(1, 2, &[]).await;
    let stdout = cluster
        .hawser(&["run", "--count", "4", "--", "sh", "-c", "seq 100000 | sed s/^/$HAWSER_TASK_INDEX:/; printf end"])
        .await
        .ok();
    for task in 0..4 {
        let own = stdout.lines().filter_map(|line| line.strip_prefix(&format!("{task}:")));
        assert!(own.eq((1..=100_000).map(|number| number.to_string())), "task {task}");
    }
    assert_eq!(stdout.lines().filter(|line| *line == "end").count(), 4);
}

#[tokio::test]
async fn a_detached_job_can_be_found_followed_and_read_afterwards() {
    let cluster = Cluster::with(1, 2, &[]).await;
    let script = "echo one; echo oops >&2; echo >> $T/started; until [ -e $T/go ]; do sleep 0.02; done; echo two";
    let run = ["run", "--detach", "--key", "k", "--name", "n", "--tag", "t", "--count", "2", "--", "sh", "-c", script];
    let id = cluster.hawser(&run).await.ok();
    assert_eq!(cluster.hawser(&run).await.ok(), id);
    let id = id.trim();
    cluster.until_lines("started", 2).await;
    let listed = cluster.hawser(&["app", "list", "--tag", "t", "--queue", "default", "--json"]).await.json();
    assert_eq!(
        ["id", "name", "user", "state"].map(|key| listed[0][key].clone()),
        [id, "n", "admin", "RUNNING"].map(|it| json!(it))
    );
    assert_eq!(cluster.hawser(&["app", "list", "--user", "other", "--json"]).await.json(), json!([]));
    assert_eq!(cluster.hawser(&["logs", id]).await.ok(), "one\none\n");

    let follower = cluster.spawn(&["logs", id, "--follow"]);
    std::fs::write(cluster.path("go"), "").unwrap();
    assert_eq!(sorted(&finish(follower).await.ok()), ["one", "one", "two", "two"]);
    cluster.hawser(&["app", "wait", id]).await.ok();
    assert_eq!(cluster.hawser(&["app", "list", "--json"]).await.json(), json!([]));
    let task = cluster.hawser(&["app", "status", id, "--json"]).await.json()["containers"][1].clone();
    assert_eq!((&task["state"], &task["exit_code"]), (&json!("COMPLETE"), &json!(0)));
    assert_eq!(cluster.hawser(&["logs", task["id"].as_str().unwrap(), "--tail", "1"]).await.ok(), "two\n");
    let container = task["id"].as_str().unwrap();
    assert_eq!(
        cluster.hawser(&["logs", container, "--prefix"]).await.ok(),
        format!("{container} one\n{container} two\n")
    );
    let last = cluster.hawser(&["logs", container, "--tail", "1", "--json"]).await.json();
    assert_eq!(last, json!({"container": container, "stream": "stdout", "text": "two"}));
    assert_eq!(cluster.hawser(&["logs", id, "--stderr"]).await.ok(), "oops\noops\n");
    assert!(cluster.hawser(&["logs", id, "--master"]).await.ok().contains("registered"));
}

#[tokio::test]
async fn an_interrupt_kills_the_application_and_a_hangup_does_not() {
    // Under `nohup` a child would inherit the signal ignored. One that is caught here has its default there.
    let _caught = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    let cluster = Cluster::with(1, 1, &[]).await;
    for (round, (sent, state)) in [(Signal::INT, "KILLED"), (Signal::HUP, "RUNNING")].into_iter().enumerate() {
        let run = cluster.spawn(&["run", "--", "sh", "-c", "echo $$ >> $T/pids; exec sleep 300"]);
        cluster.until_lines("pids", round + 1).await;
        signal(&run.id().unwrap().to_string(), sent);
        assert_ne!(finish(run).await.code, Some(0));
        assert_eq!(cluster.hawser(&["app", "list", "--all", "--json"]).await.json()[round]["state"], state);
    }
    let pids = lines(cluster.path("pids"));
    until(async || !is_alive(&pids[0])).await;
    assert!(is_alive(&pids[1]));
    cluster.hawser(&["app", "kill", "--user", "admin"]).await.ok();
    until(async || !is_alive(&pids[1])).await;
}

#[tokio::test]
async fn a_dev_cluster_goes_down_whole_and_comes_up_with_its_data() {
    struct Down(String);
    impl Drop for Down {
        fn drop(&mut self) {
            drop(std::process::Command::new(HAWSER).args(["dev", "down", "--dir", &self.0]).output());
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let dir = Down(folder.path().join("dev").to_str().unwrap().into());
    let dev = async |arguments: &[&str]| hawser([&["dev"], arguments, &["--dir", &dir.0, "--json"]].concat()).await;
    let client =
        async |arguments: &[&str]| hawser([&["--config", &format!("{}/client.toml", dir.0)], arguments].concat()).await;
    dev(&["up", "--nodes", "1", "--node-memory", "2G", "--ip", &loopback().to_string(), "--set", "log-format=json"])
        .await
        .ok();
    assert_eq!(dev(&["add", "node"]).await.json()["name"], "node-2");
    let nodes = client(&["node", "list", "--json"]).await.json();
    assert_eq!((&nodes[1]["state"], &nodes[1]["memory_mb"]), (&json!("RUNNING"), &json!(2048)));
    let first_line: serde_json::Value = serde_json::from_str(&lines(format!("{}/node-1.log", dir.0))[0]).unwrap();
    assert_eq!(first_line["message"], "node started");

    let mark = folder.path().join("started");
    let id =
        client(&["run", "--detach", "--", "sh", "-c", &format!("echo >> {}; sleep 300", mark.display())]).await.ok();
    until(async || mark.exists()).await;
    signal(&dev(&["ps"]).await.json()[3]["pid"].to_string(), Signal::KILL);
    assert!(dev(&["down"]).await.json().as_array().unwrap().iter().all(|process| process["pid"].is_null()));
    until(async || processes_in(folder.path()).is_empty()).await;
    dev(&["up"]).await.ok();
    assert_eq!(client(&["app", "list", "--json"]).await.json()[0]["id"], id.trim());
}

#[tokio::test]
async fn writing_to_dev_stdout_adds_to_the_log() {
    let cluster = Cluster::with(1, 1, &[]).await;
    assert_eq!(
        cluster.hawser(&["run", "sh", "-c", "echo one; echo two > /dev/stdout; echo three"]).await.ok(),
        "one\ntwo\nthree\n"
    );
}

#[tokio::test]
async fn a_reader_that_stalls_loses_nothing_and_does_not_block_an_interrupt() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let stalled = cluster.spawn(&["run", "sh", "-c", "seq 3000000; echo >> $T/printed"]);
    let interrupted = cluster.spawn(&["run", "sh", "-c", "seq 3000000; echo >> $T/printed; sleep 300"]);
    cluster.until_lines("printed", 2).await;
    signal(&interrupted.id().unwrap().to_string(), Signal::INT);
    until(async || cluster.client.list(&Default::default()).await.unwrap().is_empty()).await;
    cluster.kill("node-1").await;
    cluster.dev.start("node-1").await.unwrap();
    assert!(finish(stalled).await.ok().lines().eq((1..=3_000_000).map(|number| number.to_string())));
}

#[tokio::test]
async fn a_follower_gets_the_last_words_of_a_killed_task() {
    let cluster = Cluster::with(1, 1, &["stop-grace=60s"]).await;
    let script = "trap 'sleep 0.5; echo cleaned up; exit' TERM; echo > $T/started; sleep 300 & wait";
    let run = cluster.spawn(&["run", "sh", "-c", script]);
    cluster.until_lines("started", 1).await;
    cluster.hawser(&["app", "kill", "--user", "admin"]).await.ok();
    assert_eq!(finish(run).await.stdout, "cleaned up\n");
}

#[tokio::test]
async fn a_node_that_can_start_nothing_does_not_fail_the_job() {
    let cluster = Cluster::with(1, 2, &[]).await;
    std::fs::write(cluster.dev.layout.data("node-2").join("logs"), "in the way").unwrap();
    let stdout =
        cluster.hawser(&["run", "--count", "30", "--retries", "0", "sh", "-c", "echo $HAWSER_NODE"]).await.ok();
    assert_eq!(stdout, "node-1\n".repeat(30));
}

#[tokio::test]
async fn a_job_waits_for_a_busy_node_however_often_a_broken_one_fails_it() {
    let cluster = Cluster::with(1, 2, &["vcores=1"]).await;
    let (_, mut holder) = cluster.master().await;
    let [held, other] = grants(&mut holder, 2).await.try_into().unwrap();
    let broken = cluster.dev.layout.data(other.node.as_str());
    std::fs::write(broken.join("logs"), "in the way").unwrap();
    holder.release(other.id);
    completions(&mut holder, 1).await;
    let run = cluster.spawn(&["run", "true"]);
    let failures =
        || lines(cluster.dev.layout.log(other.node.as_str())).iter().filter(|line| line.contains("-1000")).count();
    until(async || failures() > 4).await;
    holder.release(held.id);
    completions(&mut holder, 1).await;
    finish(run).await.ok();
}
