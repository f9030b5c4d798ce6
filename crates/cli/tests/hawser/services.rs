//! Services, from their files to their processes.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hawser_client::{Client, Code, Error, Host};
use hawser_model::service::*;
use hawser_model::*;

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
/// Notes its start, and runs until it is stopped.
const SLEEPER: &str = r#"command = ["sh", "-c", "echo $HAWSER_INSTANCE $$ $NOTE >> $T/starts; exec sleep 600"]
    ready-after = "50ms"
    backoff = "20ms""#;

impl Cluster {
    pub async fn service(&self, arguments: &str) -> Ran {
        self.hawser(&Vec::from_iter(["service"].into_iter().chain(arguments.split(' ')))).await
    }

    /// Writes the file of a service named `s`, and applies it.
    pub async fn apply(&self, components: &[&str], flags: &str) -> Ran {
        let tables = String::from_iter(components.iter().map(|it| format!("[[component]]\n{it}\n")));
        let text = format!("name = 's'\n{tables}").replace("SLEEPER", SLEEPER);
        std::fs::write(self.path("s.toml"), text.replace("$T", self.folder.path().to_str().unwrap())).unwrap();
        self.service(format!("apply $T/s.toml {flags}").trim()).await
    }

    pub async fn report(&self, name: &str) -> ServiceReport {
        self.client.service(&name.parse().unwrap()).await.unwrap()
    }

    pub async fn until_report(&self, name: &str, holds: impl Fn(&ServiceReport) -> bool) -> ServiceReport {
        patiently(async {
            loop {
                let report = self.report(name).await;
                if holds(&report) {
                    return report;
                }
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        })
        .await
    }

    async fn kill_service_master(&self) {
        let is_master = |pid: &String| {
            std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"service-master\0"))
        };
        let find = || processes_in(self.folder.path()).into_iter().find(is_master);
        until(async || find().is_some()).await;
        signal(&find().unwrap(), hawser_dev::Signal::KILL);
    }

    /// The web example, ready. Gives its addresses.
    async fn start_web(&self) -> Vec<String> {
        let example = Path::new(EXAMPLES).join("web");
        for file in ["service.toml", "index.html"] {
            std::fs::copy(example.join(file), self.path(file)).unwrap();
        }
        let mut rustc = tokio::process::Command::new("rustc");
        rustc.args(["--edition=2024", "-Dwarnings"]).arg(example.join("server.rs")).arg("-o").arg(self.path("server"));
        assert!(rustc.status().await.unwrap().success());
        self.service("apply $T/service.toml --wait").await.ok();
        self.service("lookup web --port http").await.ok().lines().map(str::to_owned).collect()
    }

    fn edit(&self, file: &str, from: &str, to: &str) {
        let text = std::fs::read_to_string(self.path(file)).unwrap();
        assert!(text.contains(from), "{text}");
        std::fs::write(self.path(file), text.replace(from, to)).unwrap();
    }
}

