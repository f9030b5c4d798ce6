//! Containers, their files and the shuffle.

use std::path::Path;

use hawser_hadoop_wire::shuffle;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

fn file(name: &str, path: &Path, kind: pb::file::Kind) -> pb::launch::NamedFile {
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

const KEY: &[u8] = b"the job's key";

/// The status line, and the body.
async fn fetch(address: &str, job: pb::ApplicationId, key: &[u8], query: &str) -> (String, Vec<u8>) {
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
