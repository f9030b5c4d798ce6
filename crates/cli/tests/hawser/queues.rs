//! Queue files, the commands for them, and the textbook cases on a live cluster.

use std::time::Duration;

use hawser_client::Master;
use hawser_config::{QueueFile, YarnScheduler};
use hawser_model::*;
use serde_json::{Value, json};

use crate::support::*;

fn capacity(settings: &[(&str, &str)]) -> String {
    let property = |(key, value): &(&str, &str)| {
        format!("<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>\n")
    };
    format!("<configuration>\n{}</configuration>\n", String::from_iter(settings.iter().map(property)))
}

fn split(a: &str, b: &str) -> String {
    capacity(&[("root.queues", "a,b"), ("root.a.capacity", a), ("root.b.capacity", b)])
}

async fn check(name: &str, content: impl AsRef<[u8]>) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    std::fs::write(folder.path().join("part.xml"), capacity(&[("root.b.capacity", "${rest}")])).unwrap();
    hawser(["queue", "check", "--json", "--memory", "100G", "--vcores", "100", path.to_str().unwrap()]).await
}

fn guarantees(ran: &Ran) -> Vec<u64> {
    ran.json()["queues"]
        .as_array()
        .expect(&ran.stderr)
        .iter()
        .map(|it| it["guaranteed_mb"].as_u64().unwrap() / 1024)
        .collect()
}

