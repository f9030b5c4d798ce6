//! Changing the servers.

use hawser_client::{MemberWish, Outlook, Role};
use hawser_dev::{Kind, Signal};
use hawser_model::*;

use crate::support::*;

impl Cluster {
    pub async fn voters(&self) -> Vec<String> {
        let status = self.client.status().await.unwrap();
        assert!(status.change.is_none() && status.servers.iter().all(|it| it.votes), "{status:?}");
        status.servers.into_iter().map(|it| it.name).collect()
    }

    pub async fn submit_many(&self, count: usize) -> Vec<ApplicationId> {
        let mut ids = Vec::new();
        for _ in 0..count {
            ids.push(self.client.submit(Submission::default()).await.unwrap().id);
        }
        ids
    }

    pub async fn applications(&self) -> Vec<ApplicationId> {
        let all = self.client.list(&ApplicationFilter { include_ended: true, ..Default::default() }).await.unwrap();
        all.iter().map(|it| it.id).collect()
    }

    pub async fn stop(&self, name: &str) {
        self.kill(name).await;
        until(async || self.dev.pid(name).await.unwrap().is_none()).await;
    }

    pub async fn wipe(&self, name: &str) {
        self.stop(name).await;
        std::fs::remove_dir_all(self.dev.layout.data(name)).unwrap();
    }

    pub fn at(&self, name: &str) -> String {
        self.dev.site(name).unwrap().address.to_string()
    }

    pub fn file(&self, name: &str) -> String {
        self.dev.layout.config(name).to_str().unwrap().into()
    }

    async fn followers(&self) -> Vec<String> {
        let leader = self.leader().await;
        self.voters().await.into_iter().filter(|name| *name != leader).collect()
    }

    /// Sets a stopped server to listen elsewhere, in its own file alone.
    pub fn move_to(&self, name: &str, ip: std::net::Ipv4Addr) -> String {
        let (old, file) = (self.at(name), self.file(name));
        let new = format!("{ip}:{}", old.rsplit_once(':').unwrap().1);
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace(&old, &new)).unwrap();
        new
    }
}

#[tokio::test]
async fn a_job_a_node_and_an_old_client_file_outlast_every_server_that_they_began_with() {
    let cluster = Cluster::with(3, 1, &[]).await;
    let [client, node] = [cluster.dev.layout.client_config(), cluster.dev.layout.config("node-1")];
    let originals = [&client, &node].map(|path| (path, std::fs::read(path).unwrap()));
    let script = "echo $HAWSER_TASK_INDEX >> $T/ran; until [ -e $T/go ]; do sleep 0.05; done";
    let job = cluster.spawn(&["run", "--count", "12", "--", "sh", "-c", script]);
    cluster.until_lines("ran", 4).await;
    let change = async |arguments: &[&str]| {
        let new = cluster.dev.add_server().await.unwrap();
        originals.iter().for_each(|(path, text)| std::fs::write(path, text).unwrap());
        let arguments = [&["member"], arguments, &[&new.name, new.address.as_str()]].concat();
        cluster.hawser(&arguments).await.ok();
        assert!(cluster.hawser(&arguments).await.stderr.contains("already so"));
    };
    change(&["add"]).await;
    change(&["add"]).await;
    assert_eq!(cluster.client.status().await.unwrap().tolerates, Some(2));
    for _ in 0..2 {
        let leader = cluster.leader().await;
        assert!(cluster.hawser(&["member", "remove", &leader]).await.stderr.contains("hand over"));
        until(async || cluster.dev.pid(&leader).await.unwrap().is_none()).await;
        assert!(lines(cluster.dev.layout.log(&leader)).last().unwrap().contains("admin removed it"));
    }
    for old in cluster.voters().await {
        change(&["replace", &old]).await;
    }
    assert_eq!(cluster.voters().await, ["server-6", "server-7", "server-8"]);
    until(async || (1..=5).all(|number| cluster.dev.is_removed(&format!("server-{number}")))).await;

    cluster.stop("node-1").await;
    cluster.dev.start("node-1").await.unwrap();
    std::fs::write(cluster.path("go"), "").unwrap();
    finish(job).await.ok();
    let mut ran: Vec<u32> = lines(cluster.path("ran")).iter().map(|line| line.parse().unwrap()).collect();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(0..12));
    assert_eq!(cluster.hawser(&["audit", "--json"]).await.json().as_array().unwrap().len(), 7);
    cluster.hawser(&["doctor"]).await.ok();
}

