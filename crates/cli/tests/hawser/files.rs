//! Files that nodes fetch by URL. `compat/run` does the like with HDFS and S3.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Barrier;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// Answers `/to/URL` with a redirect, `/both/…` once two have asked, `/never` not at all, and most else with its path.
struct Site {
    url: String,
    /// The first line of each, and whether it has a credential.
    requests: Arc<Mutex<Vec<(String, bool)>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Site {
    async fn start(address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let (heard, both) = (requests.clone(), Arc::new(Barrier::new(2)));
        let serve = async move {
            loop {
                let (mut socket, heard, both) = (listener.accept().await.unwrap().0, heard.clone(), both.clone());
                tokio::spawn(async move {
                    let (mut lines, mut head) = (BufReader::new(&mut socket).lines(), Vec::new());
                    while let Some(line) = lines.next_line().await.unwrap().filter(|it| !it.is_empty()) {
                        head.push(line);
                    }
                    heard.lock().push((head[0].clone(), head.iter().any(|it| it.starts_with("authorization"))));
                    let path = head[0].split(' ').nth(1).unwrap();
                    if path.starts_with("/both/") {
                        both.wait().await;
                    }
                    let (status, body, missing) = match path {
                        "/never" => return drop(lines.next_line().await),
                        "/short" => ("200 OK".into(), "a".into(), 1),
                        "/large" => ("200 OK".into(), "a".repeat(2 << 20), 0),
                        _ if path.starts_with("/absent") => ("404 Not Found".into(), String::new(), 0),
                        _ => match path.strip_prefix("/to/") {
                            Some(url) => (format!("302 Found\r\nLocation: {url}"), String::new(), 0),
                            None => ("200 OK".into(), format!("{path}\n"), 0),
                        },
                    };
                    let length = body.len() + missing;
                    let reply =
                        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
                    drop(socket.write_all(reply.as_bytes()).await);
                });
            }
        };
        Self { url, requests, _serving: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }

    fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}

#[tokio::test]
async fn urls_are_fetched_side_by_side_and_once_for_all_the_tasks_of_an_application() {
    let (cluster, site) = (Cluster::with(1, 1, &[]).await, Site::start("127.0.0.1").await);
    std::fs::create_dir_all(cluster.path("lib/inner")).unwrap();
    std::fs::write(cluster.path("lib/inner/a b"), "local\n").unwrap();
    let (one, two) = (site.at("/both/a%2Fb/one?key=1"), site.at(&format!("/to/{}#in/two", site.at("/both/2"))));
    let run = ["run", "--count=5", "--file", &one, "--file", &two, "--file", "file://$T/lib"];
    for runs in 1..=2 {
        let output = cluster.hawser(&[&run[..], &["sh", "-c", "echo $(cat one in/two lib/*/*)"]].concat()).await.ok();
        assert_eq!(output, "/both/a%2Fb/one?key=1 /both/2 local\n".repeat(5));
        assert_eq!(site.requests.lock().len(), 3 * runs);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_had_fails_its_task_with_the_cause_and_no_secret() {
    let (site, denied) = (Site::start("127.0.0.1").await, Site::start("127.0.0.2").await);
    let cluster = Cluster::with(1, 1, &["denied-networks=127.0.0.2", "hadoop.cache-size=1M"]).await;
    let endpoint = format!("--env=AWS_ENDPOINT_URL={}", denied.url);
    for (url, cause) in [
        (site.at("/absent?secret").replace("//", "//me:secret@"), "the server says 404"),
        (site.at("/short"), "cannot fetch \"short\""),
        (site.at("/large"), "larger than the node's whole cache"),
        (denied.at("/a"), "`denied-networks`"),
        (site.at(&format!("/to/{}", denied.at("/a"))), "`denied-networks`"),
        (denied.at("/a").replace("http", "hdfs"), "`denied-networks`"),
        ("s3a://bucket/a".into(), "`denied-networks`"),
        ("file://$T/absent".into(), "No such file"),
    ] {
        let ran = cluster.hawser(&["run", &endpoint, "--file", &url, "true"]).await;
        assert!(!ran.stderr.contains("secret"), "{}", ran.stderr);
        ran.fails(1, cause);
    }
    assert_eq!(*denied.requests.lock(), []);
    cluster.hawser(&["run", "--file", "ftp://127.0.0.1/a", "true"]).await.fails(2, "ftp: is not supported");
    cluster.hawser(&["run", "--file", &site.url, "true"]).await.fails(2, "give it one after #");
}

#[tokio::test]
async fn s3_is_asked_with_the_tasks_own_key_or_with_none() {
    let site = Site::start("127.0.0.1").await;
    let endpoint = format!("s3-endpoint={}", site.url);
    let cluster = Cluster::create(1, 1, &[&endpoint, "log-store-key-id=node", "log-store-secret=its"]).await;
    cluster.dev.up().await.unwrap();
    for (key, is_signed) in [("--env=A=1", false), ("--env=AWS_ACCESS_KEY_ID=user", true)] {
        let run = ["run", key, "--env=AWS_SECRET_ACCESS_KEY=own", "--file=s3a://absent/a", "true"];
        cluster.hawser(&run).await.fails(1, "cannot fetch \"a\"");
        let requests = std::mem::take(&mut *site.requests.lock());
        assert_eq!(requests[0], ("HEAD /absent/a HTTP/1.1".into(), is_signed));
    }
}

#[tokio::test]
async fn fetching_ends_with_its_container() {
    let (cluster, site) = (Cluster::with(1, 1, &[]).await, Site::start("127.0.0.1").await);
    // The variable marks the process that fetches.
    let run = ["run", "--detach", "--env=AWS_REGION=$T/marked", "--file", &site.at("/never"), "true"];
    let id = cluster.hawser(&run).await.ok();
    until(async || !site.requests.lock().is_empty()).await;
    assert_eq!(processes_in(&cluster.path("marked")).len(), 1);
    cluster.hawser(&["app", "kill", id.trim()]).await.ok();
    until(async || processes_in(&cluster.path("marked")).is_empty()).await;
}
