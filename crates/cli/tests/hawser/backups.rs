//! Backups, restores and forced recovery.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hawser_model::*;

use crate::support::*;

fn contents(folder: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let files = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    files.filter_map(|file| Some((file.path().into(), std::fs::read(file.path()).ok()?))).collect()
}

#[tokio::test]
async fn a_survivor_is_recovered_bars_the_others_and_grows_again_with_no_id_used_twice() {
    let cluster = Cluster::with(3, 1, &["snapshot-after-kb=1"]).await;
    let script = "echo $CONTAINER_ID >> $T/ran; until [ -e $T/go ]; do sleep 0.05; done";
    let job = cluster.hawser(&["run", "--detach", "--count", "2", "--", "sh", "-c", script]).await.ok();
    cluster.until_lines("ran", 2).await;
    cluster.submit_many(99).await;
    let (before, survivor) = (cluster.applications().await, cluster.leader().await);
    let learner = cluster.dev.add_server().await.unwrap();
    std::fs::remove_dir(cluster.dev.layout.data(&learner.name).join("drafts")).unwrap();
    let adding = cluster.spawn(&["member", "add", &learner.name, learner.address.as_str()]);
    until(async || cluster.client.status().await.unwrap().servers.len() == 4).await;
    drop(adding);
    let (recover, others) = (["recover", "--server", &cluster.file(&survivor)], ["server-1", "server-2", "server-3"]);
    let others = Vec::from_iter(others.into_iter().filter(|name| *name != survivor));

    cluster.hawser(&recover).await.fails(3, "in use");
    cluster.stop(others[0]).await;
    cluster.hawser(&["recover", "--server", &cluster.file(others[0])]).await.fails(3, "nothing to recover");
    cluster.stop(others[1]).await;
    cluster.hawser(&["status"]).await.fails(4, "no quorum");
    cluster.stop(&survivor).await;
    let plan = cluster.hawser(&[&recover[..], &["--dry-run", "--json"]].concat()).await.json();
    assert_eq!((plan["live_applications"].as_u64(), plan["barred"].as_array().unwrap().len()), (Some(100), 3));
    cluster.hawser(&recover).await.ok();
    cluster.dev.start(&survivor).await.unwrap();
    assert_eq!((cluster.applications().await, cluster.voters().await), (before.clone(), vec![survivor]));

    for name in others {
        cluster.hawser(&["server", "start", &cluster.file(name)]).await.fails(3, "restored or recovered without it");
        cluster.wipe(name).await;
        cluster.dev.start(name).await.unwrap();
        cluster.hawser(&["member", "add", name, &cluster.at(name)]).await.ok();
    }
    let id = job.trim().parse().unwrap();
    until(async || {
        cluster.client.report(id).await.is_ok_and(|it| it.attempts == 2 && it.state == ApplicationState::Running)
    })
    .await;
    std::fs::write(cluster.path("go"), "").unwrap();
    cluster.hawser(&["app", "wait", job.trim()]).await.ok();
    assert_eq!(lines(cluster.path("ran")).len(), 2);
    cluster.hawser(&["run", "--", "sh", "-c", script]).await.ok();
    let ids = BTreeSet::from_iter(lines(cluster.path("ran")).iter().map(|it| it.parse::<ContainerId>().unwrap()));
    assert!(ids.len() == 3 && ids.last().unwrap().application().cluster_timestamp > before[0].cluster_timestamp);
    cluster.hawser(&["doctor"]).await.ok();
}

