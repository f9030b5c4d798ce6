//! `allocate`, through followers and failovers.

use hawser_dev::Signal;

use super::*;

impl Cluster {
    async fn follower(&self) -> &'static str {
        let leader = self.leader().await;
        ["server-1", "server-2"].into_iter().find(|name| *name != leader).unwrap()
    }
}

#[tokio::test]
async fn a_follower_holds_a_call_through_a_failover_and_says_standby_only_without_a_quorum() {
    let cluster = Cluster::start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut master = cluster.hadoop_master(follower).await;
    let before = master.grant().await;
    cluster.dev.signal(&leader, Signal::STOP).await.unwrap();
    assert_eq!(master.grant().await.container.id.number, before.container.id.number + 1);
    before.start(cluster.hadoop_launch("exit 7")).await.unwrap();
    assert_eq!(master.end().await.exit_code, 7);

    for other in ["server-1", "server-2", "server-3"].into_iter().filter(|name| *name != follower) {
        cluster.kill(other).await;
    }
    let request = pb::AllocateRequest { reply_id: master.reply_id, ..asking(1) };
    throws(master.line.call::<pb::AllocateReply>("allocate", &request).await, Class::Standby, "no leader");
}

#[tokio::test]
async fn a_lost_reply_comes_again_and_no_reply_has_a_container_both_granted_and_ended() {
    let cluster = Cluster::with(1, 1, &["launch-expiry=1s"]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    master.allocate(asking(2)).await;
    until(async || cluster.client.report(master.id.into()).await.unwrap().ended_containers == 2).await;
    master.reply_id = 0;
    let again = master.allocate(asking(2)).await;
    assert_eq!((again.granted.len(), again.completed.len()), (2, 0));
    let next = master.allocate(Default::default()).await;
    assert_eq!((next.granted.len(), Vec::from_iter(next.completed.iter().map(|it| it.exit_code))), (0, vec![-100; 2]));

    let request = pb::AllocateRequest { reply_id: master.reply_id + 1, ..Default::default() };
    throws(master.line.call::<pb::AllocateReply>("allocate", &request).await, Class::NotRegistered, "");
}

#[tokio::test]
async fn a_master_that_missed_a_renewal_gets_it_from_the_next_leader() {
    let cluster = Cluster::with(3, 1, &["hadoop.master-token-interval=1s"]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    let (first, redial) = (master.token.clone(), async |token: &pb::Token| {
        dial(&cluster.address(&cluster.leader().await), protocol::MASTER, Some(token)).await
    });
    let (missed, cursor) = master.until(Default::default(), |reply| Some((reply.master_token?, reply.id - 1))).await;
    cluster.fail_over().await;
    (master.line, master.reply_id) = (redial(&first).await.unwrap(), cursor);
    assert_eq!(master.allocate(Default::default()).await.master_token.as_ref(), Some(&missed));
    // A change commits the cursor at once.
    master.allocate(asking(0)).await;
    cluster.fail_over().await;
    throws(redial(&first).await, Class::InvalidToken, "replaced");
    master.line = redial(&missed).await.unwrap();
    master.grant().await;
}

#[tokio::test]
async fn a_lifetime_outlasts_the_leader_that_took_it() {
    let cluster = Cluster::with(3, 0, &[]).await;
    let lifetimes = vec![pb::submission::Lifetime { seconds: 2, ..Default::default() }];
    let id = submit(
        &mut cluster.hadoop_client().await,
        pb::Submission { is_unmanaged: true, lifetimes, ..Default::default() },
    )
    .await;
    cluster.fail_over().await;
    let report = patiently(cluster.client.wait(id.into())).await.unwrap();
    assert!(report.diagnostics.contains("lifetime") && report.ended_at >= report.deadline, "{report:?}");
}

#[tokio::test]
async fn a_call_with_too_many_parts_of_any_kind_is_refused_before_it_is_logged() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    let many = hawser_model::limits::CHANGE_ITEMS + 1;
    let mut racks = pb::AllocateRequest::default();
    racks.blacklist.additions = vec!["/default-rack".into(); many];
    for request in [racks, pb::AllocateRequest { updates: vec![Default::default(); many], ..Default::default() }] {
        throws(
            master.line.call::<pb::AllocateReply>("allocate", &request).await,
            Class::Yarn,
            "a call is over the limit",
        );
    }
    master.grant().await;
}

#[tokio::test]
async fn a_scheduling_request_is_held_to_its_constraint_and_an_unsupported_one_is_refused() {
    use pb::constraint::{Composite, Simple, simple};
    let cluster = Cluster::with(1, 2, &[]).await;
    let mut master = cluster.hadoop_master("server-1").await;
    let target =
        simple::Target { kind: simple::target::Kind::Tag.into(), key: "self".into(), values: vec!["db".into()] };
    let apart = Simple { scope: "node".into(), targets: vec![target], least: 0, most: 0, test: None };
    let request = |constraint| {
        let sizing = pb::constrained_ask::Sizing { count: 3, size: asking(1).asks.remove(0).size };
        let ask =
            pb::ConstrainedAsk { tags: vec!["db".into()], sizing, constraint: Some(constraint), ..Default::default() };
        pb::AllocateRequest { constrained_asks: vec![ask], ..Default::default() }
    };
    let granted = master.allocate(request(pb::Constraint { simple: Some(apart), composite: None })).await.granted;
    let [first, second] = &granted[..] else { panic!("{granted:?}") };
    assert!(first.node != second.node && first.tags == ["db"]);
    assert_eq!(cluster.client.details(master.id.into()).await.unwrap().why.unwrap().reason, "constraint");

    let either = request(pb::Constraint { simple: None, composite: Some(Composite { kind: 2, parts: Vec::new() }) });
    let either = pb::AllocateRequest { reply_id: master.reply_id, ..either };
    throws(
        master.line.call::<pb::AllocateReply>("allocate", &either).await,
        Class::FeatureNotEnabled,
        "a choice between",
    );
}
