//! Each mistake gets its cause and its exit code.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_job_that_cannot_run_says_why() {
    let cluster = Cluster::with(1, 2, &[]).await;
    cluster
        .hawser(&["run", "--count", "5000", "no-such-program"])
        .await
        .fails(1, "cannot run \"no-such-program\": No such file");
    std::fs::write(cluster.path("crlf.sh"), "#!/bin/sh\r\ntrue\r\n").unwrap();
    cluster.hawser(&["run", "--file", "$T/crlf.sh", "./crlf.sh"]).await.fails(1, "its lines end in CRLF");
    cluster.hawser(&["run", "--file", "$T/crlf.sh", "crlf.sh"]).await.fails(1, "the file of that name is ./crlf.sh");
    cluster.hawser(&["run", "--retries", "0", "sh", "-c", "kill $PPID; sleep 300"]).await.fails(1, "failed 21 times");
    cluster
        .hawser(&["run", "--memory", "1T", "true"])
        .await
        .fails(3, "no node could ever fit 1024 GiB, 1 vcore: the most that any has is 8 GiB");
    cluster.hawser(&["run", "--gpus", "1", "true"]).await.fails(3, "1 yarn.io/gpu");
    cluster.hawser(&["run", "--label", "ssd", "true"]).await.fails(3, "none has the label ssd");
    cluster.hawser(&["run", "--queue", "etl", "true"]).await.fails(3, "there is no queue etl");
    cluster.hawser(&["run", "--count", "0", "true"]).await.fails(2, "a job has from 1 to");
    cluster.hawser(&["run", "--memory", "lots", "true"]).await.fails(2, "not a size");
    cluster.hawser(&["app", "status", "application_1_0001"]).await.fails(3, "there is no application_1_0001");
    cluster.hawser(&["app", "status", "1"]).await.fails(2, "not an id");
    cluster.hawser(&["frobnicate"]).await.fails(2, "frobnicate");
}

#[tokio::test]
async fn a_job_that_fails_on_all_the_nodes_with_its_label_is_given_up() {
    let cluster = Cluster::create(1, 3, &[]).await;
    let config = cluster.dev.layout.config("node-1");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + "label = 'ssd'").unwrap();
    cluster.dev.up().await.unwrap();
    cluster.hawser(&["run", "--label", "ssd", "no-such-program"]).await.fails(1, "could not start on node-1");
}

#[tokio::test]
async fn a_token_of_another_cluster_is_refused_to_people_and_to_nodes() {
    let (cluster, other) = (Cluster::with(3, 0, &[]).await, Cluster::create(1, 0, &[]).await);
    let servers =
        lines(cluster.dev.layout.client_config()).into_iter().find(|line| line.starts_with("servers")).unwrap();
    for file in ["client.toml", "node.toml"] {
        let rest = lines(other.dev.layout.0.join(file)).into_iter().filter(|line| !line.starts_with("servers"));
        let listen = (file == "node.toml").then(|| format!("listen = \"{}:20000\"", loopback()));
        std::fs::write(cluster.path(file), Vec::from_iter(rest.chain([servers.clone()]).chain(listen)).join("\n"))
            .unwrap();
    }
    for command in [&["run", "true"][..], &["status"], &["app", "list"], &["node", "start", "$T/node.toml"]] {
        cluster
            .hawser(&[&["--config", "$T/client.toml"], command].concat())
            .await
            .fails(3, "the token is missing, or is not one of this cluster's");
    }
    assert_eq!(cluster.hawser(&["app", "list", "--all", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_daemon_that_cannot_start_says_why() {
    let cluster = Cluster::with(1, 1, &[]).await;
    for (kind, name) in [("server", "server-1"), ("node", "node-1")] {
        let config = cluster.dev.layout.config(name);
        let start = async || hawser([kind, "start", config.to_str().unwrap()]).await;
        start().await.fails(3, &format!("is in use by process {}", cluster.dev.pid(name).await.unwrap().unwrap()));

        cluster.kill(name).await;
        assert_eq!(cluster.dev.pid(name).await.unwrap(), None);
        let address = cluster.dev.site(name).unwrap().address;
        let mut squatter = None;
        until(async || std::net::TcpListener::bind(address.as_str()).map(|listener| squatter = Some(listener)).is_ok())
            .await;
        start().await.fails(3, &format!("cannot listen on {address}: Address already in use"));
        cluster.hawser(&["dev", "start", name, "--dir", "$T/cluster"]).await.fails(3, "Address already in use");

        let text = std::fs::read_to_string(&config).unwrap();
        std::fs::write(&config, text.replace("listen", "lisen")).unwrap();
        start().await.fails(2, "unknown key `lisen`");
        std::fs::write(&config, text).unwrap();
    }
    std::fs::remove_file(cluster.dev.layout.data("server-1").join("identity")).unwrap();
    cluster.hawser(&["server", "start", "$T/cluster/server-1.toml"]).await.fails(2, "holds no server's data");
    cluster.hawser(&["init", "$T/cluster"]).await.fails(2, "already holds a cluster");
}

#[tokio::test]
async fn without_a_quorum_status_answers_and_everything_else_says_so() {
    let cluster = Cluster::with(3, 0, &[]).await;
    let leader = cluster.leader().await;
    for follower in cluster.dev.layout.names(hawser_dev::Kind::Server).filter(|name| *name != leader) {
        cluster.kill(&follower).await;
    }
    let (status, run, list) = tokio::join!(
        cluster.hawser(&["status", "--json"]),
        cluster.hawser(&["run", "true"]),
        cluster.hawser(&["app", "list"])
    );
    let unreachable =
        status.json()["servers"].as_array().unwrap().iter().filter(|server| server["role"] == "unreachable").count();
    assert_eq!((&status.json()["leader"], unreachable), (&json!(null), 2));
    status.fails(4, "no quorum: 1 of 3 servers answer");
    run.fails(4, "no quorum");
    list.fails(4, "no quorum");
}

#[tokio::test]
async fn with_no_cluster_configured_it_says_how_to_start_one() {
    let home = tempfile::tempdir().unwrap();
    let ran = finish(command(["status"]).env_clear().env("HOME", home.path()).spawn().unwrap()).await;
    ran.fails(2, "start one with `hawser dev up`");
}
