//! Containers, their files and the shuffle.

use std::path::Path;

use hawser_hadoop_wire::shuffle;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

pub(super) fn file(name: &str, path: &Path, kind: pb::file::Kind) -> pb::launch::NamedFile {
    let modified = path.metadata().unwrap().modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    let file = pb::File {
        url: Some(pb::Url { scheme: Some("file".into()), path: path.to_str().unwrap().into(), ..Default::default() }),
        modified: modified.as_millis() as i64,
        kind: Some(kind.into()),
        visibility: Some(pb::file::Visibility::Private.into()),
        ..Default::default()
    };
    pb::launch::NamedFile { name: name.into(), file }
}

#[tokio::test]
async fn a_value_is_expanded_and_a_name_with_a_dot_fails_only_its_own_container() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    let with = |name: &str, value: &str| pb::Launch {
        environment: vec![pb::launch::Variable { name: name.into(), value: value.into() }],
        ..cluster.hadoop_launch("test $LIB = $LOCAL_DIRS/$CONTAINER_ID/lib")
    };
    let failed = master.run(with("a.b", "1")).await;
    assert!(failed.exit_code == 1 && failed.diagnostics.contains("a.b"), "{failed:?}");
    assert_eq!(master.run(with("LIB", "$PWD/lib")).await.exit_code, 0);
}

#[tokio::test]
async fn files_folders_and_archives_are_linked_from_one_copy() {
    use pb::file::Kind::{Archive, Plain};
    let cluster = Cluster::with(1, 1, &[]).await;
    let make = "mkdir jars && echo a > jars/a.jar && echo 'echo ran' > script && tar czf all.TGZ jars script";
    assert!(
        std::process::Command::new("sh").args(["-c", make]).current_dir(&cluster.folder).status().unwrap().success()
    );
    let files = vec![
        file("./bin/run", &cluster.path("script"), Plain),
        file("libjars/*", &cluster.path("jars"), Plain),
        file("all", &cluster.path("all.TGZ"), Archive),
    ];
    let mut master = cluster.hadoop_master("server-1").await;
    for _ in 0..2 {
        let launch = cluster.hadoop_launch("{ bin/run; cat a.jar all/jars/a.jar; readlink bin/run; } >> $T/out");
        assert_eq!(master.run(pb::Launch { files: files.clone(), ..launch }).await.exit_code, 0);
        drop(std::fs::remove_file(cluster.path("script")));
    }
    let out = lines(cluster.path("out"));
    assert!(out[..3] == ["ran", "a", "a"] && out[..4] == out[4..], "{out:?}");

    let inside = vec![files[2].clone(), file("all/x", &cluster.path("all.TGZ"), Plain)];
    let failed = master.run(pb::Launch { files: inside, ..Default::default() }).await;
    assert!(failed.exit_code == -1000 && failed.diagnostics.contains("inside that of another"), "{failed:?}");
    let outside = pb::Launch { files: vec![file("../x", &cluster.path("jars"), Plain)], ..Default::default() };
    assert!(
        master.grant().await.start(outside).await.unwrap().failures[0]
            .thrown
            .message
            .contains("inside the working folder")
    );
}

#[tokio::test]
async fn a_token_that_is_enlarged_or_another_applications_starts_nothing() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (mut own, other) =
        (cluster.hadoop_master("server-1").await.grant().await, cluster.hadoop_master("server-1").await.grant().await);
    let launch = || cluster.hadoop_launch("echo >> $T/ran");
    let stolen = Granted { container: own.container.clone(), node_token: other.node_token };
    assert!(stolen.start(launch()).await.unwrap().failures[0].thrown.message.contains("is not a container of"));
    let mut identifier = pb::ContainerIdentifier::decode(&own.container.token.identifier[..]).unwrap();
    identifier.size.memory_mb *= 2;
    own.container.token.identifier = identifier.encode_to_vec();
    throws(own.start(launch()).await, Class::InvalidToken, "");
    assert!(!cluster.path("ran").exists());
}

pub(super) const KEY: &[u8] = b"the job's key";

