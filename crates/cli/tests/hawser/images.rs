//! Containers in images, through the real runc and a real registry.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use hawser_model::*;
use serde_json::{Value, json};

use crate::isolation::{TIGHT_LIMITS, bad_neighbours_harm_only_themselves, ended, run, set_mode, small, start};
use crate::support::*;

fn sh(folder: &Path, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(folder).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8(output.stdout).unwrap()
}

/// An image layout with the tag `v1`: BusyBox, and a second layer that removes and replaces some files.
pub fn make_layout(folder: &Path) {
    sh(
        folder,
        "mkdir -p blobs/sha256 1/bin 1/tmp 1/old 2/old; chmod 1777 1/tmp; cp /bin/busybox 1/bin
        for name in $(busybox --list); do [ -e 1/bin/$name ] || ln -s busybox 1/bin/$name; done
        printf '#!/bin/sh\\nexec sh \"$@\"' > 1/bin/bash; chmod +x 1/bin/bash
        echo first | tee 1/kept 1/removed 1/replaced > 1/old/a
        echo second | tee 2/replaced > 2/old/b; touch 2/.wh.removed 2/old/.wh..wh..opq",
    );
    let blob = |kind: &str, content: &str| {
        let hash = sh(folder, &format!("{content} > blob; sha256sum blob"))[..64].to_owned();
        let size = folder.join("blob").metadata().unwrap().len();
        fs::rename(folder.join("blob"), folder.join("blobs/sha256").join(&hash)).unwrap();
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{hash}"), "size": size})
    };
    let document = |kind, content: Value| blob(kind, &format!("printf %s '{content}'"));
    let plain = [1, 2].map(|it| blob("layer.v1.tar", &format!("tar c -C {it} .")));
    let rootfs = json!({"type": "layers", "diff_ids": [plain[0]["digest"], plain[1]["digest"]]});
    let config = json!({"os": "linux", "architecture": "amd64", "rootfs": rootfs, "config": {"Env": ["PATH=/bin", "FROM=image"]}});
    let layers = [blob("layer.v1.tar+gzip", "tar cz -C 1 ."), plain[1].clone()];
    let manifest = json!({"schemaVersion": 2, "config": document("config.v1+json", config), "layers": layers});
    let mut manifest = document("manifest.v1+json", manifest);
    manifest["annotations"] = json!({"org.opencontainers.image.ref.name": "v1"});
    fs::write(folder.join("index.json"), json!({"schemaVersion": 2, "manifests": [manifest]}).to_string()).unwrap();
    fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
}

const LOOK: &str = "cat /kept /replaced /old/*; ls /removed /usr 2>&1 | grep -c 'No such'; echo $FROM $$; id -un";
const SEEN: &str = "first\nsecond\nsecond\n2\nimage 1\nnobody\n";

/// Its containers run as `nobody`, and may mount `$T`.
pub async fn cluster_for(settings: &[&str]) -> Cluster {
    let (cluster, []) = Cluster::of_users(&[&["run-as=nobody"], settings].concat(), []).await;
    cluster
        .dev
        .layout
        .apply(&[format!("image-mounts={}:rw,/etc", cluster.folder.path().display()).parse().unwrap()])
        .unwrap();
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();
    cluster
}

fn in_image(cluster: &Cluster, image: &str, script: &str) -> LaunchSpec {
    let shared = format!("{0}:/shared", cluster.folder.path().display());
    let environment = hawser_node::image_variables(image, &[shared]).collect();
    LaunchSpec { environment, ..shell(&script.replace("$T", "/shared")) }
}

