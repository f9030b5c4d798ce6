//! `hawser import`, and `hawser init --from`.

use std::collections::BTreeSet;
use std::path::Path;

use hawser_config::{Blueprint, NodeConfig, ServerConfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// One `KEY=VALUE` to a line. A key that begins with `rm.` or `nm.` is a ResourceManager's or a NodeManager's.
fn xml(settings: &str) -> String {
    let property = |(key, value): (&str, &str)| {
        let key = key.trim().replace("rm.", "yarn.resourcemanager.").replacen("nm.", "yarn.nodemanager.", 1);
        format!("<property><name>{key}</name><value>{value}</value></property>\n")
    };
    let properties = settings.lines().filter_map(|it| it.split_once('=')).map(property);
    format!("<configuration>\n{}</configuration>\n", String::from_iter(properties))
}

struct Site(TempDir);

impl Site {
    fn new(yarn_site: &str) -> Self {
        Self(tempfile::tempdir().unwrap()).with("yarn-site.xml", xml(yarn_site))
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    async fn import(&self, options: &[&str]) -> Ran {
        hawser([&["import", self.0.path().to_str().unwrap()], options].concat()).await
    }

    async fn json(&self, options: &[&str]) -> Value {
        self.import(&[&["--json"], options].concat()).await.json()
    }

    /// Makes a cluster in `made`.
    async fn init(&self, blueprint: &str, options: &[&str]) -> Ran {
        std::fs::write(self.path("site.toml"), blueprint).unwrap();
        hawser([&["init", &self.path("made"), "--from", &self.path("site.toml")], options].concat()).await
    }
}

fn why<'a>(imported: &'a Value, key: &str) -> &'a str {
    let mut all = imported["ignored"].as_array().unwrap().iter();
    all.find(|it| it["key"].as_str().unwrap().ends_with(key)).map_or("", |it| it["why"].as_str().unwrap())
}

fn warns(imported: &Value, words: &str) -> bool {
    imported["warnings"].as_array().unwrap().iter().any(|it| it.as_str().unwrap().contains(words))
}

const PAIR: &str = "rm.ha.enabled=true
    rm.ha.rm-ids= a, b
    rm.hostname.a=one.${domain}
    rm.hostname.b=two.${domain}
    rm.address.b=two.${domain}:8050
    rm.max-completed-applications=500
    rm.zk-address=zk:2181
    nm.address=0.0.0.0:45454
    nm.resource.memory-mb=57344
    nm.resource.cpu-vcores=-1
    nm.local-dirs=file:///data/1/
    nm.log.retain-seconds=600
    nm.env-whitelist=LD_LIBRARY_PATH, KRB5CCNAME
    nm.admin-env=MALLOC_ARENA_MAX=$MALLOC_ARENA_MAX";

fn pair() -> Site {
    Site::new(PAIR)
        .with("core-site.xml", xml("domain=example\nnet.topology.script.file.name=racks.sh\nfs.s3a.secret.key=SECRET"))
        .with("node-resources.xml", xml("nm.resource-type.yarn.io/gpu=2\nnm.resource-type.acme.com/licence=3k"))
        .with("racks.sh", "")
        .with("workers", "\u{feff}# Ours\r\nlocalhost\r\n w1.example w2.example # two\r\nW1.example\r\n")
}