/// The body, if the status is 200.
fn page(address: &str) -> Option<String> {
    let (mut socket, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").and_then(|()| socket.read_to_string(&mut reply)).ok()?;
    reply.starts_with("HTTP/1.1 200").then(|| Some(reply.split_once("\r\n\r\n")?.1.trim().into()))?
}

fn containers(report: &ServiceReport) -> Vec<Option<ContainerId>> {
    report.instances.iter().map(|it| it.container).collect()
}

fn is_ready(report: &ServiceReport) -> bool {
    report.state == ServiceState::Ready
}

#[tokio::test]
async fn a_rolling_update_keeps_enough_ready_while_the_leader_and_the_master_are_killed() {
    let cluster = Cluster::start().await;
    let addresses = cluster.start_web().await;
    assert_eq!(page(&addresses[2]).as_deref(), Some("<p>Hello from web-2.</p>"));
    let is_over = Arc::new(AtomicBool::new(false));
    // It asks the servers themselves. Going against the order of the update, it never counts two gaps as one moment's.
    let fewest = std::thread::spawn({
        let (addresses, is_over) = (addresses.clone(), is_over.clone());
        let serving = move |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            addresses.iter().rev().filter_map(|it| page(it)).count()
        };
        move || (0..6000).take_while(|_| !is_over.load(Ordering::Relaxed)).map(serving).min()
    });

    // The update cannot pass an instance until the test lets it, so the kills fall in its middle.
    let gated = r#"["sh", "-c", "until [ -e $T/may-{{index}} ]; do sleep 0.02; done; exec ./server $0","#;
    cluster.edit("service.toml", r#"["./server","#, &gated.replace("$T", cluster.folder.path().to_str().unwrap()));
    cluster.edit("index.html", "Hello", "Good day");
    cluster.service("apply $T/service.toml").await.ok();
    for index in 0..4 {
        cluster.until_report("web", |it| it.instances[index].starts >= 2).await;
        if index != 1 {
            cluster.fail_over().await;
        }
        std::fs::write(cluster.path(&format!("may-{index}")), "").unwrap();
        if index != 0 {
            let application = cluster.report("web").await.application;
            cluster.kill_service_master().await;
            until(async || cluster.client.report(application).await.unwrap().attempts as usize > index).await;
        }
    }
    let report = cluster.until_report("web", is_ready).await;
    is_over.store(true, Ordering::Relaxed);
    assert_eq!(fewest.join().unwrap(), Some(3));
    for (index, address) in addresses.iter().enumerate() {
        assert_eq!(page(address), Some(format!("<p>Good day from web-{index}.</p>")));
    }
    assert!(report.instances.iter().all(|it| it.failures == 0), "{report:?}");
}

#[tokio::test]
async fn an_update_stops_at_a_failed_check_and_what_it_has_not_reached_restarts_as_it_was() {
    let cluster = Cluster::with(1, 2, &[]).await;
    let addresses = cluster.start_web().await;
    let (before, good) = (cluster.report("web").await, std::fs::read(cluster.path("service.toml")).unwrap());
    cluster.edit("service.toml", "/ready", "/missing");
    cluster.edit("service.toml", "1m", "1500ms");
    let ran = cluster.service("apply $T/service.toml --wait").await;
    assert!(ran.stderr.contains("web is STALLED: web-0 has failed"), "{}", ran.stderr);
    ran.fails(1, "it was not ready within");
    cluster.kill_service_master().await;
    let stalled = cluster.until_report("web", |it| it.instances[0].failures >= 2).await;
    assert_eq!(containers(&stalled)[1..], containers(&before)[1..]);
    assert_eq!(cluster.service("lookup web --port http").await.ok(), addresses[1..].join("\n") + "\n");

    cluster.service("signal web web-3 kill").await.ok();
    let is_back = |it: &ServiceReport| (it.instances[3].starts, it.instances[3].state) == (2, InstanceState::Ready);
    let restarted = cluster.until_report("web", is_back).await;
    assert_eq!(restarted.instances[3].revision, before.instances[3].revision);

    std::fs::write(cluster.path("service.toml"), good).unwrap();
    cluster.service("apply $T/service.toml --wait").await.ok();
    assert_eq!(containers(&cluster.report("web").await)[1..], containers(&restarted)[1..]);
    let replies =
        cluster.hawser(&["service", "message", "web", "web-1", "GET / HTTP/1.1\n", "--port", "http"]).await.ok();
    assert!(replies.starts_with("web-1 HTTP/1.1 200 OK\n") && replies.ends_with("web-1 <p>Hello from web-1.</p>\n"));
}

#[tokio::test]
async fn a_paused_service_holds_nothing_and_keeps_its_definition_and_its_files() {
    let cluster = Cluster::with(3, 1, &["snapshot-after-kb=1"]).await;
    std::fs::write(cluster.path("large"), vec![7; 1 << 20]).unwrap();
    let command = r#"command = ["sh", "-c", "cat large > $T/copy-{{index}} && echo $$ >> $T/pids && exec sleep 600"]"#;
    cluster.apply(&[&format!("name = 'a'\nfiles = 'large'\nready-after = '50ms'\n{command}")], "--wait").await.ok();
    let pid = cluster.until_lines("pids", 1).await.remove(0);
    cluster.service("pause s --wait").await.ok();
    assert!(!is_alive(&pid));
    assert_eq!(cluster.client.nodes().await.unwrap()[0].used, Resources::default());
    std::fs::remove_file(cluster.path("large")).unwrap();

    // A server fetches only what is needed.
    let (leader, mut servers) = (cluster.leader().await, cluster.dev.layout.names(hawser_dev::Kind::Server));
    let files = cluster.dev.layout.data(&servers.find(|it| *it != leader).unwrap()).join("files");
    let kept = || Vec::from_iter(std::fs::read_dir(&files).unwrap().flatten().map(|it| it.path()));
    until(async || kept().iter().any(|it| it.metadata().is_ok_and(|it| it.len() == 1 << 20))).await;
    kept().into_iter().for_each(|it| drop(std::fs::remove_file(it)));
    cluster.restart_all_servers().await;
    until(async || !kept().is_empty()).await;

    cluster.service("scale s 2").await.ok();
    assert_eq!(cluster.service("list --json").await.json()[0]["state"], "PAUSED");
    cluster.service("resume s --wait").await.ok();
    cluster.until_lines("pids", 3).await;
    assert_eq!(std::fs::read(cluster.path("copy-1")).unwrap(), vec![7; 1 << 20]);

    cluster.client.kill(cluster.report("s").await.application).await.unwrap();
    assert_eq!(cluster.report("s").await.state, ServiceState::Stopped);
    cluster.service("resume s --wait").await.ok();
    cluster.service("delete s --wait").await.ok();
    assert!(!lines(cluster.path("pids")).iter().any(|pid| is_alive(pid)));
    cluster.service("status s").await.fails(3, "there is no service s");
}

#[tokio::test]
async fn components_wait_for_each_other_and_restart_when_the_addresses_in_their_settings_change() {
    let cluster = Cluster::with(1, 2, &[]).await;
    let setup = r#"name = 'setup'
        restart = 'on-failure'
        backoff = '20ms'
        command = ["sh", "-c", "echo setup >> $T/starts; [ $(wc -l < $T/starts) = 2 ] && sleep 1.5"]"#;
    let store = "name = 'store'\ncount = 2\nafter = 'setup'\nports = ['data']\nSLEEPER
        env.NOTE = '{{store.addresses.data}}'";
    let user = "name = 'user'\nafter = 'store'\nSLEEPER\nenv.NOTE = '{{store.count}}:$(id){{{{x}}'";
    cluster.apply(&[user, store, setup], "").await.ok();
    let report = cluster.until_report("s", is_ready).await;
    let addresses = cluster.service("lookup s store --port data").await.ok().trim().replace('\n', ",");
    let notes = |lines: Vec<String>| Vec::from_iter(lines.iter().map(|it| it.rsplit(' ').next().unwrap().to_owned()));
    let starts = notes(cluster.until_lines("starts", 5).await);
    assert_eq!(starts[..2], ["setup", "setup"]);
    let expected = BTreeSet::from([&*addresses, "2:$(id){{x}}"]);
    assert_eq!(BTreeSet::from_iter(starts[2..].iter().map(String::as_str)), expected);
    assert_eq!(report.instances[0].state, InstanceState::Done);

    cluster.service("scale s 3").await.fails(2, "name one before the count");
    cluster.service("scale s store 3 --wait").await.ok();
    let more = cluster.service("lookup s store --port data").await.ok().trim().replace('\n', ",");
    assert!(more.starts_with(&addresses), "{more}");
    let starts = Vec::from_iter(cluster.report("s").await.instances.iter().map(|it| it.starts));
    assert_eq!(starts, [2, 2, 2, 1, 2]);
    let starts = notes(cluster.until_lines("starts", 9).await);
    assert_eq!(starts.iter().filter(|it| **it == more).count(), 3);
}

#[tokio::test]
async fn a_new_master_touches_no_instance_and_a_drain_moves_them_one_at_a_time() {
    let cluster = Cluster::with(1, 2, &[]).await;
    cluster.apply(&["name = 'a'\ncount = 4\nSLEEPER"], "--wait").await.ok();
    let before = cluster.report("s").await;
    for attempt in 2..=3 {
        cluster.kill_service_master().await;
        until(async || cluster.client.report(before.application).await.unwrap().attempts == attempt).await;
    }
    cluster.service("scale s 5 --wait").await.ok();
    assert_eq!(containers(&cluster.report("s").await)[..4], containers(&before));
    assert_eq!(cluster.until_lines("starts", 5).await.len(), 5);

    let all = cluster.client.details(before.application).await.unwrap().containers;
    let home = &all.iter().find(|it| it.id.is_master() && it.exit.is_none()).unwrap().node;
    let drain = cluster.spawn(&["node", "drain", home.as_str(), "--deadline", "1h", "--wait"]);
    let has_moved = |report: &ServiceReport| {
        assert!(report.components[0].ready >= 4, "{report:?}");
        is_ready(report) && report.instances.iter().all(|it| it.node.as_ref() != Some(home))
    };
    cluster.until_report("s", has_moved).await;
    finish(drain).await.ok();
    cluster.service("scale s 1 --wait").await.ok();
}

#[tokio::test]
async fn failures_are_restarted_by_policy_and_ever_more_slowly() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let component = |name: &str, more: &str| {
        format!(
            "name = '{name}'\n{more}\nready-after = '1m'\ncommand = ['sh', '-c', 'date +%s%3N >> $T/{name}; echo woe >&2; exit 3']"
        )
    };
    let components = [component("again", "backoff = '100ms'"), component("once", "restart = 'Never'")];
    cluster.apply(&[&components[0], &components[1]], "--wait").await.fails(1, "exit code 3 (stderr ends: woe)");
    let times = Vec::from_iter(cluster.until_lines("again", 5).await.iter().map(|it| it.parse::<u64>().unwrap()));
    assert!((0..4).all(|at| times[at + 1] - times[at] >= 100 << at), "{times:?}");
    cluster.until_report("s", |it| it.instances[1].state == InstanceState::Failed).await;
    assert_eq!(lines(cluster.path("once")).len(), 1);
    assert_eq!(cluster.service("logs s once").await.ok(), "once-0 woe\n");
    cluster.service("lookup s").await.fails(1, "no such instance is ready");
    cluster.service("logs s twice").await.fails(2, "its components are again, once");
}