#[tokio::test]
async fn a_server_that_was_removed_while_down_disturbs_nobody_and_says_why_at_every_start() {
    let cluster = Cluster::with(4, 0, &[]).await;
    let gone = cluster.followers().await.remove(0);
    cluster.stop(&gone).await;
    cluster.hawser(&["member", "remove", &gone]).await.ok();
    let before = (cluster.leader().await, cluster.term().await);
    for _ in 0..2 {
        let start = ["server", "start", &cluster.file(&gone)];
        let (started, submitted) = tokio::join!(cluster.hawser(&start), cluster.submit_many(50));
        started.fails(3, "was removed from its cluster: admin removed it");
        assert_eq!(submitted.len(), 50);
    }
    assert_eq!(((cluster.leader().await, cluster.term().await), cluster.voters().await.len()), (before, 3));
    cluster.dev.up().await.unwrap();
}

#[tokio::test]
async fn a_wiped_server_has_no_vote_until_it_is_replaced() {
    let cluster = Cluster::with(3, 0, &[]).await;
    let (a, [b, c]) = (cluster.leader().await, cluster.followers().await.try_into().unwrap());
    let mut ids = cluster.submit_many(100).await;
    cluster.stop(&c).await;
    ids.extend(cluster.submit_many(10).await);
    cluster.stop(&a).await;
    cluster.wipe(&b).await;
    for name in [&b, &c] {
        cluster.dev.start(name).await.unwrap();
    }
    // It waits for several election timeouts.
    cluster.hawser(&["app", "list"]).await.fails(4, "no quorum");
    cluster.hawser(&["status"]).await.fails(4, &format!("{b}: it has no data"));
    cluster.dev.start(&a).await.unwrap();
    assert_eq!(cluster.applications().await, ids);

    cluster.hawser(&["member", "add", &b, &cluster.at(&b)]).await.fails(3, "member replace");
    cluster.hawser(&["member", "replace", &b, &b, &cluster.at(&b)]).await.ok();
    cluster.stop(&a).await;
    assert_eq!((cluster.applications().await, cluster.voters().await.len()), (ids, 3));
}

#[tokio::test]
async fn one_server_moves_and_then_all_do_without_a_recovery() {
    let mut cluster = Cluster::with(3, 0, &[]).await;
    let (ids, moved) = (cluster.submit_many(20).await, cluster.followers().await.remove(0));
    cluster.stop(&moved).await;
    let address = cluster.move_to(&moved, loopback());
    cluster.hawser(&["member", "set-address", &moved, &address]).await.fails(3, "answers at");
    cluster.dev.start(&moved).await.unwrap();
    cluster.hawser(&["member", "set-address", &moved, &cluster.at(&cluster.leader().await)]).await.fails(3, "is not");
    cluster.hawser(&["member", "set-address", &moved, &address]).await.ok();
    cluster.hawser(&["member", "transfer", &moved]).await.ok();
    assert_eq!((cluster.leader().await, cluster.client.status().await.unwrap().tolerates), (moved, Some(1)));

    let (names, ip) = (Vec::from_iter(cluster.dev.layout.names(Kind::Server)), loopback());
    cluster
        .hawser(&["member", "readdress", "--server", &cluster.file("server-1"), "server-1=a:1"])
        .await
        .fails(3, "in use");
    for name in &names {
        cluster.stop(name).await;
    }
    let moves = Vec::from_iter(names.iter().map(|name| format!("{name}={}", cluster.move_to(name, ip))));
    for name in &names {
        let arguments = ["member", "readdress", "--server", &cluster.file(name), &moves[0], &moves[1], &moves[2]];
        cluster.hawser(&arguments).await.ok();
        cluster.dev.start(name).await.unwrap();
    }
    let mut config = hawser_config::ClientConfig::read(&cluster.dev.layout.client_config()).unwrap();
    config.servers = vec![cluster.at("server-1").parse().unwrap()];
    std::fs::write(cluster.dev.layout.client_config(), config.to_table().to_string()).unwrap();
    cluster.client = cluster.dev.client().unwrap().with_patience(None);
    assert_eq!(patiently(cluster.applications()).await, ids);
    // The log has them too, or a new server would never hear of them.
    let new = cluster.dev.add_server().await.unwrap();
    cluster.hawser(&["member", "add", &new.name, new.address.as_str()]).await.ok();
    cluster.hawser(&["member", "transfer", &new.name]).await.ok();
    assert_eq!(cluster.submit_many(1).await[0].cluster_timestamp, ids[0].cluster_timestamp);
}