#[tokio::test]
async fn a_pair_of_resource_managers_becomes_the_files_of_three_servers_and_of_each_worker() {
    let site = pair();
    assert!(warns(&site.json(&[]).await, "needs 3 servers"));
    let blueprint = site.import(&["--server", "c=three.example:7000"]).await.ok();
    site.init(&blueprint, &["--set", "max-finished-applications=7", "--set", "vcores=3"]).await.ok();

    let server = |name: &str| ServerConfig::read(site.path(&format!("made/{name}.toml")).as_ref()).unwrap();
    for (name, listen, first) in
        [("a", "one.example:7101", 8032), ("b", "two.example:7101", 8050), ("c", "three.example:7000", 8032)]
    {
        let (config, host) = (server(name), listen.split_once(':').unwrap().0);
        assert_eq!((config.listen.as_str(), config.settings.max_finished_applications), (listen, 7));
        let further = Vec::from_iter(config.settings.hadoop.listen.iter().map(ToString::to_string));
        assert_eq!(further, [first, 8030, 8031, 8033].map(|port| format!("{host}:{port}")));
        assert_eq!(config.settings.topology_script, Some(site.path("racks.sh").into()));
    }
    assert_eq!(std::fs::read_dir(site.path("made/workers")).unwrap().count(), 2);
    let node = NodeConfig::read(site.path("made/workers/w2.example.toml").as_ref()).unwrap();
    assert_eq!((node.listen.as_str(), node.advertise.as_str()), ("0.0.0.0:45454", "w2.example:45454"));
    assert_eq!((node.name.unwrap().as_str(), &*node.data), ("w2.example", Path::new("/data/1/hawser")));
    let written = lines(site.path("made/workers/w2.example.toml"));
    for line in ["memory = 57344", "vcores = 3", "gpus = 2", "\"acme.com/licence\" = 3000", "log-retention = \"600s\""]
    {
        assert!(written.iter().any(|it| it == line), "{line}");
    }
    assert!(node.inherit_env.ends_with(&["LD_LIBRARY_PATH", "KRB5CCNAME", "MALLOC_ARENA_MAX"].map(String::from)));
    assert_eq!((node.hadoop.conf_dir.as_deref(), node.cluster.servers.len()), (Some(site.0.path()), 3));
}

