//! Large local files reach the nodes through the servers.

use std::io::{self, Cursor, Write};
use std::path::PathBuf;

use hawser_client::uploads::{Digester, download};
use hawser_client::{Client, Code, Error, Host};
use hawser_config::ClientConfig;
use hawser_model::*;

use crate::support::*;

const SERVERS: [&str; 3] = ["server-1", "server-2", "server-3"];

fn content(seed: u8, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251) as u8 ^ seed).collect()
}

fn upload_of(content: &[u8]) -> Upload {
    let mut digester = Digester::new(io::sink());
    digester.write_all(content).unwrap();
    digester.upload()
}

fn kept(cluster: &Cluster, server: &str) -> Vec<PathBuf> {
    std::fs::read_dir(cluster.dev.layout.data(server).join("files")).unwrap().map(|it| it.unwrap().path()).collect()
}

#[tokio::test]
async fn a_job_gets_its_files_after_they_and_the_leader_are_gone() {
    let cluster = Cluster::with(3, 1, &[]).await;
    std::fs::create_dir_all(cluster.path("given/data/empty")).unwrap();
    std::fs::write(cluster.path("given/data/inner"), content(1, 700_000)).unwrap();
    std::fs::write(cluster.path("given/model"), content(2, 3 << 20)).unwrap();
    cluster.hawser(&["node", "drain", "node-1", "--wait"]).await.ok();
    let script = "cp -r model data $T/ && ! test -w model -a $(id -u) != 0";
    let files = ["--file", "$T/given/model", "--file", "$T/given/data"];
    let ran = cluster.hawser(&[&["run", "--detach"], &files[..], &["--", "sh", "-c", script]].concat()).await;
    let id = ran.ok().trim().parse().unwrap();
    assert!(SERVERS.iter().filter(|server| kept(&cluster, server).len() == 2).count() >= 2);

    std::fs::remove_dir_all(cluster.path("given")).unwrap();
    cluster.kill(&cluster.leader().await).await;
    cluster.hawser(&["node", "resume", "node-1"]).await.ok();
    let report = patiently(cluster.client.wait(id)).await.unwrap();
    assert!(report.succeeded(), "{}", report.diagnostics);
    assert_eq!(std::fs::read(cluster.path("model")).unwrap(), content(2, 3 << 20));
    assert_eq!(std::fs::read(cluster.path("data/inner")).unwrap(), content(1, 700_000));
    assert!(cluster.path("data/empty").is_dir());
}

#[tokio::test]
async fn a_file_is_sent_once_and_a_missing_or_damaged_copy_is_mended() {
    let (cluster, bytes) = (Cluster::with(3, 0, &[]).await, content(3, 2_500_000));
    let (upload, leader) = (upload_of(&bytes), cluster.leader().await);
    let absent = SERVERS.into_iter().find(|name| *name != leader).unwrap();
    cluster.kill(absent).await;
    let token = cluster.client.upload(upload, || Ok(Cursor::new(bytes.clone()))).await.unwrap();
    let again = cluster.client.upload(upload, || -> io::Result<io::Empty> { panic!("it is sent again") }).await;
    assert_eq!(again.unwrap(), token);
    cluster.client.submit(Submission { uploads: [upload].into(), ..Default::default() }).await.unwrap();

    let copy = kept(&cluster, &leader).remove(0);
    std::fs::write(&copy, content(4, bytes.len())).unwrap();
    let addresses =
        [&*leader].into_iter().chain(SERVERS).map(|name| cluster.dev.site(name).unwrap().address.to_string());
    let fetched =
        download(&Host::system(), &Vec::from_iter(addresses), &token.parse().unwrap(), || Ok(Vec::new())).await;
    assert!(fetched.unwrap() == bytes);

    cluster.dev.start(absent).await.unwrap();
    let is_whole = |server| kept(&cluster, server).iter().any(|it| std::fs::read(it).is_ok_and(|it| it == bytes));
    until(async || SERVERS.into_iter().all(is_whole)).await;
}