#[tokio::test]
async fn an_unsafe_change_is_refused_with_its_cause_and_changes_nothing() {
    let (cluster, other) = tokio::join!(Cluster::with(3, 0, &[]), Cluster::with(1, 0, &[]));
    let ([down, up], foreign) = (cluster.followers().await.try_into().unwrap(), other.dev.add_server().await.unwrap());
    cluster.stop(&down).await;
    let silent = format!("{}:7101", loopback());
    for (arguments, cause) in [
        (&["remove", &up][..], &*format!("{down} does not answer")),
        (&["remove", "absent"], "there is no server absent"),
        (&["add", "new", &silent], "Connection refused"),
        (&["add", "new", foreign.address.as_str()], "another cluster"),
        (&["add", "new", &cluster.at(&up)], "already a member"),
        (&["add", "a/b", &silent], "cannot name a server"),
        (&["replace", &down, "new", &cluster.at(&down)], "answers at"),
        (&["transfer", &down], "cannot lead"),
    ] {
        cluster.hawser(&[&["member"], arguments].concat()).await.fails(3, cause);
    }
    other.hawser(&["member", "remove", "server-1"]).await.fails(3, "last server");
    assert!(cluster.hawser(&["member", "remove", &down, "--dry-run"]).await.stderr.contains("can take no failure"));
    cluster.hawser(&["doctor"]).await.fails(1, "problems");
    assert_eq!((cluster.voters().await.len(), cluster.client.audit().await.unwrap()), (3, Vec::new()));

    other.hawser(&["member", "replace", "server-1", &foreign.name, foreign.address.as_str()]).await.ok();
    assert_eq!(other.voters().await, [foreign.name]);
}