/// Their expectations were recorded from the schedulers of Apache Hadoop 3.5.0.
#[tokio::test]
async fn scenarios_settle_as_they_do_on_hadoop() {
    let files = Vec::from_iter(std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/schedules")).unwrap());
    assert!(files.len() > 10);
    for path in files.into_iter().map(|it| it.unwrap().path()) {
        let scenario: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let expected = scenario["steps"].as_array().unwrap().iter().filter_map(|step| step.get("expect").cloned());
        let played = hawser(["simulate", "--json", path.to_str().unwrap()]).await.json();
        assert_eq!(played, expected.collect::<Value>(), "{}", path.display());
    }
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let clean = split("70", "30");
    let untidy = clean.replace("<name>", "<!-- é --><name>\n ").replace("</value>", " </value>").replace('\n', "\r\n");
    let utf16 = Vec::from_iter(
        "\u{feff}<?xml version='1.0' encoding='UTF-16'?>"
            .encode_utf16()
            .chain(clean.encode_utf16())
            .flat_map(u16::to_le_bytes),
    );
    let included = split("70", "1").replace(
        "</configuration>",
        "<property name='rest' value='30' final='true'/><property name='rest' value='2'/>\
         <xi:include xmlns:xi='http://www.w3.org/2001/XInclude' href='part.xml'/></configuration>",
    );
    for content in [format!("\u{feff}\n<?xml version='1.0'?>{untidy}").into_bytes(), utf16, included.into_bytes()] {
        assert_eq!(guarantees(&check("c.xml", content).await), [100, 70, 30]);
    }
    let toml = "\u{feff}[[Queue]]\r\nName = ' a '\r\nWeight = 70\r\n[[queue]]\r\nname = 'b'\r\nweight = 30.0\r\n";
    assert_eq!(guarantees(&check("q.toml", toml).await), [100, 70, 30]);
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_line_and_the_cause() {
    let thirds = |a, b, c| {
        capacity(&[("root.queues", "a,b,c"), ("root.a.capacity", a), ("root.b.capacity", b), ("root.c.capacity", c)])
    };
    // S17
    for (a, b, c) in
        [("33.3", "33.3", "33.4"), ("33.4", "33.3", "33.3"), ("0.1", "0.2", "99.7"), ("99.7", "0.1", "0.2")]
    {
        check("c.xml", thirds(a, b, c)).await.ok();
    }
    let class = "<configuration><property><name>yarn.resourcemanager.scheduler.class</name><value>my.Own</value></property></configuration>";
    for (name, content, cause) in [
        ("c.xml", thirds("33", "33", "33"), "c.xml:2: the queues of root have capacities that add up to 99, not 100"),
        ("c.xml", split("half", "50"), "c.xml:3: yarn.scheduler.capacity.root.a.capacity: \"half\" is not a number"),
        ("c.xml", split("${yarn.scheduler.capacity.root.a.capacity}", "50"), "round in a circle"),
        ("c.xml", "<!DOCTYPE c [<!ENTITY x SYSTEM 'part.xml'>]><configuration>&x;</configuration>".into(), "external"),
        (
            "c.xml",
            "<configuration><include xmlns='http://www.w3.org/2001/XInclude' href='c.xml'/></configuration>".into(),
            "include itself",
        ),
        ("f.xml", "<allocations>".to_owned() + &"<queue name='a'>".repeat(100_000), "over 100 deep"),
        (
            "f.xml",
            "<allocations>\n<queue name='a'>\n<weight>x</weight></queue></allocations>".into(),
            "f.xml:3: <weight>: \"x\" is not",
        ),
        ("site.xml", class.into(), "my.Own is not Hadoop's Capacity, Fair or FIFO scheduler"),
        ("q.toml", String::new(), "q.toml: it sets nothing"),
        ("q.toml", "\u{feff} \r\n# Our queues\r\n".into(), "q.toml: it sets nothing"),
        (
            "q.toml",
            "queue = [{name='a', minimum='60%', maximum='vcores=20%'}]".into(),
            "q.toml:1: the minimum of root.a is over",
        ),
        ("q.toml", "[[queue]]\nname = 'a'\nwieght = 2".into(), "q.toml:3: unknown key `wieght`"),
        ("q.toml", "\n[[queue]]\nname = 'a'\norder = 'priority'".into(), "q.toml:2: root.a holds applications"),
    ] {
        let ran = check(name, content).await;
        assert!(ran.json()["refused"].is_string());
        ran.fails(2, cause);
    }
}

#[tokio::test]
async fn a_key_that_is_not_acted_on_is_listed() {
    let ran =
        check("c.xml", capacity(&[("root.queues", "a"), ("root.a.capacity", "100"), ("root.a.capacty", "5")])).await;
    let ignored = ran.json()["ignored"].clone();
    assert!(
        ignored[0].as_str().unwrap().ends_with("c.xml:4: yarn.scheduler.capacity.root.a.capacty")
            && ignored.get(1).is_none()
    );
}

/// One of YARN's files, and the keys of it that are not acted on.
fn read(scheduler: YarnScheduler, text: &str) -> (QueueTree, Vec<String>) {
    let site = [("yarn.acl.enable".into(), "true".into())];
    let file = QueueFile::parse(scheduler, text, &site, "f.xml".as_ref()).unwrap();
    (file.queues, file.ignored.iter().map(|it| it.rsplit('.').next().unwrap().to_owned()).collect())
}

/// With these keys after those of one leaf, `root.a`.
fn read_capacity(settings: &[(&str, &str)]) -> (QueueTree, Vec<String>) {
    read(YarnScheduler::Capacity, &capacity(&[&[("root.queues", "a"), ("root.a.capacity", "100")], settings].concat()))
}

const LEAF: QueueId = QueueId(1);

#[test]
fn a_lifetime_of_0_is_none_and_a_negative_one_is_the_parents() {
    for kind in ["maximum", "default"] {
        let [of_root, of_leaf] = ["root", "root.a"].map(|it| format!("{it}.{kind}-application-lifetime"));
        for (own, seconds) in [("0", None), ("-1", Some(3600)), ("60", Some(60))] {
            let creates = ("root.auto-queue-creation-v2.enabled", "true");
            let (tree, _) = read_capacity(&[(&of_root, "3600"), (&of_leaf, own), creates]);
            let lifetime = |it: &QueueSpec| it.max_lifetime.or(it.default_lifetime).map(|it| it.as_secs());
            assert_eq!(tree.inherited(LEAF, lifetime), seconds, "{kind} {own}");
            let created = tree.to_create(&"root.new".parse().unwrap()).unwrap();
            assert_eq!(lifetime(&created[0]).or(lifetime(tree.spec(QueueId::ROOT))), Some(3600));
        }
    }
}

#[test]
fn odd_values_of_the_capacity_scheduler_mean_what_they_do_to_hadoop() {
    let (tree, ignored) = read_capacity(&[
        ("root.a.maximum-allocation", "memory-mb=4096,vcores=2"),
        ("root.a.maximum-allocation-mb", "8192"),
        ("root.a.disable_preemption", "yes"),
    ]);
    assert_eq!((tree.spec(LEAF).max_container.fixed("memory"), tree.spec(LEAF).is_preemptable), (Some(4096), None));
    assert_eq!(ignored, ["disable_preemption", "maximum-allocation-mb"]);
    for (written, read) in [(" ops\n", "@ops"), ("ann ops\r\n  ", "ann, @ops"), (" \n  ann ops\n", "ann, @ops")] {
        let (tree, _) = read_capacity(&[("root.a.acl_administer_queue", written)]);
        assert_eq!(tree.spec(LEAF).administrators.as_ref().unwrap().to_string(), read);
    }
}

#[test]
fn odd_values_of_the_fair_scheduler_mean_what_they_do_to_hadoop() {
    let leaf = |inside: &str| {
        let (tree, _) =
            read(YarnScheduler::Fair, &format!("<allocations><queue name='a'>{inside}</queue></allocations>"));
        tree.spec(LEAF).clone()
    };
    assert_eq!(leaf("<maxResources>150%</maxResources>").maximum.to_string(), "100% of all");
    assert_eq!(leaf("<allowPreemptionFrom>no</allowPreemptionFrom>").is_preemptable, Some(false));
    let crossed = leaf("<minResources>4096 mb, 1 vcores</minResources><maxResources>1024 mb, 2 vcores</maxResources>");
    assert_eq!(crossed.maximum.to_string(), "memory=4GiB, vcores=2");
}

impl Cluster {
    async fn apply_queues(&self, name: &str, content: &str, more: &[&str]) -> Ran {
        std::fs::write(self.path(name), content).unwrap();
        self.hawser(&[&["queue", "apply", "--json", &format!("$T/{name}")], more].concat()).await
    }

    /// A master that holds what it gets, and asks again for what it loses.
    async fn holder(&self, queue: &str, size: Resources, count: u32) -> (ApplicationId, hawser_host::Task) {
        let submitted =
            self.client.submit(Submission { queue: queue.parse().unwrap(), ..Default::default() }).await.unwrap();
        let connection = self.client.connection.with_token(&submitted.master_token.unwrap());
        let (mut master, key) =
            (Master::register(&connection, Default::default()).await.unwrap().0, AskKey::new(0, size));
        master.ask(key.clone(), count);
        let mut events = master.exchange(Duration::ZERO).await.unwrap().events;
        let hold = async move {
            let mut wanted = count;
            loop {
                for event in events {
                    match event {
                        Event::Granted(_) => wanted -= 1,
                        Event::Completed(_) => wanted += 1,
                        Event::Warned(_) | Event::NodeChanged(_) => {}
                    }
                    master.ask(key.clone(), wanted);
                }
                events = master.exchange(Duration::from_secs(1)).await.unwrap().events;
            }
        };
        (submitted.id, self.client.connection.host().spawn(hold))
    }

    async fn until_held(&self, expected: &[(ApplicationId, u64)]) {
        until(async || {
            let all = self.client.list(&Default::default()).await.unwrap();
            Vec::from_iter(all.iter().map(|it| (it.id, it.live_containers))) == expected
        })
        .await;
    }
}

#[tokio::test]
async fn two_users_get_half_each_and_ones_two_jobs_a_quarter_each_through_failovers() {
    let cluster = Cluster::start().await;
    let fair = "<allocations><defaultFairSharePreemptionTimeout>0</defaultFairSharePreemptionTimeout>\
                <defaultFairSharePreemptionThreshold>1</defaultFairSharePreemptionThreshold></allocations>";
    let on = ["--set", "yarn.scheduler.fair.preemption=true", "--set", "yarn.scheduler.fair.waitTimeBeforeKill=200"];
    cluster.apply_queues("fair.xml", fair, &on).await.ok();
    let (a, _a) = cluster.holder("default", task_key().shape.size, 100).await;
    cluster.until_held(&[(a, 16)]).await;
    assert_eq!(cluster.client.report(a).await.unwrap().queue.as_str(), "root.admin");
    let (b, _b) = cluster.holder("bob", task_key().shape.size, 100).await;
    cluster.fail_over().await;
    cluster.until_held(&[(a, 8), (b, 8)]).await;
    let (c, _c) = cluster.holder("bob", task_key().shape.size, 100).await;
    cluster.fail_over().await;
    cluster.until_held(&[(a, 8), (b, 4), (c, 4)]).await;
}

#[tokio::test]
async fn weights_and_dominant_shares_hold_through_a_failover() {
    let weighted = "queue = [{name='a', weight=40}, {name='b', weight=60}]";
    let dominant = "queue = [{name='root', order='drf'}, {name='a'}, {name='b'}]";
    for (queues, sizes, counts) in
        [(weighted, [(1024, 1), (1024, 1)], [40, 60]), (dominant, [(1024, 6), (3072, 2)], [10, 20])]
    {
        let cluster = Cluster::with(3, 0, &["memory=100G", "vcores=100"]).await;
        cluster.apply_queues("q.toml", queues, &[]).await.ok();
        let [a, b] = sizes.map(|(memory, vcores)| Resources::new(memory, vcores));
        let (a, b) = (cluster.holder("a", a, 200).await, cluster.holder("b", b, 200).await);
        cluster.fail_over().await;
        cluster.dev.add_node().await.unwrap();
        cluster.until_held(&[(a.0, counts[0]), (b.0, counts[1])]).await;
        let why = cluster.hawser(&["app", "why", "--json", &a.0.to_string()]).await.json();
        assert_eq!(
            (&why["reason"], &why["nearest"]["node"], &why["pending"]),
            (&json!("no_node_fits"), &json!("node-1"), &json!(200 - counts[0]))
        );
        assert!(cluster.client.report(a.0).await.unwrap().diagnostics.ends_with(why["waiting_on"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn a_bad_change_changes_nothing_and_a_good_one_outlasts_every_server() {
    // S5 and S18
    let cluster = Cluster::start().await;
    let shares = async || {
        let all = cluster.hawser(&["queue", "list", "--json"]).await.json();
        Vec::from_iter(
            all.as_array().unwrap()[1..].iter().map(|it| it["settings"]["guarantee"].as_str().unwrap().to_owned()),
        )
    };
    cluster.apply_queues("c.xml", &split("50", "50"), &[]).await.ok();
    let (app, _master) = cluster.holder("b", task_key().shape.size, 2).await;
    cluster.until_held(&[(app, 2)]).await;
    cluster
        .apply_queues("c.xml", &split("70", "50"), &[])
        .await
        .fails(2, "the queues of root have capacities that add up to 120");
    let without_b = capacity(&[("root.queues", "a"), ("root.a.capacity", "100")]);
    cluster
        .apply_queues("c.xml", &without_b, &[])
        .await
        .fails(3, &format!("root.b must stay a leaf queue while {app} is in it"));
    assert_eq!(shares().await, ["50%", "50%"]);

    cluster.apply_queues("c.xml", &split("70", "30"), &[]).await.ok();
    std::fs::remove_file(cluster.path("c.xml")).unwrap();
    cluster.restart_all_servers().await;
    assert_eq!(shares().await, ["70%", "30%"]);
    let report = cluster.client.report(app).await.unwrap();
    assert_eq!((report.queue.as_str(), report.live_containers, report.ended_containers), ("root.b", 2, 0));

    let exported = cluster.hawser(&["queue", "export"]).await.ok();
    assert_eq!(cluster.apply_queues("q.toml", &exported, &[]).await.json()["changes"], json!([]));
    cluster.hawser(&["queue", "rollback"]).await.ok();
    assert_eq!(shares().await, ["50%", "50%"]);
    assert_eq!(cluster.hawser(&["app", "move", "--json", &app.to_string(), "a"]).await.json()["queue"], "root.a");
    cluster.apply_queues("c.xml", &without_b, &[]).await.ok();
}

#[tokio::test]
async fn a_move_creates_no_queue_that_the_rules_would_not() {
    let cluster = Cluster::with(1, 0, &[]).await;
    let fair = "<allocations><queue name='a'/><queuePlacementPolicy><rule name='specified' create='false'/>\
                <rule name='user'/></queuePlacementPolicy></allocations>";
    cluster.apply_queues("fair.xml", fair, &[]).await.ok();
    let app = cluster.holder("a", task_key().shape.size, 1).await.0.to_string();
    cluster.hawser(&["app", "move", &app, "mine"]).await.fails(3, "there is no queue mine");
    assert_eq!(cluster.hawser(&["app", "move", "--json", &app, "admin"]).await.json()["queue"], "root.admin");
}

#[tokio::test]
async fn a_dry_run_names_what_would_be_preempted_and_takes_nothing() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let queues = "queue = [{name='a', guarantee='75%'}, {name='b', guarantee='25%'}]";
    cluster.apply_queues("q.toml", queues, &[]).await.ok();
    let (a, _a) = cluster.holder("a", task_key().shape.size, 8).await;
    cluster.until_held(&[(a, 8)]).await;
    let (b, _b) = cluster.holder("b", task_key().shape.size, 8).await;
    let trial = cluster.apply_queues("q.toml", &format!("preempt = true\n{queues}"), &["--dry-run"]).await.json();
    assert_eq!(trial["changes"], json!([{"of": "all queues", "key": "preempt", "before": "false", "after": "true"}]));
    assert_eq!(trial["preempted"].as_array().unwrap().len(), 2);
    assert_eq!(cluster.client.queues(None).await.unwrap().version, 1);
    cluster.until_held(&[(a, 8), (b, 0)]).await;
}

#[tokio::test]
async fn a_node_asks_the_topology_script_for_its_rack() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("racks");
    // A shell writes it: a file that this process had open for writing could be busy in a child that another test forks.
    let write = r#"printf '#!/bin/sh\necho /rack-of-$1\n' > "$0" && chmod +x "$0""#;
    assert!(std::process::Command::new("sh").args(["-c", write]).arg(&script).status().unwrap().success());
    let cluster = Cluster::with(1, 1, &[&format!("net.topology.script.file.name={}", script.display())]).await;
    let node = cluster.client.nodes().await.unwrap().remove(0).spec;
    assert_eq!(node.rack.as_str(), format!("/rack-of-{}", node.host_and_port().0));
}

#[tokio::test]
async fn a_replayed_job_waits_for_the_one_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, plot) = (folder.path().join("trace.tsv"), folder.path().join("plot.svg"));
    // Two blocks, of 21 s each, and then one.
    std::fs::write(&trace, "job0\t0\t0\t268435456\t0\t0\njob1\t2\t2\t134217728\t0\t0\n").unwrap();
    let options = ["bench", "replay", "--json", "--nodes", "1", "--node-vcores", "2", "--plot"];
    let figures = hawser(options.into_iter().chain([&plot, &trace].map(|it| it.to_str().unwrap()))).await.json();
    assert_eq!(
        ["containers", "wait_max_s", "vcores_used_percent"].map(|key| figures[key].as_f64().unwrap()),
        [3.0, 19.0, 75.0]
    );
    assert!(std::fs::read_to_string(plot).unwrap().contains("Jobs that wait, up to 1"));
}