#[tokio::test]
async fn every_key_is_used_or_listed_with_its_place_and_no_ignored_value_is_printed() {
    let capacity = "yarn.scheduler.capacity.root.queues=a\nyarn.scheduler.capacity.root.a.capacity=100";
    let more =
        "nm.resource.memory-mb=1024\nnm.log-dirs=\nnm.no-such&#10;key=1\nyarn.scheduler.fair.allocation.file=f.xml";
    let site = pair()
        .with("yarn-site.xml", xml(&format!("{PAIR}\n{more}")))
        .with("capacity-scheduler.xml", xml(&format!("{capacity}\nyarn.scheduler.capacity.root.a.capacty=1")))
        .with("mapred-site.xml", xml("mapreduce.framework.name=yarn"))
        .with("yarn-env.sh", "");
    let imported = site.json(&[]).await;
    let mentions = ["used", "ignored"].iter().flat_map(|it| imported[it].as_array().unwrap());
    let places = BTreeSet::from_iter(mentions.map(|it| it["origin"].as_str().unwrap().to_owned()));
    for name in ["yarn-site", "core-site", "mapred-site", "node-resources", "capacity-scheduler"] {
        let path = site.path(&format!("{name}.xml"));
        assert!((2..lines(&path).len()).all(|line| places.contains(&format!("{path}:{line}"))), "{name}: {places:?}");
    }
    for (key, reason) in [
        ("zk-address", "Raft replaces"),
        ("memory-mb", "another value of the same key"),
        ("log-dirs", "no value"),
        ("cpu-vcores", "negative"),
        ("capacty", "scheduler has no such"),
        ("allocation.file", "scheduler has no such"),
        ("secret.key", "go on reading it"),
        ("yarn-env.sh", "scripts are not run"),
    ] {
        assert!(why(&imported, key).contains(reason), "{key}: {}", why(&imported, key));
    }
    assert_eq!((why(&imported, "workers"), &imported["every_node"]["memory"]), ("", &json!(1024)));
    let printed = site.import(&[]).await.ok();
    assert!(printed.contains("#   yarn.resourcemanager.zk-address (") && !printed.contains("SECRET"));
    site.init(&printed, &[]).await.ok();
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_a_warning_and_what_hadoop_would_refuse_is_refused() {
    let site = Site::new(
        "rm.hostname=${master}
         nm.resource.memory-mb=${memory}
         nm.local-dirs=relative
         nm.aux-services=mapreduce_shuffle,other_shuffle
         rm.max-completed-applications=0
         net.topology.node.switch.mapping.impl=org.apache.hadoop.net.TableMapping
         net.topology.script.file.name=/unused.sh
         hadoop.security.authentication=Kerberos",
    );
    let imported = site.json(&[]).await;
    for words in
        ["--set memory=", "host of rm", "absolute", "other_shuffle", "max-finished", "only from a script", "Kerberos"]
    {
        assert!(warns(&imported, words), "{words}: {}", imported["warnings"]);
    }
    assert_eq!((&imported["servers"], &imported["every_server"]), (&json!([]), &json!({})));
    site.init(imported["toml"].as_str().unwrap(), &[]).await.fails(2, "needs a [[server]]");
    let given = site.json(&["--set", "master=m", "--set", "memory=2048", "--beside-yarn"]).await;
    assert_eq!(given["servers"], json!([{"name": "rm", "address": "m:7101", "settings": {}}]));
    assert_eq!(given["every_node"]["memory"], 2048);

    site.import(&["--set", "memory=8g"]).await.fails(2, "yarn-site.xml:3: yarn.nodemanager.resource.memory-mb: \"8g\"");
    site.import(&["--set", "master=a b"]).await.fails(2, "yarn-site.xml:2: yarn.resourcemanager.hostname");
    Site::new("rm.scheduler.class=my.Own").import(&[]).await.fails(2, "my.Own is not");
    Site::new("").with("workers", "a\n../b").import(&[]).await.fails(2, "workers:2: \"../b\" is not a host name");
    hawser(["import", &site.path("absent")]).await.fails(2, "absent: No such file");
}

#[tokio::test]
async fn a_site_that_names_no_host_is_one_machine_with_hadoops_defaults() {
    let site = Site::new("rm.address=${yarn.resourcemanager.hostname}:9000");
    let imported =
        site.with("core-site.xml", xml("hadoop.tmp.dir=/var/h")).with("workers", "localhost").json(&[]).await;
    let (server, node) = (&imported["servers"][0], &imported["every_node"]);
    assert_eq!([&server["address"], &server["settings"]["hadoop.listen"][0]], ["localhost:7101", "0.0.0.0:9000"]);
    assert_eq!([&node["listen"], &node["data"]], ["127.0.0.1:7110", "/var/h/nm-local-dir/hawser"]);
    assert_eq!((&node["memory"], &imported["workers"]), (&json!(8192), &json!(["localhost"])));
    assert_eq!((imported["used"].as_array().unwrap().len(), &imported["ignored"]), (2, &json!([])));
}

#[tokio::test]
async fn host_lists_are_kept_but_not_the_one_by_which_a_live_yarn_lends_its_workers() {
    let site = Site::new(
        "rm.nodes.include-path=allowed
         rm.nodes.exclude-path=/absent/barred
         rm.nodemanager-graceful-decommission-timeout-secs=-1
         rm.scheduler.class=fifo",
    )
    .with("allowed", "w1");
    let (imported, beside) = (site.json(&[]).await, site.json(&["--beside-yarn"]).await);
    let mut expected = json!({
        "drain-deadline": "100years",
        "nodes.include": site.path("allowed"),
        "queue-file": site.path("yarn-site.xml"),
    });
    assert_eq!((&beside["every_server"], why(&beside, "allowed")), (&expected, ""));
    expected["nodes.exclude"] = "/absent/barred".into();
    assert_eq!(imported["every_server"], expected);
    assert!(warns(&imported, "unless it can read /absent/barred"));
    site.init(imported["toml"].as_str().unwrap(), &[]).await.ok();
    let settings = ServerConfig::read(site.path("made/rm.toml").as_ref()).unwrap().settings;
    assert_eq!(settings.host_files.exclude, Some("/absent/barred".into()));
}

#[tokio::test]
async fn disks_health_accounts_and_images_become_a_nodes_settings() {
    let site = Site::new(
        "nm.local-dirs=/d1, /d2/,/d1
         nm.disk-health-checker.min-free-space-per-disk-mb=500
         nm.health-checker.scripts=disk,net
         nm.health-checker.disk.path=/etc/disk.sh
         nm.health-checker.net.path=/etc/net.sh
         nm.health-checker.interval-ms=9000
         nm.health-checker.disk.interval-ms=5000
         nm.resource.detect-hardware-capabilities=true
         nm.resource-plugins=yarn.io/gpu
         nm.resource-plugins.gpu.allowed-gpu-devices=0:2,1:3
         nm.container-executor.class=org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor
         nm.linux-container-executor.nonsecure-mode.limit-users=false
         nm.linux-container-executor.cgroups.strict-resource-usage=true
         nm.runtime.linux.allowed-runtimes=default,docker
         yarn.scheduler.minimum-allocation-mb=512",
    )
    .with(
        "container-executor.cfg",
        "min.user.id=500#No system accounts\r\nbanned.users=hdfs\n[docker]\n  docker.trusted.registries=library, hub.example:5000\n\
         docker.allowed.ro-mounts=/data,regex:/x.*\ndocker.allowed.rw-mounts=/scratch",
    );
    let imported = site.json(&[]).await;
    let expected = json!({
        "data": "/d1/hawser", "disks": ["/d1", "/d2"], "disk-min-free": 500,
        "health-script": "/etc/disk.sh", "health-interval": "5000ms", "gpu-devices": "/dev/nvidia2,/dev/nvidia3",
        "run-as": "submitter", "min-uid": 500, "cpu-limit": "quota", "hadoop.memory-step": 512,
        "image-sources": "hub.example:5000", "image-mounts": ["/data:ro", "/scratch:rw"],
        "listen": "127.0.0.1:7110", "hadoop.conf-dir": site.0.path(),
    });
    assert_eq!(imported["every_node"], expected);
    assert!(
        ["net.path", "not library", "not regex:"].iter().all(|it| warns(&imported, it)),
        "{}",
        imported["warnings"]
    );
    assert!(why(&imported, "banned.users").contains("no such setting"));
    site.init(imported["toml"].as_str().unwrap(), &[]).await.ok();

    let run_as = async |setting: &str| site.json(&["--set", setting]).await["every_node"]["run-as"].clone();
    assert_eq!(run_as("yarn.nodemanager.linux-container-executor.nonsecure-mode.limit-users=true").await, "nobody");
    assert_eq!(run_as("yarn.nodemanager.container-executor.class=").await, "nobody");
}

#[tokio::test]
async fn a_bad_blueprint_makes_nothing() {
    let (site, server) = (Site::new(""), "[[server]]\nname = 'a'\naddress = 'h:1'\n");
    for (text, cause) in [
        (String::new(), "needs a [[server]]"),
        (format!("{server}node-expiry = 'soon'"), "server 1: `node-expiry`"),
        (format!("{server}[every-node]\nhadoop.cache = 1"), "unknown key `hadoop.cache`"),
        (format!("{server}[every-node]\ntoken = 'x'"), "`token` is for `hawser init`"),
        (format!("{server}[every-nod]"), "its keys are"),
        (format!("workers = ['../x']\n{server}"), "not a host name"),
        (format!("{server}[[queues.queue]]\nname = 'a'\nwieght = 1"), "site.toml:6: unknown key `wieght`"),
    ] {
        site.init(&text, &[]).await.fails(2, cause);
        assert!(!Path::new(&site.path("made")).exists());
    }
}

#[tokio::test]
async fn an_imported_site_runs_a_job_with_its_own_queues_sizes_and_ports() {
    let (ip, folder) = (loopback(), tempfile::tempdir().unwrap());
    let site = Site::new(&format!(
        "rm.hostname={ip}\nrm.scheduler.class=${{kind}}\nnm.hostname={ip}\nnm.resource.memory-mb=3072\nnm.local-dirs={}",
        folder.path().display()
    ))
    .with("core-site.xml", xml("kind=fair\nhadoop.user.group.static.mapping.overrides=ann=ops"))
    .with("fair-scheduler.xml", "<allocations><queue name='etl'><weight>3</weight></queue></allocations>");
    site.init(&site.import(&[]).await.ok(), &["--set", "run-as=agent", "--set", "disk-min-free=64M"]).await.ok();
    let original = hawser_config::QueueFile::read(site.path("yarn-site.xml").as_ref(), &Default::default());
    assert_eq!(Blueprint::read(site.path("site.toml").as_ref()).unwrap().queues, original.unwrap().queues);

    let daemons = [("server", "rm"), ("node", "node")].map(|(kind, name)| {
        let mut daemon = command([kind, "start", "--until-stdin-closes", &site.path(&format!("made/{name}.toml"))]);
        daemon.stdin(std::process::Stdio::piped()).spawn().unwrap()
    });
    let config = site.path("made/client.toml");
    let ask = async |arguments: &[&str]| hawser([&["--config", &config], arguments].concat()).await;
    let printed = ask(&["run", "--queue", "etl", "--", "sh", "-c", "echo $HADOOP_CONF_DIR"]).await.ok();
    assert_eq!(printed.trim(), site.0.path().to_str().unwrap());
    assert!(ask(&["queue", "list"]).await.ok().contains("etl"));
    assert_eq!(ask(&["node", "list", "--json"]).await.json()[0]["memory_mb"], 3072);
    assert!(folder.path().join("hawser").exists() && std::net::TcpStream::connect((ip, 8032)).is_ok());
    for daemon in daemons {
        finish(daemon).await.ok();
    }
}
