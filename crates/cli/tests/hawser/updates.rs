//! Changes to a service that go wrong, or cannot go on.

use std::net::TcpListener;

use hawser_model::service::*;

use crate::support::*;

fn ready(report: &ServiceReport) -> Vec<u32> {
    report.components.iter().map(|it| it.ready).collect()
}

#[tokio::test]
async fn an_instance_whose_files_do_not_come_is_not_ready_and_stops_the_update() {
    let (cluster, silent) = (Cluster::with(1, 1, &[]).await, TcpListener::bind((loopback(), 0)).unwrap());
    cluster.apply(&["name = 'a'\ncount = 3\nSLEEPER"], "--wait").await.ok();
    let more = format!("files = 'http://{}/x'\nready-within = '1s'", silent.local_addr().unwrap());
    cluster
        .apply(&[&format!("name = 'a'\ncount = 3\n{more}\nSLEEPER")], "--wait")
        .await
        .fails(1, "had not been fetched");
    assert_eq!(ready(&cluster.report("s").await), [2]);
}

#[tokio::test]
async fn an_instance_restarts_while_one_that_it_names_waits_for_room() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let store = "name = 'store'\nmax-per-node = 1\nports = 'data'\nSLEEPER";
    cluster.apply(&[store, "name = 'user'\nSLEEPER\nenv.NOTE = '{{store.addresses.data}}'"], "--wait").await.ok();
    cluster.service("scale s store 2").await.ok();
    cluster.until_report("s", |it| it.instances.len() == 3).await;
    cluster.service("signal s user kill").await.ok();
    cluster.until_report("s", |it| it.instances[2].starts == 2 && ready(it) == [1, 1]).await;
}

#[tokio::test]
async fn an_ensemble_cannot_gain_a_port_and_name_it_in_one_step() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let ensemble = |ports: &str, named: &str| {
        format!("name = 'a'\ncount = 2\nports = {ports}\nSLEEPER\nenv.NOTE = '{{{{a.addresses.{named}}}}}'")
    };
    cluster.apply(&[&ensemble("['x']", "x")], "--wait").await.ok();
    cluster.apply(&[&ensemble("['x', 'y']", "y")], "").await.fails(3, "add the port first");
    cluster.apply(&[&ensemble("['x', 'y']", "x")], "--wait").await.ok();
    cluster.apply(&[&ensemble("['x', 'y']", "y")], "--wait").await.ok();
}

#[tokio::test]
async fn after_two_stalled_updates_an_instance_restarts_as_the_service_was_last_ready() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let failing_from = |index: u32| {
        let command = format!("command = ['sh', '-c', '[ {{{{index}}}} -lt {index} ] && exec sleep 600']");
        format!("name = 'a'\ncount = 3\nready-after = '2s'\n{command}")
    };
    cluster.apply(&[&failing_from(3)], "--wait").await.ok();
    let first = cluster.report("s").await.instances[0].revision;
    cluster.apply(&[&failing_from(2)], "--wait").await.fails(1, "a-2 has failed");
    cluster.apply(&[&failing_from(0)], "--wait").await.fails(1, "a-2 has failed");
    cluster.service("signal s a-0 kill").await.ok();
    let is_back = |it: &ServiceReport| (it.instances[0].starts, it.instances[0].state) == (3, InstanceState::Ready);
    assert_eq!(cluster.until_report("s", is_back).await.instances[0].revision, first);
}

#[tokio::test]
async fn a_failure_with_new_settings_or_of_what_others_wait_for_stalls_the_service() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let user = "name = 'user'\nready-after = '2s'\ncommand = ['sh', '-c', '[ {{store.count}} = 1 ] && exec sleep 600']";
    cluster.apply(&["name = 'store'\nSLEEPER", user], "--wait").await.ok();
    cluster.service("scale s store 2 --wait").await.fails(1, "user-0 has failed");

    let setup =
        "name = 'setup'\nrestart = 'on-failure'\nready-after = '10ms'\ncommand = ['sh', '-c', 'sleep 0.5; false']";
    cluster.apply(&[setup, "name = 'b'\nafter = 'setup'\nSLEEPER"], "--wait").await.fails(1, "setup-0 has failed");
}

#[tokio::test]
async fn a_new_policy_restarts_what_had_ended_and_logs_outlast_their_instances() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let with = |restart: &str| {
        let command = "['sh', '-c', 'echo up; [ -e $T/may ] && exec sleep 600']";
        format!("name = 'a'\ncount = 2\nrestart = '{restart}'\ncommand = {command}")
    };
    cluster.apply(&[&with("never")], "").await.ok();
    cluster
        .until_report("s", |it| it.instances.iter().filter(|it| it.state == InstanceState::Failed).count() == 2)
        .await;
    std::fs::write(cluster.path("may"), "").unwrap();
    cluster.apply(&[&with("always")], "--wait").await.ok();
    cluster.service("scale s 1 --wait").await.ok();
    assert_eq!(cluster.service("logs s a-1").await.ok(), "a-1 up\na-1 up\n");
    cluster.service("lookup s a-1").await.fails(1, "no such instance is ready");
}