#[tokio::test]
async fn logs_follow_restarts_and_signals_reach_the_instances_that_are_named() {
    use tokio::io::AsyncBufReadExt;
    let cluster = Cluster::with(1, 2, &[]).await;
    let command = r#"command = ["sh", "-c", "exec 2>&-; trap 'echo bye; exit' TERM HUP; echo up; sleep 600 & wait"]"#;
    cluster.apply(&[&format!("name = 'a'\ncount = 2\nbackoff = '20ms'\n{command}")], "--wait").await.ok();
    let mut follower = cluster.spawn(&["service", "logs", "s", "--follow"]);
    let mut output = tokio::io::BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next_two = async || {
        let mut next = async || patiently(output.next_line()).await.unwrap().unwrap();
        BTreeSet::from([next().await, next().await])
    };
    assert_eq!(next_two().await, ["a-0 up", "a-1 up"].map(String::from).into());
    assert_eq!(cluster.service("signal s a-1 hup").await.ok(), "a-1 was sent SIGHUP\n");
    assert_eq!(next_two().await, ["a-1 bye", "a-1 up"].map(String::from).into());
    cluster.service("pause s").await.ok();
    assert_eq!(next_two().await, ["a-0 bye", "a-1 bye"].map(String::from).into());
    finish(follower).await.ok();
}