#[tokio::test]
async fn a_change_outlasts_its_leader_holds_off_another_and_can_be_called_off() {
    let cluster = Cluster::with(3, 0, &[]).await;
    // A joiner whose snapshot cannot be spooled answers, and never catches up.
    let begin = async || {
        let new = cluster.dev.add_server().await.unwrap();
        let drafts = cluster.dev.layout.data(&new.name).join("drafts");
        std::fs::remove_dir(&drafts).unwrap();
        let wish = MemberWish { joiner: Some((new.name.clone(), new.address.clone())), leaver: None };
        let plan = cluster.client.plan_members(&wish).await.unwrap();
        let begun = tokio::sync::Notify::new();
        tokio::select! {
            _ = cluster.client.change_members(&wish, &plan, |_| begun.notify_one()) => panic!("it has ended"),
            () = begun.notified() => (new, wish, drafts),
        }
    };
    let (new, wish, drafts) = begin().await;
    cluster.fail_over().await;
    cluster.hawser(&["member", "remove", "server-1"]).await.fails(3, "another change of the servers is under way (add");
    assert!(matches!(cluster.client.plan_members(&wish).await.unwrap().outlook, Outlook::UnderWay(_)));
    std::fs::create_dir(drafts).unwrap();
    until(async || cluster.client.status().await.unwrap().change.is_none()).await;
    assert!(cluster.voters().await.contains(&new.name));

    let (new, ..) = begin().await;
    until(async || cluster.client.status().await.unwrap().servers.len() == 5).await;
    cluster.hawser(&["member", "remove", &new.name]).await.ok();
    assert_eq!(cluster.voters().await.len(), 4);

    let (new, ..) = begin().await;
    cluster.stop(&new.name).await;
    cluster.dev.start(&new.name).await.unwrap();
    until(async || cluster.client.audit().await.unwrap().last().unwrap().what.contains("undone")).await;
    assert_eq!(cluster.voters().await.len(), 4);
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_hands_over_first() {
    let cluster = Cluster::with(3, 0, &[]).await;
    let (leader, term) = (cluster.leader().await, cluster.term().await);
    cluster.dev.signal(&leader, Signal::TERM).await.unwrap();
    until(async || cluster.dev.pid(&leader).await.unwrap().is_none()).await;
    let log = lines(cluster.dev.layout.log(&leader));
    assert!(log.iter().any(|line| line.contains("a leader is known") && line.contains(&format!("term={}", term + 1))));
    let status = cluster.client.status().await.unwrap();
    assert_eq!(status.servers.iter().filter(|it| it.role == Role::Leader).count(), 1);
}

#[tokio::test]
async fn a_command_of_a_new_level_is_refused_until_every_server_has_said_that_it_understands() {
    let cluster = Cluster::create(3, 0, &[]).await;
    let (layout, names) = (&cluster.dev.layout, ["server-1", "server-2", "server-3"]);
    let servers = names.map(|name| cluster.dev.site(name).unwrap().address);
    let members = names.iter().zip(&servers).map(|(name, address)| (name.to_string(), address.to_string()));
    let mut founding = hawser_server::Founding::new(&hawser_client::Host::system(), members, QueueTree::default());
    // As a version before this one would have left it.
    founding.facts.administration.level -= 1;
    for (number, name) in names.into_iter().enumerate() {
        std::fs::remove_dir_all(layout.data(name)).unwrap();
        hawser_server::folder::create(&layout.data(name), &founding, number).await.unwrap();
        let settings = lines(layout.config(name)).into_iter().filter(|line| !line.starts_with("join-key"));
        std::fs::write(layout.config(name), Vec::from_iter(settings).join("\n")).unwrap();
    }
    let token = founding.token(&Principal::Person { user: "ops".parse().unwrap(), is_admin: true }).parse().unwrap();
    let config = hawser_client::ClientConfig { servers: servers.into(), token };
    std::fs::write(layout.client_config(), config.to_table().to_string()).unwrap();
    let client = hawser_client::Client::new(hawser_client::Host::system(), &config).with_patience(None);

    for name in &names[..2] {
        cluster.dev.start(name).await.unwrap();
    }
    let refusal = patiently(client.submit(Submission::default())).await.unwrap_err().to_string();
    assert!(refusal.contains("level"), "{refusal}");
    cluster.dev.start(names[2]).await.unwrap();
    until(async || client.submit(Submission::default()).await.is_ok()).await;
}

#[tokio::test]
async fn a_leader_that_has_moved_untold_loses_no_node_and_says_what_to_do() {
    let cluster = Cluster::with(1, 1, &["node-expiry=3s"]).await;
    let (before, log) = (std::fs::read(cluster.file("server-1")).unwrap(), cluster.dev.layout.log("server-1"));
    cluster.stop("server-1").await;
    let address = cluster.move_to("server-1", loopback());
    cluster.dev.start("server-1").await.unwrap();
    until(async || lines(&log).concat().contains("member readdress")).await;
    // It waits for longer than the nodes' expiry.
    cluster.hawser(&["member", "set-address", "server-1", &address]).await.fails(4, "member readdress");
    cluster.stop("server-1").await;
    std::fs::write(cluster.file("server-1"), before).unwrap();
    assert!(!lines(&log).concat().contains("a node is lost"));
}