#[tokio::test]
async fn a_restore_stops_what_came_later_and_runs_nothing_twice() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let run = async |name: &str| {
        let script = format!("echo $$ >> $T/{name}; until [ -e $T/{name}.go ]; do sleep 0.05; done");
        let id = cluster.hawser(&["run", "--detach", "--", "sh", "-c", &script]).await.ok();
        (id.trim().parse::<ApplicationId>().unwrap(), cluster.until_lines(name, 1).await.remove(0))
    };
    let end = async |name: &str, id: ApplicationId| {
        std::fs::write(cluster.path(&format!("{name}.go")), "").unwrap();
        cluster.hawser(&["app", "wait", &id.to_string()]).await.ok();
    };
    let [(old, _), (finishes, _), (stays, _)] = [run("old").await, run("finishes").await, run("stays").await];
    end("old", old).await;
    cluster.hawser(&["backup", "save", "$T/saved"]).await.ok();
    assert_eq!(std::fs::metadata(cluster.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    end("finishes", finishes).await;
    let (later, later_pid) = run("later").await;
    until(async || cluster.client.nodes().await.unwrap()[0].containers == 4).await;

    let mut issued = BTreeSet::from([old, finishes, stays, later]);
    for is_first in [true, false] {
        cluster.wipe("server-1").await;
        cluster.hawser(&["backup", "restore", "$T/saved", "--server", &cluster.file("server-1")]).await.ok();
        cluster.dev.start("server-1").await.unwrap();
        until(async || cluster.client.nodes().await.unwrap()[0].state == NodeState::Running).await;
        assert!(!is_alive(&later_pid));
        assert!(cluster.client.report(old).await.unwrap().succeeded());
        let doubtful = cluster.client.report(finishes).await.unwrap();
        assert!(
            doubtful.state == ApplicationState::Failed && doubtful.diagnostics.contains("restored"),
            "{doubtful:?}"
        );
        if is_first {
            end("stays", stays).await;
        }
        let id = cluster.hawser(&["run", "--detach", "true"]).await.ok();
        cluster.hawser(&["app", "wait", id.trim()]).await.ok();
        assert!(issued.insert(id.trim().parse().unwrap()));
    }
    assert_eq!(["old", "finishes", "stays", "later"].map(|name| lines(cluster.path(name)).len()), [1; 4]);
    cluster.hawser(&["doctor"]).await.ok();
}

#[tokio::test]
async fn a_bad_backup_live_data_and_a_later_format_are_refused_untouched() {
    let cluster = Cluster::with(1, 0, &["backup.folder=../scheduled", "backup.interval=1s", "backup.keep=2"]).await;
    cluster.submit_many(3).await;
    cluster.hawser(&["backup", "save", "$T/saved"]).await.ok();
    cluster.hawser(&["backup", "save", &cluster.file("server-1")]).await.fails(3, "is not a backup");
    let scheduled = || BTreeSet::from_iter(contents(&cluster.path("scheduled")).into_iter().map(|(path, _)| path));
    until(async || scheduled().len() == 2).await;
    let first = scheduled().pop_first().unwrap();
    until(async || !first.exists() && scheduled().len() == 2).await;
    let restore =
        async |file: &str| cluster.hawser(&["backup", "restore", file, "--server", &cluster.file("server-1")]).await;
    restore("$T/saved").await.fails(3, "in use");
    cluster.stop("server-1").await;
    let latest = scheduled().into_iter().rfind(|path| path.extension().is_some_and(|it| it == "backup")).unwrap();
    assert_eq!(
        cluster.hawser(&["backup", "verify", latest.to_str().unwrap(), "--json"]).await.json()["live_applications"],
        3
    );
    restore("$T/saved").await.fails(3, "never overwrites");
    cluster.dev.start("server-1").await.unwrap();
    assert_eq!(cluster.applications().await.len(), 3);

    cluster.stop("server-1").await;
    let (data, stamp) = (cluster.dev.layout.data("server-1"), cluster.dev.layout.data("server-1").join("identity"));
    // The format is the first field, and the last of a repeated field counts.
    std::fs::write(&stamp, [std::fs::read(&stamp).unwrap(), vec![8, 99]].concat()).unwrap();
    let before = contents(&data);
    cluster.hawser(&["server", "start", &cluster.file("server-1")]).await.fails(2, "format 99");
    assert!(before == contents(&data));

    cluster.wipe("server-1").await;
    let whole = std::fs::read(cluster.path("saved")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for (bytes, cause) in [
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..16].to_vec(), "cut short"),
        (Vec::new(), "not a backup"),
        (flipped(whole.len() / 2), "checksum"),
        (flipped(12), "format 254"),
    ] {
        std::fs::write(cluster.path("bad"), bytes).unwrap();
        restore("$T/bad").await.fails(2, cause);
        assert!(!data.exists());
    }
}

#[tokio::test]
async fn nodes_follow_each_of_two_restores_in_quick_succession() {
    let cluster = Cluster::with(1, 1, &[]).await;
    cluster.hawser(&["backup", "save", "$T/saved"]).await.ok();
    for terms in [3, 1] {
        cluster.wipe("server-1").await;
        cluster.hawser(&["backup", "restore", "$T/saved", "--server", &cluster.file("server-1")]).await.ok();
        for _ in 0..terms {
            cluster.stop("server-1").await;
            cluster.dev.start("server-1").await.unwrap();
            cluster.hawser(&["run", "true"]).await.ok();
        }
    }
}

