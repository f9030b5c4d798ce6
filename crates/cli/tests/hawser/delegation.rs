//! A node under cgroups v2, in a cgroup of its own, as a service manager starts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hawser_model::*;
use tokio::process::{Child, Command};

use crate::isolation::{ended, hog, run, set_mode, small, start};
use crate::support::*;

/// Beneath the test's own cgroup, which must have the three controllers to give.
struct Service(PathBuf);

impl Service {
    fn new() -> Self {
        let own = lines("/proc/self/cgroup").concat();
        let own = own.strip_prefix("0::/").expect("this machine has cgroups v1");
        let folder = Path::new("/sys/fs/cgroup").join(own).join(format!("hawser-test-{}", loopback()));
        fs::create_dir(&folder).map(|()| Self(folder)).unwrap()
    }

    /// Runs `command` as `user`, in `inside` beneath the service's cgroup.
    fn spawn(&self, inside: &str, user: &str, command: &str) -> Child {
        let script = format!(
            "echo 0 > {}/cgroup.procs && exec su -s /bin/sh {user} -c 'exec {command}'",
            self.0.join(inside).display()
        );
        Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    async fn start_node(&self, cluster: &Cluster, inside: &str, user: &str) -> Child {
        let file = cluster.dev.layout.config("node-1");
        let node = self.spawn(inside, user, &format!("{HAWSER} node start --until-stdin-closes {}", file.display()));
        until(async || cluster.dev.pid("node-1").await.unwrap().is_some()).await;
        cluster.dev.up().await.unwrap();
        node
    }

    fn children(&self) -> Vec<String> {
        let all = fs::read_dir(&self.0).unwrap().flatten().filter(|it| it.path().is_dir());
        all.map(|it| it.file_name().into_string().unwrap()).collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(fs::write(self.0.join("cgroup.kill"), "1"));
        while lines(self.0.join("cgroup.events")).contains(&"populated 1".into()) {
            std::thread::yield_now();
        }
        self.children()
            .iter()
            .map(|it| self.0.join(it))
            .chain([self.0.clone()])
            .for_each(|it| drop(fs::remove_dir(it)));
    }
}

#[tokio::test]
#[ignore = "needs root and cgroups v2, as in .ci/cgroups-v2"]
async fn an_ordinary_user_gets_cgroups_where_one_is_delegated_and_keeps_them_through_a_restart() {
    let (service, cluster) = (Service::new(), Cluster::create(1, 1, &[]).await);
    set_mode(&cluster.folder, 0o777);
    let mut chown = Command::new("chown");
    assert!(chown.args(["-R", "nobody"]).args([&service.0, &cluster.dev.layout.0]).status().await.unwrap().success());
    let _first = service.start_node(&cluster, "", "nobody").await;
    assert_eq!(
        (&*cluster.first_node().await.spec.executor, service.children()),
        ("cgroups-v2", vec!["hawser-agent".into()])
    );

    let (_, mut master) = cluster.master().await;
    let late = format!("echo > $T/began; until [ -e $T/go ]; do sleep 0.1; done; {}", hog(200));
    start(&mut master, small(), &cluster.shell(&late)).await;
    cluster.until_lines("began", 1).await;
    cluster.kill("node-1").await;
    let _second = service.start_node(&cluster, "hawser-agent", "nobody").await;
    assert_eq!((&*cluster.first_node().await.spec.executor, service.children().len()), ("cgroups-v2", 2));
    fs::write(cluster.path("go"), "").unwrap();
    ended(&completions(&mut master, 1).await[0].exit, -104, "its limit is 100 MiB, and its peak was 100 MiB");
    ended(
        &run(&mut master, small(), &shell("grep -q \"hawser-test-[0-9.]*/hawser-.*$CONTAINER_ID\" /proc/self/cgroup"))
            .await,
        0,
        "",
    );
    assert_eq!(service.children(), ["hawser-agent"]);
}

#[tokio::test]
#[ignore = "needs root and cgroups v2, as in .ci/cgroups-v2"]
async fn a_node_that_shares_its_cgroup_leaves_it_alone_and_can_be_given_another() {
    let (service, other, cluster) = (Service::new(), Service::new(), Cluster::create(1, 1, &[]).await);
    let _neighbour = service.spawn("", "root", "sleep 300");
    until(async || !lines(service.0.join("cgroup.procs")).is_empty()).await;
    let _first = service.start_node(&cluster, "", "root").await;
    assert_eq!((&*cluster.first_node().await.spec.executor, service.children()), ("process", vec![]));

    let name = other.0.strip_prefix("/sys/fs/cgroup").unwrap().display();
    cluster.dev.layout.apply(&[format!("cgroup=/{name}").parse().unwrap()]).unwrap();
    cluster.kill("node-1").await;
    let _second = service.start_node(&cluster, "", "root").await;
    let exit = run(&mut cluster.master().await.1, small(), &shell(&format!("grep -q {name}/ /proc/self/cgroup"))).await;
    assert_eq!(exit.code, ExitCode::SUCCESS);
}

#[tokio::test]
#[ignore = "needs root and cgroups v2, as in .ci/cgroups-v2"]
async fn a_node_that_is_told_no_size_keeps_within_its_cgroup_through_a_restart() {
    let (service, cluster) = (Service::new(), Cluster::of_unstated_size().await);
    fs::write(service.0.join("memory.max"), "1000M").unwrap();
    fs::write(service.0.join("cpu.max"), "100000 100000").unwrap();
    for inside in ["", "hawser-agent"] {
        let _node = service.start_node(&cluster, inside, "root").await;
        assert_eq!(cluster.first_node().await.spec.capacity, Resources::new(800, 1));
        cluster.kill("node-1").await;
    }
}