#[tokio::test]
#[ignore = "needs root, runc and busybox-static"]
async fn a_layout_runs_unprivileged_with_only_its_own_files_through_a_restart() {
    let layout = tempfile::tempdir().unwrap();
    make_layout(layout.path());
    let (folder, image) = (layout.path().display(), format!("oci:{}:v1", layout.path().display()));
    let cluster = cluster_for(&[&format!("image-sources={folder}")]).await;
    let (_, mut master) = cluster.master().await;

    sh(layout.path(), "cp -r blobs whole; for blob in $(find blobs -size +100k); do echo >> $blob; done");
    ended(&run(&mut master, small(), &in_image(&cluster, &image, "true")).await, -1000, "is damaged");
    sh(layout.path(), "rm -r blobs; mv whole blobs");
    ended(
        &run(&mut master, small(), &in_image(&cluster, &image.replace(":v1", ":v2"), "true")).await,
        -1000,
        "its tags: [\"v1\"]",
    );
    let missing = LaunchSpec { arguments: vec!["python".into()], ..in_image(&cluster, &image, "") };
    ended(&run(&mut master, small(), &missing).await, -1000, "\"python\": executable file not found");

    fs::write(cluster.path("brought"), "brought\n").unwrap();
    let script = format!(
        "{LOOK}; cat brought; ls /tmp; echo > /tmp/own; echo > file; grep CapBnd /proc/self/status; grep -c ' /host .* ro[, ]' /proc/mounts"
    );
    for _ in 0..2 {
        let arguments =
            ["run", "--image", &image, "--mount", "/etc:/host:ro", "--file", "$T/brought", "sh", "-ec", &script];
        assert_eq!(cluster.hawser(&arguments).await.ok(), format!("{SEEN}brought\nCapBnd:\t0000000000000000\n1\n"));
    }
    cluster
        .hawser(&["run", "--image", &image, "--mount", "/root:/root:ro", "true"])
        .await
        .fails(1, "/root is not among");

    let waiter = in_image(&cluster, &image, "echo > $T/began; until [ -e $T/done ]; do sleep 0.1; done; exit 7");
    start(&mut master, small(), &waiter).await;
    cluster.until_lines("began", 1).await;
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();
    fs::write(cluster.path("done"), "").unwrap();
    ended(&completions(&mut master, 1).await[0].exit, 7, "");
    until(async || cluster.leftovers().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs root, runc and busybox-static"]
async fn a_service_serves_from_an_image() {
    let layout = tempfile::tempdir().unwrap();
    make_layout(layout.path());
    let folder = layout.path().display();
    let cluster = cluster_for(&[&format!("image-sources={folder}")]).await;
    // Only the image has the file that the check asks for.
    let component = format!(
        r#"name = "web"
        count = 2
        image = "oci:{folder}:v1"
        command = ["httpd", "-f", "-h", "/", "-p", "{{{{host}}}}:{{{{port.http}}}}"]
        memory = "64M"
        ports = ["http"]
        ready-port = "http"
        ready-path = "/replaced"
        ready-interval = "50ms""#
    );
    cluster.apply(&[&component], "--wait").await.ok();
    assert_eq!(cluster.service("lookup s --port http").await.ok().lines().count(), 2);
    cluster.service("delete s --wait").await.ok();
    until(async || cluster.leftovers().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs root, runc and busybox-static"]
async fn bad_neighbours_harm_only_themselves_in_images() {
    let layout = tempfile::tempdir().unwrap();
    make_layout(layout.path());
    let folder = layout.path().display();
    let cluster = cluster_for(&[&TIGHT_LIMITS[..], &[&format!("image-sources={folder}")]].concat()).await;
    bad_neighbours_harm_only_themselves(&cluster, |script| in_image(&cluster, &format!("oci:{folder}"), script)).await;
}

#[tokio::test]
#[ignore = "needs root, runc, busybox-static, docker-registry and skopeo"]
async fn a_registry_is_asked_for_each_layer_once_and_with_the_nodes_password() {
    let (folder, address) = (tempfile::tempdir().unwrap(), format!("{}:25000", loopback()));
    let path = |name: &str| folder.path().join(name);
    make_layout(folder.path());
    // The password is "open-sesame".
    fs::write(path("passwords"), "ali:$2b$04$0xXU0.zeyR3/a2vvz1GAruwe2PUioUpPRAL4jxLccmDEqfW3x9NOC").unwrap();
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": path("store")}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": path("passwords")}},
    });
    fs::write(path("registry.yml"), config.to_string()).unwrap();
    let mut registry = tokio::process::Command::new("docker-registry");
    registry
        .arg("serve")
        .arg(path("registry.yml"))
        .stdout(fs::File::create(path("requests")).unwrap())
        .stderr(Stdio::null());
    let _registry = registry.kill_on_drop(true).spawn().unwrap();
    until(async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
    let options = format!("--tls-verify=false --authfile logins.json {address}");
    sh(folder.path(), &format!("skopeo login -u ali -p open-sesame {options}"));
    let push = "skopeo --insecure-policy copy -q --dest-tls-verify=false --authfile logins.json";
    sh(folder.path(), &format!("{push} --format v2s2 oci:.:v1 docker://{address}/team/docker:v1"));
    sh(folder.path(), "skopeo --insecure-policy copy -q --dest-compress-format zstd oci:.:v1 oci:packed:v1");
    sh(folder.path(), &format!("{push} --preserve-digests oci:packed:v1 docker://{address}/team/zstd:v1"));
    set_mode(path("logins.json"), 0o600);

    let settings =
        [format!("image-sources=http://{address}"), format!("image-credentials={}", path("logins.json").display())];
    let cluster = cluster_for(&[&settings[0], &settings[1]]).await;
    let run = async |name: &str| {
        cluster.hawser(&["run", "--count", "4", "--image", &format!("{address}/{name}"), "sh", "-c", LOOK]).await
    };
    for name in ["team/docker:v1", "team/zstd:v1"] {
        assert_eq!(run(name).await.ok().lines().filter(|line| ["second", "image 1"].contains(line)).count(), 4 * 3);
    }
    // The configuration for each of the four containers, and two layers.
    let fetched = lines(path("requests")).into_iter().filter(|it| it.contains("\"GET /v2/team/docker/blobs/"));
    assert_eq!(fetched.count(), 4 + 2);
    run("team/docker:v2").await.fails(1, "cannot fetch the image");
    fs::write(path("logins.json"), r#"{"auths": {}}"#).unwrap();
    run("team/docker:v1").await.fails(1, "Not authorized");
}