/// `tests/fixtures/make-format` made them. Each format that is released keeps its own, for ever.
#[tokio::test]
async fn the_folder_and_the_backup_of_every_format_open_whole() {
    let formats = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats")).unwrap();
    let formats = Vec::from_iter(formats.map(|entry| entry.unwrap().path()));
    assert!(!formats.is_empty());
    for (fixture, is_restored) in formats.iter().flat_map(|it| [(it, false), (it, true)]) {
        let cluster = Cluster::create(1, 1, &[]).await;
        let (root, address, file) = (&cluster.dev.layout.0, cluster.at("server-1"), cluster.file("server-1"));
        cluster.wipe("server-1").await;
        let archive = flate2::read::GzDecoder::new(std::fs::File::open(fixture).unwrap());
        tar::Archive::new(archive).unpack(root).unwrap();
        if is_restored {
            cluster.wipe("server-1").await;
        }
        for (name, key, token) in [
            ("server-1", "join-key", None),
            ("client", "token", Some("person-token")),
            ("node-1", "token", Some("node-token")),
        ] {
            let others = lines(cluster.file(name)).into_iter().filter(|line| !line.starts_with(key));
            let kept = token.into_iter().flat_map(|it| lines(root.join(it)));
            std::fs::write(cluster.file(name), Vec::from_iter(kept.chain(others)).join("\n")).unwrap();
        }
        match is_restored {
            true => cluster.hawser(&["backup", "restore", "$T/cluster/backup", "--server", &file]).await,
            false => cluster.hawser(&["member", "readdress", "--server", &file, &format!("server-1={address}")]).await,
        }
        .ok();
        cluster.dev.up().await.unwrap();
        let all = cluster.hawser(&["app", "list", "--all", "--json"]).await.json();
        let states = Vec::from_iter(
            all.as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["state"]).replace('"', "")),
        );
        let waiting = if is_restored { "waits FAILED" } else { "waits ACCEPTED" };
        assert_eq!(states, ["succeeds FINISHED", "fails FINISHED", waiting, "serves KILLED"]);
        assert!(cluster.service("status serves").await.ok().contains("PAUSED"));
        let failed = cluster.hawser(&["app", "status", all[1]["id"].as_str().unwrap(), "--json"]).await.json();
        assert_eq!(failed["containers"][1]["exit_code"], 7);
        assert!(cluster.hawser(&["queue", "list"]).await.ok().contains("root.kept"));
        assert!(cluster.hawser(&["audit"]).await.ok().contains("(for the fixture)"));
        let node = cluster.hawser(&["node", "list", "--json"]).await.json()[0].take();
        assert_eq!((&node["state"], &node["memory_mb"]), (&"DECOMMISSIONED".into(), &4096.into()));
        assert!(lines(cluster.dev.layout.log("node-1")).iter().any(|line| line.contains("incarnation=1")));
        cluster.hawser(&["doctor"]).await.ok();
        if !is_restored {
            // A gang, whose tasks need an upload.
            cluster.hawser(&["node", "resume", "node-1"]).await.ok();
            cluster.hawser(&["app", "wait", all[2]["id"].as_str().unwrap()]).await.ok();
        }
    }
}

#[tokio::test]
async fn the_runbook_can_be_followed() {
    let folder = tempfile::tempdir().unwrap();
    let runbook = include_str!("../../../../docs/runbook.md").replace("127.0.0.1", &loopback().to_string());
    let blocks = runbook.replace("127.0.0.2", &loopback().to_string());
    let blocks = Vec::from_iter(blocks.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()));
    assert!(blocks.len() > 10);
    let path = format!("{}:{}", Path::new(HAWSER).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-exc", &format!("trap 'hawser dev down' EXIT\n{}", blocks.concat())]).current_dir(folder.path());
    shell.env("PATH", path).env("HOME", folder.path());
    for variable in ["XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "HAWSER_CONFIG"] {
        shell.env_remove(variable);
    }
    let ran = tokio::time::timeout(std::time::Duration::from_secs(300), shell.output()).await.unwrap().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[tokio::test]
async fn a_restore_beside_the_running_cluster_and_a_recovery_at_a_doubtful_address_are_refused() {
    let cluster = Cluster::with(3, 0, &[]).await;
    cluster.hawser(&["backup", "save", "$T/saved"]).await.ok();
    cluster.wipe("server-3").await;
    let restore = ["backup", "restore", "$T/saved", "--server", &cluster.file("server-3"), "--dry-run"];
    for arguments in [&restore[..], &restore[..5]] {
        cluster.hawser(arguments).await.fails(3, "hawser member replace");
    }
    assert!(!cluster.dev.layout.data("server-3").exists());

    cluster.stop("server-1").await;
    cluster.stop("server-2").await;
    cluster.move_to("server-1", loopback());
    cluster.hawser(&["recover", "--server", &cluster.file("server-1")]).await.fails(2, "--address");
}
