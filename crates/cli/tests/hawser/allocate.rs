//! The masters' protocol, call by call.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_api::pb::applications_client::ApplicationsClient;
use hawser_api::pb::masters_client::MastersClient;
use hawser_api::{Convert, pb};
use hawser_client::{Code, Connection, Error, Master};
use hawser_model::*;

use crate::support::*;

/// A master without the library's bookkeeping.
struct Bare<'a>(&'a Cluster, ApplicationId, Connection);

impl<'a> Bare<'a> {
    async fn register(cluster: &'a Cluster) -> Self {
        let (id, connection) = cluster.master_connection().await;
        Master::register(&connection, MasterEndpoint::default()).await.unwrap();
        Self(cluster, id, connection)
    }

    /// `ask` is a sequence number and a count. Gives the grants, and the next cursor.
    async fn allocate(&self, cursor: u64, ask: Option<(u64, u32)>, wait_ms: u32) -> (Vec<ContainerId>, u64) {
        let change = ask.map(|(sequence, count)| Change {
            sequence,
            asks: vec![Ask { key: task_key(), place: Place::Any, count, relax_locality: true }],
            ..Default::default()
        });
        let request = pb::AllocateRequest { cursor, change: change.to_wire(), wait_ms, progress_permille: 0 };
        let call = async |channel| MastersClient::new(channel).allocate(request.clone()).await;
        let delivery = Delivery::from_wire(self.2.call(Duration::ZERO, call).await.unwrap()).unwrap();
        let granted = delivery
            .events
            .into_iter()
            .filter_map(|event| if let Event::Granted(it) = event { Some(it.id) } else { None });
        (granted.collect(), delivery.cursor.0)
    }

    /// How many containers it holds, once it waits for none.
    async fn settled(&self) -> u64 {
        until(async || self.0.client.report(self.1).await.unwrap().pending_containers == 0).await;
        self.0.client.report(self.1).await.unwrap().live_containers
    }
}

#[tokio::test]
async fn a_lost_reply_is_sent_again_and_a_late_duplicate_changes_nothing() {
    let cluster = Cluster::start().await;
    let master = Bare::register(&cluster).await;
    let (first, cursor) = master.allocate(0, Some((1, 5)), 10_000).await;
    assert_eq!(BTreeSet::from_iter(&first).len(), 5);
    assert_eq!(master.allocate(0, Some((1, 5)), 10_000).await, (first.clone(), cursor));
    cluster.fail_over().await;
    assert_eq!(master.allocate(0, Some((1, 5)), 10_000).await, (first, cursor));

    let (_, cursor) = master.allocate(cursor, Some((2, 1)), 10_000).await;
    master.allocate(0, Some((1, 5)), 0).await;
    assert_eq!(master.settled().await, 6);

    let (granted, cursor) = master.allocate(cursor, Some((i32::MAX as u64, 1)), 10_000).await;
    assert_eq!(granted.len() + master.allocate(cursor, Some((1 << 31, 1)), 10_000).await.0.len(), 2);
}

#[tokio::test]
async fn a_repeated_or_racing_ask_does_not_over_allocate() {
    let cluster = Cluster::with(3, 1, &["memory=100G", "vcores=100"]).await;
    let master = Bare::register(&cluster).await;
    let (mut granted, mut cursor) = master.allocate(0, Some((1, 10)), 10_000).await;
    for _ in 0..20 {
        let more;
        (more, cursor) = master.allocate(cursor, None, 0).await;
        granted.extend(more);
    }
    assert_eq!((granted.len(), master.settled().await), (10, 10));

    let master = Bare::register(&cluster).await;
    master.allocate(0, Some((1, 10)), 0).await;
    assert_eq!(master.settled().await, 10);
    master.allocate(0, Some((2, 12)), 0).await;
    assert_eq!(master.settled().await, 12);
}

#[tokio::test]
async fn huge_diagnostics_are_cut_and_a_huge_environment_is_refused() {
    let cluster = Cluster::start().await;
    let (term, huge) = (cluster.term().await, "x".repeat(20 << 20));
    let Bare(_, id, connection) = Bare::register(&cluster).await;
    let leader = connection.leader().await.unwrap().address;
    let finish = pb::FinishRequest { status: FinalStatus::Failed.to_wire(), diagnostics: format!("{huge} the cause") };
    MastersClient::new(connection.channel(&leader)).finish(finish).await.unwrap();

    let launch = LaunchSpec { environment: [("HUGE".into(), huge)].into(), ..shell("true") };
    let master =
        MasterSpec { shape: task_key().shape, launch, max_attempts: 1, keep_containers: false, failure_window: None };
    let submission: pb::Submission = Submission { master: Some(master), ..Default::default() }.to_wire();
    let refusal =
        ApplicationsClient::new(cluster.client.connection.channel(&leader)).submit(submission).await.unwrap_err();
    assert!(refusal.message().ends_with("over the size limit of 1048576"), "{refusal}");
    assert_eq!(cluster.term().await, term);

    for _before_and_after_a_restart in 0..2 {
        let report = cluster.client.report(id).await.unwrap();
        assert_eq!(report.final_status, FinalStatus::Failed);
        assert!(report.diagnostics.len() == 64 << 10 && report.diagnostics.ends_with(" the cause"));
        cluster.hawser(&["run", "true"]).await.ok();
        cluster.restart_all_servers().await;
    }
}

#[tokio::test]
async fn a_grant_that_is_never_launched_expires_and_then_starts_nothing() {
    let cluster = Cluster::with(1, 1, &["launch-expiry=1s"]).await;
    let (_, mut master) = cluster.master().await;
    master.ask(task_key(), 1);
    let events = gather(&mut master, 2, Some).await;
    let [Event::Granted(container), Event::Completed(ended)] = &events[..] else { panic!("{events:?}") };
    assert_eq!(ended.exit, Exit::new(ExitCode::ABORTED, "withdrawn before it was launched"));
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();
    drop(master.launcher().start(container, &cluster.shell("echo late >> $T/ran")).await);
    cluster.hawser(&["run", "sh", "-c", "echo next >> $T/ran"]).await.ok();
    assert_eq!(lines(cluster.path("ran")), ["next"]);
}

#[tokio::test]
async fn a_silent_master_is_restarted_elsewhere_and_a_silent_unmanaged_one_fails() {
    let cluster = Cluster::with(1, 2, &["master-expiry=2s"]).await;
    let (unmanaged, mut silent) = cluster.master().await;
    let launch = cluster.shell("echo $HAWSER_NODE >> $T/nodes; exec sleep 300");
    let master = Some(MasterSpec {
        shape: task_key().shape,
        launch,
        max_attempts: 2,
        keep_containers: false,
        failure_window: None,
    });
    let id = cluster.client.submit(Submission { master, ..Default::default() }).await.unwrap().id;
    let report = patiently(cluster.client.wait(id)).await.unwrap();
    assert_eq!((report.state, report.attempts), (ApplicationState::Failed, 2));
    assert_eq!(BTreeSet::from_iter(lines(cluster.path("nodes"))).len(), 2);
    assert_eq!(cluster.client.wait(unmanaged).await.unwrap().diagnostics, "attempt 1 failed: its master fell silent");
    assert!(matches!(silent.exchange(Duration::ZERO).await, Err(Error::Refused { code: Code::Aborted, .. })));
}