#[tokio::test]
async fn a_fixed_port_is_waited_for_and_given_to_one_instance_of_a_host() {
    // Two nodes of one machine share their ports, which only the master can tell.
    for (nodes, cause) in [(1, "port="), (2, "has its port on")] {
        let cluster = Cluster::with(1, nodes, &[]).await;
        let host = cluster.client.nodes().await.unwrap()[0].spec.host_and_port().0.to_owned();
        let listener = TcpListener::bind((host, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        cluster.apply(&[&format!("name = 'a'\ncount = 2\nports = 'own={port}'\nSLEEPER")], "").await.ok();
        cluster.until_report("s", |it| it.remark.contains(&format!("port {port} is in use on node-"))).await;
        drop(listener);
        let report = cluster.until_report("s", |it| it.remark.contains(cause) && it.components[0].ready > 0).await;
        assert_eq!(report.instances.iter().map(|it| it.starts).sum::<u64>(), 1);
    }
}

#[tokio::test]
async fn a_node_gets_no_more_instances_than_the_file_allows() {
    let cluster = Cluster::with(1, 2, &[]).await;
    cluster.apply(&["name = 'a'\ncount = 5\nmax-per-node = 2\nSLEEPER"], "").await.ok();
    let report = cluster.until_report("s", |it| it.components[0].ready >= 4 && it.remark.contains("at most")).await;
    let mut nodes = Vec::from_iter(report.instances.iter().filter_map(|it| Some(it.node.as_ref()?.as_str())));
    nodes.sort();
    assert_eq!(nodes, ["node-1", "node-1", "node-2", "node-2"]);
}

#[tokio::test]
async fn only_its_owner_and_administrators_change_a_service_and_the_latter_are_audited() {
    let (cluster, person) = crate::access::with_people("ops", true).await;
    let [ann, bob] = ["ann", "bob"].map(|user| Client::new(Host::system(), &person(user, false)));
    let (name, mut component) =
        ("s".parse().unwrap(), Component::new("a".parse().unwrap(), shell("echo secret >&2; false")));
    component.restart = Restart::Never;
    let apply = ServiceChange::Apply(ServiceSpec { name, components: vec![component], ..Default::default() }.into());
    let name = &"s".parse().unwrap();
    ann.change_service(name, &apply).await.unwrap();
    let as_ann = async || ann.service(name).await.unwrap();
    until(async || as_ann().await.state == ServiceState::Stalled).await;
    let report = as_ann().await;
    assert!(report.instances[0].last_failure.contains("secret"));
    assert_eq!(bob.service(name).await.unwrap().instances[0].last_failure, "");
    let master = ann.details(report.application).await.unwrap().containers[0].id;
    let mut refusals = vec![bob.signal(master, Signal::Kill).await.err()];
    for change in [&apply, &ServiceChange::Pause, &ServiceChange::Delete] {
        refusals.push(bob.change_service(name, change).await.err());
    }
    assert!(refusals.iter().all(|it| matches!(it, Some(Error::Refused { code: Code::PermissionDenied, .. }))));

    ann.change_service(name, &ServiceChange::Pause).await.unwrap();
    cluster.service("resume s").await.ok();
    let application = ann.report(as_ann().await.application).await.unwrap();
    assert_eq!(application.user.as_str(), "ann");
    let audit = cluster.hawser(&["audit"]).await.ok();
    assert!(audit.contains("resume the service s, of the user ann") && !audit.contains("pause"), "{audit}");
}

#[tokio::test]
async fn a_change_that_comes_twice_or_late_does_nothing() {
    use hawser_api::{Convert, pb};
    let cluster = Cluster::with(1, 0, &[]).await;
    let components = vec![Component::new("a".parse().unwrap(), shell("true"))];
    let create =
        ServiceChange::Apply(ServiceSpec { name: "s".parse().unwrap(), components, ..Default::default() }.into());
    let connection = &cluster.client.connection;
    let is_stale = async |change: &ServiceChange, seen, key| {
        let request = pb::ChangeServiceRequest { name: "s".into(), change: change.to_wire(), seen, key };
        let mut stub = pb::services_client::ServicesClient::new(connection.channel(&connection.servers()[0]));
        stub.change(request).await.unwrap().into_inner().is_stale
    };
    assert!(!is_stale(&create, 0, 1).await && !is_stale(&create, 0, 1).await);
    assert!(is_stale(&ServiceChange::Pause, 0, 2).await);
    assert_eq!((cluster.report("s").await.version, cluster.report("s").await.state), (1, ServiceState::Changing));
    cluster.service("delete s").await.ok();
    assert!(!is_stale(&create, 0, 1).await && is_stale(&create, 1, 3).await);
    assert_eq!(cluster.client.services().await.unwrap(), []);
}

#[tokio::test]
async fn a_file_reads_as_people_save_it_or_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let check = async |text: &str| {
        let file = folder.path().join("s.toml");
        std::fs::write(&file, text).unwrap();
        hawser(["service", "apply", "--dry-run", file.to_str().unwrap()]).await
    };
    let saved = "\u{feff}Name = ' Web '\r\n[[Component]]\r\nname='A'\r\ncommand=['x','{{ A-0.Port.HTTP }}']\r\nPorts='Http = 80'\r\nReady_Port='HTTP'\r\n";
    assert_eq!(check(saved).await.ok(), "web is valid\n");
    let other = "[[component]]\nname = 'b'\ncommand = ['x']";
    for (more, cause) in [
        ("replicas = 3", "component 1: unknown key `replicas`"),
        ("count = 4000000000", "at most 2000 instances"),
        ("count = -1", "`count`"),
        ("ports = ['a=70000']", "not from 1 to 65535"),
        ("ports = ['a', 'A']", "the port a is given twice"),
        ("ready-port = 'http'", "there is no port \"http\""),
        ("ports = 'a'\nready-port = 'a'\nready-path = \"/x\\r\\nHost: y\"", "`ready-path` begins with /"),
        ("env.X = '{{.Name}}'", "in X, {{.Name}} is not a placeholder"),
        ("env.X = '{{a-1.host}}'", "there is no a-1"),
        ("after = 'db'", "there is no component db"),
        ("after = 'a'", "a could never start"),
        (&format!("env.X = '{{{{b.hosts}}}}'\n{other}\nafter = 'a'"), "a, b could never start"),
        (&format!("{other}\n{other}"), "two components are named b"),
        ("max-unavailable = 0", "at least 1"),
        ("backoff = '0s'", "from 10ms to 7 days"),
        ("restart = 'sometimes'", "none of always, on-failure and never"),
        ("files = 'absent'", "absent: No such file"),
        ("templates = '/dev/zero'", "not a file of at most 1 MiB"),
        ("files = 's.toml'\ntemplates = 's.toml'", "two files are named"),
        ("mounts = '/a:/a'", "`mounts` are for an `image`"),
    ] {
        check(&format!("name = 's'\n[[component]]\nname = 'a'\ncommand = ['x']\n{more}")).await.fails(2, cause);
    }
    check("name = '../s'").await.fails(2, "cannot be a service's name");
    check("name = 's'").await.fails(2, "the key `component` is missing");
}

#[tokio::test]
async fn what_no_node_could_hold_is_refused_and_leaves_the_service_as_it_was() {
    let cluster = Cluster::with(1, 1, &[]).await;
    cluster.apply(&["name = 'a'\nSLEEPER"], "--wait").await.ok();
    let before = cluster.report("s").await;
    cluster.apply(&["name = 'a'\nmemory = '9000G'\nSLEEPER"], "").await.fails(3, "no node could ever fit");
    assert_eq!(cluster.report("s").await, before);
    cluster.apply(&["name = 'a'\nSLEEPER"], "--wait").await.ok();
    cluster.service("scale s 20").await.ok();
    let crowded =
        cluster.until_report("s", |it| it.components[0].ready == 7 && it.remark.contains("container: ")).await;
    assert_eq!(containers(&crowded)[0], containers(&before)[0]);
    cluster.service("scale s 1 --wait").await.ok();
    until(async || cluster.client.report(before.application).await.unwrap().pending_containers == 0).await;
}

#[tokio::test]
async fn an_unmanaged_master_holds_room_for_processes_of_its_own_through_a_failover() {
    let cluster = Cluster::with(3, 1, &["launch-expiry=5s"]).await;
    let (id, mut master) = cluster.master().await;
    let granted = grants(&mut master, 2).await;
    patiently(master.launcher().hold(&granted[0])).await.unwrap();
    assert_eq!(completions(&mut master, 1).await[0].id, granted[1].id);
    cluster.fail_over().await;
    assert_eq!(cluster.client.nodes().await.unwrap()[0].used, task_key().shape.size);
    assert_eq!(cluster.client.details(id).await.unwrap().containers[0].state, ContainerState::Running);
    master.release(granted[0].id);
    assert_eq!(completions(&mut master, 1).await[0].id, granted[0].id);
    assert_eq!(cluster.client.nodes().await.unwrap()[0].used, Resources::default());
}
