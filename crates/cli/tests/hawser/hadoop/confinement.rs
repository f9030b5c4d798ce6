//! Hadoop's commands under the node's limits, accounts, disks and images.

use std::fs;

use hawser_hadoop_wire::shuffle;

use super::launching::{KEY, fetch, file};
use super::*;
use crate::images::{cluster_for, make_layout};
use crate::isolation::{hog, set_mode};

#[tokio::test]
async fn a_small_container_may_use_the_gibibyte_that_yarn_would_give_it() {
    for (settings, code) in [(&[][..], 0), (&["hadoop.memory-step=1M"], -104)] {
        let cluster = Cluster::with(1, 1, settings).await;
        let rest = if code == 0 { 3 } else { 300 };
        let launch = cluster.hadoop_launch(&format!("dd if=/dev/zero bs=300M count=1 | (head -c1; sleep {rest})"));
        assert_eq!(cluster.hadoop_master("server-1").await.run(launch).await.exit_code, code);
    }
}

async fn the_memory_limit_follows_a_resize(executor: &str) {
    let cluster = Cluster::with(1, 1, &[executor, "hadoop.memory-step=1M"]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    let granted = master.grant().await;
    let script = "until [ -e $T/grown ]; do sleep 0.1; done; dd if=/dev/zero bs=200M count=1 | (head -c1; sleep 3; echo > $T/held; sleep 300)";
    granted.start(cluster.hadoop_launch(script)).await.unwrap();
    let resize = |version, kind: pb::UpdateKind, memory_mb| pb::AllocateRequest {
        updates: vec![pb::Update {
            version,
            container: granted.container.id,
            kind: kind.into(),
            size: Some(pb::Size { memory_mb, ..small() }),
        }],
        ..Default::default()
    };
    let grown = master.until(resize(0, pb::UpdateKind::Grow, 400), |mut reply| reply.updated.pop()).await;
    let update = pb::Tokens { tokens: vec![grown.container.token] };
    assert_eq!(granted.node().await.call::<pb::Outcomes>("updateContainer", &update).await.unwrap().failures, []);
    fs::write(cluster.path("grown"), "").unwrap();
    cluster.until_lines("held", 1).await;
    let ended = master.until(resize(1, pb::UpdateKind::Shrink, 150), |mut reply| reply.completed.pop()).await;
    assert!(ended.exit_code == -104 && ended.diagnostics.contains("its limit is 150 MiB"), "{ended:?}");
}

#[tokio::test]
async fn a_plain_processes_limit_follows_a_resize() {
    the_memory_limit_follows_a_resize("executor=process").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_cgroups_limit_follows_a_resize() {
    the_memory_limit_follows_a_resize("executor=cgroups").await;
}

#[tokio::test]
async fn a_maps_files_are_served_from_whichever_disks_they_are_on() {
    let disks = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let cluster =
        Cluster::with(1, 1, &[&format!("disks={},{}", disks[0].path().display(), disks[1].path().display())]).await;
    let mut index = [0u64, 3, 3].map(u64::to_be_bytes).concat();
    index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
    fs::write(cluster.path("file.out.index"), index).unwrap();
    let script = "mkdir -p ${LOCAL_DIRS%,*}/output/m ${LOCAL_DIRS#*,}/output/m && cp $T/file.out.index ${LOCAL_DIRS%,*}/output/m \
                  && printf abc > ${LOCAL_DIRS#*,}/output/m/file.out";
    let service_data = vec![pb::NamedBytes { name: shuffle::SERVICE.into(), bytes: shuffle::service_data(KEY) }];
    let mut master = cluster.hadoop_master("server-1").await;
    assert_eq!(master.run(pb::Launch { service_data, ..cluster.hadoop_launch(script) }).await.exit_code, 0);
    assert!(fetch(&cluster.address("node-1"), master.id, KEY, "reduce=0&map=m").await.1.ends_with(b"abc"));

    let outputs =
        || disks.iter().flat_map(walkdir::WalkDir::new).flatten().filter(|it| it.file_name() == "output").count();
    assert_eq!(outputs(), 2);
    cluster.client.kill(master.id.into()).await.unwrap();
    until(async || outputs() == 0).await;
}

#[tokio::test]
#[ignore = "needs root, runc and busybox-static"]
async fn a_command_has_its_files_and_only_its_accounts_rights_in_an_image_and_out_of_one() {
    let layout = tempfile::tempdir().unwrap();
    make_layout(layout.path());
    let cluster = cluster_for(&[&format!("image-sources={}", layout.path().display())]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    fs::write(cluster.path("given"), "content").unwrap();
    set_mode(cluster.path("given"), 0o644);
    let image = hawser_node::image_variables(&format!("oci:{}", layout.path().display()), &[]);
    let image = Vec::from_iter(image.map(|(name, value)| pb::launch::Variable { name, value }));
    for (environment, marker) in [(image, "/kept"), (Vec::new(), "/usr")] {
        let script = format!(
            "ls {marker} && grep content given && id -un | grep nobody && echo > <LOG_DIR>/own && echo > $LOCAL_DIRS/own"
        );
        let files = vec![file("given", &cluster.path("given"), pb::file::Kind::Plain)];
        let launch = pb::Launch { environment, files, ..cluster.hadoop_launch(&script) };
        let ended = master.run(launch.clone()).await;
        assert_eq!(ended.exit_code, 0, "{ended:?}");
        assert_eq!(master.run(pb::Launch { command: vec![hog(1100)], ..launch }).await.exit_code, -104);
    }
    let files = vec![file("token", &cluster.dev.layout.config("node-1"), pb::file::Kind::Plain)];
    let refused = master.run(pb::Launch { files, ..cluster.hadoop_launch("true") }).await;
    assert!(refused.exit_code == -1000 && refused.diagnostics.contains("Permission denied"), "{refused:?}");
}