#[tokio::test]
async fn the_only_server_is_replaced_with_its_files() {
    let (cluster, bytes) = (Cluster::with(1, 0, &[]).await, content(5, 1 << 20));
    cluster.client.upload(upload_of(&bytes), || Ok(Cursor::new(bytes.clone()))).await.unwrap();
    cluster.hawser(&["dev", "add", "server", "--dir", cluster.dev.layout.0.to_str().unwrap()]).await.ok();
    let address = cluster.dev.site("server-2").unwrap().address;
    cluster.hawser(&["member", "replace", "server-1", "server-2", address.as_str()]).await.ok();
    assert!(std::fs::read(kept(&cluster, "server-2").remove(0)).unwrap() == bytes);
}

#[tokio::test]
async fn what_is_too_large_or_not_as_it_was_said_is_refused_and_leaves_nothing() {
    let cluster = Cluster::with(1, 1, &["upload-space=2M"]).await;
    std::fs::File::create(cluster.path("huge")).unwrap().set_len(1 << 40).unwrap();
    cluster.hawser(&["run", "--file", "$T/huge", "true"]).await.fails(2, "over the limit of 2 GiB");
    std::fs::write(cluster.path("large"), content(6, 3 << 20)).unwrap();
    cluster.hawser(&["run", "--file", "$T/large", "true"]).await.fails(3, "`upload-space`, which is 2 MiB");
    let changed = cluster.client.upload(upload_of(b"before"), || Ok(Cursor::new(b"after!"))).await;
    assert!(changed.unwrap_err().to_string().contains("its content has changed"));
    assert_eq!(kept(&cluster, "server-1"), [] as [PathBuf; 0]);
    assert_eq!(
        cluster.client.list(&ApplicationFilter { include_ended: true, ..Default::default() }).await.unwrap(),
        []
    );
}

#[tokio::test]
async fn a_files_token_reads_that_file_and_does_nothing_else() {
    let cluster = Cluster::with(1, 0, &[]).await;
    let token = cluster.client.upload(upload_of(b"text"), || Ok(Cursor::new(b"text"))).await.unwrap();
    let servers = vec![cluster.dev.site("server-1").unwrap().address];
    let holder = Client::new(Host::system(), &ClientConfig { servers, token: token.parse().unwrap() });
    let refusals = [
        holder.submit(Submission::default()).await.err(),
        holder.nodes().await.err(),
        holder.upload(upload_of(b"more"), || Ok(Cursor::new(b"more"))).await.err(),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Some(Error::Refused { code: Code::PermissionDenied, .. }))));

    let mut stub = hawser_api::pb::uploads_client::UploadsClient::new(
        cluster.client.connection.channel(&cluster.client.connection.servers()[0]),
    );
    assert_eq!(stub.download(hawser_api::pb::DownloadRequest {}).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_server_that_missed_a_file_has_it_before_it_is_left_alone_and_a_submission_of_none_is_refused() {
    let (cluster, bytes) = (Cluster::with(3, 0, &[]).await, content(7, 1000));
    let leader = cluster.leader().await;
    let absent = SERVERS.into_iter().find(|name| *name != leader).unwrap();
    let submission = Submission { uploads: [upload_of(&bytes)].into(), ..Default::default() };
    cluster.kill(absent).await;
    assert!(cluster.client.submit(submission.clone()).await.unwrap_err().to_string().contains("upload it again"));
    cluster.client.upload(upload_of(&bytes), || Ok(Cursor::new(bytes.clone()))).await.unwrap();
    cluster.client.submit(submission).await.unwrap();
    cluster.dev.start(absent).await.unwrap();
    for name in SERVERS.into_iter().filter(|name| *name != absent) {
        until(async || cluster.hawser(&["member", "remove", name]).await.code == Some(0)).await;
    }
    assert_eq!(kept(&cluster, absent).len(), 1);
}