/// The status line, and the body.
pub(super) async fn fetch(address: &str, job: pb::ApplicationId, key: &[u8], query: &str) -> (String, Vec<u8>) {
    let target = format!("/mapOutput?job=job_{}_{:04}&{query}", job.cluster_timestamp, job.number);
    let signature = shuffle::signature(key, &format!("{}{target}", address.rsplit_once(':').unwrap().1));
    let request = format!("GET {target} HTTP/1.1\r\nname: mapreduce\r\nversion: 1.0.0\r\nUrlHash: {signature}\r\n\r\n");
    let (mut socket, mut reply) = (tokio::net::TcpStream::connect(address).await.unwrap(), Vec::new());
    socket.write_all(request.as_bytes()).await.unwrap();
    patiently(socket.read_to_end(&mut reply)).await.unwrap();
    let body = reply.split_off(reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(reply).unwrap();
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
    (head[9..12].into(), body)
}

#[tokio::test]
async fn a_maps_output_is_served_to_its_job_alone_through_a_restart_until_the_job_ends() {
    let cluster = Cluster::with(3, 1, &[]).await;
    // Larger than a socket's buffers.
    let large = Vec::from_iter((0..20 << 20).map(|at: u32| (at % 251) as u8));
    let mut index = [0, 5, 3, 3, 7, large.len() as u64].map(u64::to_be_bytes).concat();
    index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
    std::fs::create_dir_all(cluster.path("output/m_1")).unwrap();
    std::fs::write(cluster.path("output/m_1/file.out"), [b"abc", &large[..]].concat()).unwrap();
    std::fs::write(cluster.path("output/m_1/file.out.index"), index).unwrap();
    let launch = pb::Launch {
        service_data: vec![pb::NamedBytes { name: shuffle::SERVICE.into(), bytes: shuffle::service_data(KEY) }],
        ..cluster.hadoop_launch("cp -r $T/output $LOCAL_DIRS && ln -s $T/output/m_1 $LOCAL_DIRS/output/linked")
    };
    let (mut master, node) = (cluster.hadoop_master("server-1").await, cluster.address("node-1"));
    assert_eq!(master.run(launch).await.exit_code, 0);
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();

    let get = async |key, query| fetch(&node, master.id, key, query).await;
    assert_eq!(get(KEY, "reduce=0&map=m_1,m_1").await, ("200".into(), b"\x03m_1\x03\x05\x00abc".repeat(2)));
    assert!(get(KEY, "reduce=1&map=m_1").await.1.ends_with(&large));
    for (key, query, status) in [
        (&b"another"[..], "reduce=0&map=m_1", "401"),
        (KEY, "reduce=0&map=../m_1", "400"),
        (KEY, "reduce=2&map=m_1", "500"),
        (KEY, "reduce=0&map=m_1,linked", "500"),
    ] {
        assert_eq!(get(key, query).await.0, status, "{query}");
    }

    let served = crate::logs::files_in(cluster.dev.layout.data("node-1"));
    std::fs::write(served.iter().find(|it| it.ends_with("file.out.index")).unwrap(), [0; 32]).unwrap();
    assert!(get(KEY, "reduce=0&map=m_1").await.1.ends_with(b"its index fails its checksum"));

    // The node is away when the job ends, and the leader that knew is gone when it returns.
    cluster.kill("node-1").await;
    cluster.client.kill(master.id.into()).await.unwrap();
    cluster.fail_over().await;
    cluster.dev.up().await.unwrap();
    until(async || get(KEY, "reduce=0&map=m_1").await.0 == "401").await;
    assert_eq!(
        std::fs::read_dir(cluster.dev.layout.data("node-1").join("local/usercache/admin/appcache")).unwrap().count(),
        0
    );
    assert!(cluster.path("output/m_1/file.out").exists());
}

#[tokio::test]
async fn a_container_that_waits_for_its_files_can_be_stopped_and_never_runs() {
    let cluster = Cluster::with(1, 1, &[]).await;
    std::fs::write(cluster.path("slow"), "").unwrap();
    let files = vec![file("slow", &cluster.path("slow"), pb::file::Kind::Plain)];
    let launch = pb::Launch { files, ..cluster.hadoop_launch("echo >> $T/runs") };
    let mut master = cluster.hadoop_master("server-1").await;
    assert_eq!(master.run(launch.clone()).await.exit_code, 0);

    // As if another container were fetching it, for ever.
    let cached = walkdir::WalkDir::new(cluster.dev.layout.data("node-1")).into_iter().flatten();
    let copy = cached.filter(|it| it.file_type().is_file()).find(|it| it.file_name() == "slow").unwrap().into_path();
    let turn = std::fs::File::open(copy.parent().unwrap().with_file_name("lock")).unwrap();
    turn.lock().unwrap();
    std::fs::remove_dir_all(copy.parent().unwrap()).unwrap();
    let granted = master.grant().await;
    granted.start(launch).await.unwrap();
    let release = pb::AllocateRequest { releases: vec![granted.container.id], ..Default::default() };
    assert_eq!(master.until(release, |mut reply| reply.completed.pop()).await.exit_code, -100);
    assert_eq!(lines(cluster.path("runs")).len(), 1);
}

/// Each entry has its name as it is given, which the library's own ways of naming one would refuse.
fn archive(path: &Path, entries: &[(&str, Option<&Path>)]) {
    let mut archive = tar::Builder::new(std::fs::File::create(path).unwrap());
    for (name, link) in entries {
        let (mut header, content) = (tar::Header::new_gnu(), if link.is_some() { "" } else { "content" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        if let Some(link) = link {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(link).unwrap();
        }
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
}

#[tokio::test]
async fn an_archive_cannot_write_outside_its_folder_and_keeps_its_harmless_links() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (mut master, scratch) = (cluster.hadoop_master("server-1").await, cluster.path("scratch"));
    std::fs::create_dir(&scratch).unwrap();
    let mut run = async |name: &str, entries: &[(&str, Option<&Path>)]| {
        archive(&cluster.path(name), entries);
        let launch = cluster.hadoop_launch("{ readlink a/lib.so; cat a/lib.so; } > $T/out");
        let files = vec![file("a", &cluster.path(name), pb::file::Kind::Archive)];
        master.run(pb::Launch { files, ..launch }).await
    };
    // From cluster/node-1/local/usercache/admin/filecache/SLOT/partial/NAME.
    let (climbing, absolute) = (format!("{}scratch/x", "../".repeat(9)), format!("{}/x", scratch.display()));
    for (name, entries) in [
        ("climbing.tar", vec![(&*climbing, None)]),
        ("absolute.tar", vec![(&*absolute, None)]),
        ("linking.tar", vec![("link", Some(&*scratch)), ("link/x", None)]),
    ] {
        let (ended, entry) = (run(name, &entries).await, entries.last().unwrap().0);
        assert!(ended.exit_code == -1000 && ended.diagnostics.contains(&format!("entry {entry:?}")), "{ended:?}");
    }
    assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0);
    assert_eq!(run("good.tar", &[("lib.so", Some("lib.so.1".as_ref())), ("lib.so.1", None)]).await.exit_code, 0);
    assert_eq!(lines(cluster.path("out")), ["lib.so.1", "content"]);
}

#[tokio::test]
async fn a_file_that_has_changed_since_it_was_named_is_refused() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let changed = std::fs::File::create(cluster.path("a")).unwrap();
    let files = vec![file("a", &cluster.path("a"), pb::file::Kind::Plain)];
    changed.set_modified(std::time::UNIX_EPOCH).unwrap();
    let ended = cluster.hadoop_master("server-1").await.run(pb::Launch { files, ..Default::default() }).await;
    assert!(ended.exit_code == -1000 && ended.diagnostics.contains("it has changed"), "{ended:?}");
}

/// As `yarn logs` asks, of the URL that a container's report gives. The status, and the body.
async fn log_page(web_url: &str, container: pb::ContainerId, name: &str) -> (String, String) {
    let (address, prefix) = web_url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let container = hawser_model::ContainerId::from(container);
    let request = format!("GET /{prefix}/ws/v1/node/containers/{container}/logs{name} HTTP/1.0\r\n\r\n");
    let (mut socket, mut reply) = (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(request.as_bytes()).await.unwrap();
    patiently(socket.read_to_string(&mut reply)).await.unwrap();
    (reply[9..12].into(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

impl Cluster {
    /// Runs a command that goes on after `script`. Gives its container, and the URL of its node.
    async fn staying(&self, master: &mut Master, script: &str) -> (pb::ContainerId, String) {
        let (granted, before) = (master.grant().await, lines(self.path("ready")).len());
        granted.start(self.hadoop_launch(&format!("{script}; echo >> $T/ready; sleep 600"))).await.unwrap();
        self.until_lines("ready", before + 1).await;
        let (id, mut client) = (granted.container.id, self.hadoop_client().await);
        let reply = client.call::<pb::Containers>("getContainerReport", &pb::OfContainer { id }).await;
        (id, reply.unwrap().reports.remove(0).web_url)
    }
}

#[tokio::test]
async fn a_log_that_is_swapped_for_a_link_is_neither_served_nor_collected_nor_rotated() {
    let cluster = Cluster::collecting(1, &["log-size=1M"]).await;
    let marker = "marker\n".repeat(500_000);
    std::fs::write(cluster.path("marker"), &marker).unwrap();
    let mut master = cluster.hadoop_master("server-1").await;
    let swap = "cd <LOG_DIR>; ln -sf $T/marker stdout; ln $T/marker hard; mkfifo pipe; seq 1000000 > syslog";
    let (id, url) = cluster.staying(&mut master, swap).await;

    let container = hawser_model::ContainerId::from(id).to_string();
    let ran = cluster.hawser(&["logs", &container]).await;
    assert_eq!(ran.stdout, "");
    ran.fails(4, "the stdout of");
    // From cluster/node-1/logs/APPLICATION/CONTAINER.
    let climbing = ["../", "%2e%2e%2f"].map(|up| format!("/{}marker", up.repeat(5)));
    for name in ["/stdout", "/hard", "/pipe", &climbing[0], &climbing[1]] {
        let (status, body) = log_page(&url, id, name).await;
        assert!(status.starts_with('4') && !body.contains("marker\n"), "{name}: {status}");
    }
    // Its own log is served, and only to the holder of its own application's ticket.
    assert!(log_page(&url, id, "").await.1.contains(r#""fileName":"syslog""#));
    assert!(log_page(&url, id, "/syslog?size=-8").await.1.contains("LogContents:\n1000000\n"));
    let (_, others_url) = cluster.staying(&mut cluster.hadoop_master("server-1").await, "true").await;
    assert_eq!(log_page(&others_url, id, "/syslog").await.0, "403");

    cluster.client.kill(master.id.into()).await.unwrap();
    until(async || cluster.collected().contains("\n1000000\n")).await;
    assert!(!cluster.collected().contains("marker\n") && !cluster.collected().contains("\n1000\n"));
    assert!(std::fs::read_to_string(cluster.path("marker")).unwrap() == marker);
}

#[tokio::test]
async fn a_log_that_a_command_holds_open_is_rotated_while_it_writes() {
    let cluster = Cluster::with(1, 1, &["log-size=1M"]).await;
    let script = "for turn in $(seq 200); do head -c 2M /dev/zero | tr '\\0' a; test $(head -c1 $1 | tr '\\0' b) = b && exit; sleep 0.05; done; exit 1";
    std::fs::write(cluster.path("script"), script).unwrap();
    let launch = cluster.hadoop_launch("sh $T/script <LOG_DIR>/syslog > <LOG_DIR>/syslog");
    assert_eq!(cluster.hadoop_master("server-1").await.run(launch).await.exit_code, 0);
}

#[tokio::test]
async fn a_service_that_the_node_lacks_is_refused_by_name() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let service_data = vec![pb::NamedBytes { name: "spark_shuffle".into(), bytes: Vec::new() }];
    let granted = cluster.hadoop_master("server-1").await.grant().await;
    let reply = granted.start(pb::Launch { service_data, ..Default::default() }).await.unwrap();
    assert!(reply.failures[0].thrown.message.contains("no service \"spark_shuffle\" on this node"));
}
