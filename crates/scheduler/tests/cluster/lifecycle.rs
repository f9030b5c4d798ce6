use hawser_model::*;
use hawser_state::command::{self, *};
use hawser_state::{Cluster, Effect, Order, Phase, Refusal, Reply};

use crate::harness::{Harness, gib, managed, row, spec};

/// A managed application whose master runs, with two started tasks.
fn running(submission: Submission) -> (Harness, ApplicationId, [ContainerId; 3]) {
    let mut it = Harness::with_nodes(2, 8);
    let app = it.try_submit(submission).unwrap();
    it.schedule();
    it.register(app);
    it.ask_any(app, gib(1), 2);
    it.schedule();
    let containers: [_; 3] = it.containers(app).try_into().unwrap();
    containers.into_iter().for_each(|container| it.start(container));
    (it, app, containers)
}

#[test]
fn a_master_is_retried_elsewhere_until_its_attempts_are_used_up() {
    let mut it = Harness::with_nodes(2, 8);
    let app = it.try_submit(managed(2, false)).unwrap();
    for (node, code) in [("n0", ExitCode(1)), ("n1", ExitCode::ABORTED), ("n0", ExitCode(0))] {
        it.schedule();
        assert_eq!((it.placed(app).as_str(), it.application(app).state()), (node, ApplicationState::Accepted));
        it.exit(it.containers(app)[0], code);
    }
    let report = &it.record(app).unwrap().report;
    assert_eq!(
        (report.state, report.final_status, report.attempts),
        (ApplicationState::Failed, FinalStatus::Failed, 3)
    );
    assert!(report.diagnostics.ends_with("exit code 0 before it finished"), "{}", report.diagnostics);
}

#[test]
fn the_next_attempt_gets_the_containers_the_checkpoint_and_the_unread_completions() {
    let (mut it, app, [master, done, kept]) = running(managed(2, true));
    it.try_change(app, Change { checkpoint: Some("saved".into()), ..Default::default() }).unwrap();
    it.exit(done, ExitCode(7));
    it.exit(master, ExitCode(137));
    assert_eq!(it.cluster.container(kept).unwrap().phase, Phase::Running);
    assert_eq!((it.unread_exits(app), &it.application(app).checkpoint[..]), (vec![7], &b"saved"[..]));
    let stale =
        Amend { attempt: master.attempt, cursor: Cursor(0), change: Change { sequence: 9, ..Default::default() } };
    assert_eq!(it.try_apply(stale), Err(Refusal::StaleAttempt(master.attempt)));
}

#[test]
fn a_silent_master_is_stopped_with_the_containers_that_it_does_not_keep() {
    let (mut it, app, containers) = running(managed(2, false));
    it.apply(ExpireMaster { attempt: containers[0].attempt });
    let stopped =
        |id| it.effects.iter().any(|effect| matches!(effect, Effect::Order(_, Order::Stop(it, _)) if *it == id));
    assert_eq!(containers.map(stopped), [true; 3]);
    assert_eq!(it.application(app).attempt.id.number, 2);
}

#[test]
fn a_master_that_finishes_is_left_to_exit_and_the_application_is_archived_when_all_is_free() {
    let (mut it, app, [master, first, second]) = running(managed(1, false));
    it.apply(Finish { attempt: master.attempt, status: FinalStatus::Succeeded, diagnostics: String::new() });
    it.apply(Kill { application: app, diagnostics: "too late".into() });
    assert_eq!(it.cluster.container(master).unwrap().phase, Phase::Running);
    for (container, code) in [(first, ExitCode::KILLED_BY_SERVER), (second, ExitCode(3)), (master, ExitCode(0))] {
        assert!(it.record(app).is_none());
        it.exit(container, code);
    }
    let record = it.record(app).unwrap();
    assert!(record.report.succeeded());
    assert_eq!(record.containers.iter().map(|it| it.exit.as_ref().unwrap().code.0).collect::<Vec<_>>(), [0, -107, 3]);
    assert_eq!(it.cluster.index().used, Resources::default());
}

#[test]
fn room_is_free_only_when_the_node_confirms_a_release() {
    let mut it = Harness::with_nodes(1, 1);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), 2);
    it.schedule();
    let first = it.containers(app)[0];
    it.try_change(app, Change { releases: vec![first], ..Default::default() }).unwrap();
    assert_eq!(it.schedule(), 0);
    it.exit(first, ExitCode(0));
    assert_eq!((it.schedule(), it.unread_exits(app)), (1, vec![-100]));
}

#[test]
fn a_lost_node_fails_its_containers_and_its_old_reports_count_for_nothing() {
    let (mut it, app, [master, ..]) = running(managed(1, true));
    let node = NodeId(1 - it.cluster.container(master).unwrap().grant.node.0);
    let agent = it.agent(node);
    it.apply(Lose { agent });
    assert_eq!(it.unread_exits(app), [-100]);
    assert!(
        it.application(app).attempt.outbox.events.contains(&hawser_state::Event::NodeChanged(node, NodeState::Lost))
    );
    it.join(it.cluster.node(node).unwrap().spec.clone());
    assert_eq!(it.try_apply(Report { agent, started: Vec::new(), ended: Vec::new() }), Err(Refusal::StaleNode));
}

#[test]
fn a_repeated_join_ends_nothing() {
    let (mut it, app, _) = running(managed(1, true));
    let node = it.cluster.node(NodeId(0)).unwrap().clone();
    let reply = it.apply(Join { spec: node.spec, store: node.store, replaces: node.incarnation });
    assert_eq!(
        (reply, it.containers(app).len()),
        (Reply::Joined(Agent { node: NodeId(0), incarnation: node.incarnation }), 3)
    );
}

#[test]
fn a_node_that_shrinks_keeps_its_containers_and_gets_no_more() {
    let mut it = Harness::with_nodes(1, 4);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), 5);
    it.schedule();
    it.apply(Describe { agent: it.agent(NodeId(0)), spec: spec("n0", "/moved", Resources::new(2048, 2)) });
    for (container, granted) in it.containers(app).into_iter().zip([0, 0, 1]) {
        it.exit(container, ExitCode(0));
        assert_eq!(it.schedule(), granted);
    }
}

#[test]
fn only_grants_that_were_never_launched_expire() {
    let (mut it, app, _) = running(managed(1, false));
    let everything_read = it.application(app).attempt.outbox.end();
    it.apply(Acknowledge { attempt: it.application(app).attempt.id, cursor: everything_read });
    it.ask_any(app, gib(1), 1);
    it.schedule();
    let unlaunched = it.containers(app)[3];
    it.effects.clear();
    it.apply(ExpireGrants { before: it.cluster.facts().next_serial });
    assert!(
        matches!(it.effects[..], [Effect::Order(_, Order::Withdraw(id, _)), Effect::Changed(_)] if id == unlaunched)
    );
    assert_eq!(it.cluster.token_floor(), it.cluster.facts().next_serial);
    it.exit(unlaunched, ExitCode::KILLED_BY_SERVER);
    assert_eq!(it.unread_exits(app), [-100]);
}

#[test]
fn reconciling_ends_what_the_node_lacks_and_stops_what_it_should_not_have() {
    let mut it = Harness::with_nodes(1, 4);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), 3);
    it.schedule();
    let [kept, vanished, unstarted] = it.containers(app).try_into().unwrap();
    [kept, vanished].into_iter().for_each(|container| it.start(container));
    let stray = ContainerId::new(kept.attempt, 0, 99);
    it.apply(Reconcile { agent: it.agent(NodeId(0)), held: vec![kept, stray] });
    assert_eq!(it.containers(app), [kept, unstarted]);
    assert!(it.effects.contains(&Effect::Order(NodeId(0), Order::Stop(stray, GrantSerial(0)))));
}

#[test]
fn a_stale_plan_grants_nothing_that_no_longer_fits_or_is_wanted() {
    let mut it = Harness::with_nodes(1, 2);
    let (first, second) = (it.unmanaged(0), it.unmanaged(0));
    it.ask_any(second, gib(1), 2);
    let stale = it.plan().places.remove(0);
    it.ask_any(first, gib(1), 1);
    it.schedule();
    it.apply(stale.clone());
    assert_eq!([first, second].map(|app| it.containers(app).len()), [1, 1]);
    it.exit(it.containers(first)[0], ExitCode(0));
    it.ask_any(second, gib(1), 0);
    it.apply(stale);
    assert_eq!(it.containers(second).len(), 1);
}

#[test]
fn unread_grants_come_off_an_ask_unless_it_now_forbids_them() {
    for (relax_locality, pending) in [(true, 1), (false, 3)] {
        let mut it = Harness::with_nodes(1, 2);
        let (app, key) = (it.unmanaged(0), AskKey::new(0, gib(1)));
        it.ask(app, [row(&key, "*", 2, true)]);
        it.schedule();
        it.ask(app, [row(&key, "elsewhere", 3, true), row(&key, "*", 3, relax_locality)]);
        assert_eq!(it.application(app).attempt.asks.pending(), pending);
    }
}

#[test]
fn events_are_numbered_past_32_bits() {
    let mut it = Harness::with_nodes(1, 8);
    let app = it.unmanaged(0);
    let mut facts = it.cluster.facts().clone();
    std::sync::Arc::make_mut(facts.applications.get_mut(&app).unwrap()).attempt.outbox.start =
        Cursor(i32::MAX as u64 - 1);
    it.cluster = Cluster::new(facts);
    it.ask_any(app, gib(1), 5);
    it.schedule();
    it.apply(Acknowledge { attempt: it.application(app).attempt.id, cursor: Cursor(1 << 31) });
    assert_eq!(it.application(app).attempt.outbox.events.len(), 3);
}

#[test]
fn a_submission_is_known_again_by_its_key_or_its_id_for_as_long_as_it_is_in_the_history() {
    let mut it = Harness::with_nodes(1, 8);
    let Reply::Application(reserved) = it.apply(Reserve { user: "u".parse().unwrap() }) else { panic!() };
    let by_id = Submission { id: Some(reserved), ..Default::default() };
    let by_key = Submission { key: Some("k".into()), ..Default::default() };
    let stranger = |submission: &Submission| command::Submit {
        queue: "root.default".parse().unwrap(),
        parent: None,
        user: "other".parse().unwrap(),
        submission: submission.clone().into(),
    };
    assert_eq!(it.try_apply(stranger(&by_id)), Err(Refusal::NotReserved(reserved)));
    let ids = [&by_id, &by_key].map(|submission| it.try_submit(submission.clone()).unwrap());
    assert_ne!(it.apply(stranger(&by_key)), Reply::Application(ids[1]));
    ids.into_iter().for_each(|application| _ = it.apply(Kill { application, diagnostics: String::new() }));
    assert_eq!([&by_id, &by_key].map(|submission| it.try_submit(submission.clone()).unwrap()), ids);
    it.apply(TrimHistory { keep: 0 });
    assert_eq!(it.try_submit(by_id), Err(Refusal::NotReserved(reserved)));
    assert!(it.try_submit(by_key).unwrap() > ids[1]);
}

#[test]
fn a_full_or_unknown_queue_refuses() {
    let mut it = Harness::new("queue = [{ name = 'default', max-applications = 1 }]");
    let to = |queue: &str| Submission { queue: queue.parse().unwrap(), ..Default::default() };
    it.try_submit(to("default")).unwrap();
    assert!(matches!(it.try_submit(to("root.default")), Err(Refusal::QueueFull { limit: 1, .. })));
    assert_eq!(
        it.try_submit(to("etl")).unwrap_err().to_string(),
        "there is no queue etl; the queues are: root.default"
    );
}

#[test]
fn the_checker_finds_an_overcommitted_node() {
    let (it, ..) = running(managed(1, false));
    let mut facts = it.cluster.facts().clone();
    let node = std::sync::Arc::make_mut(&mut facts.nodes[0]);
    (node.own.capacity, node.spec.capacity) = (Resources::new(1, 1), Resources::new(1, 1));
    assert_eq!(Cluster::new(facts).check().iter().map(|it| it.rule).collect::<Vec<_>>(), ["no node is overcommitted"]);
}

#[test]
fn grants_that_a_dead_master_had_not_started_make_room_for_the_next_unless_they_had() {
    let mut it = Harness::with_nodes(1, 3);
    let app = it.try_submit(managed(2, true)).unwrap();
    it.schedule();
    it.register(app);
    it.ask_any(app, gib(1), 2);
    it.schedule();
    let [master, unstarted, reported_late] = it.containers(app).try_into().unwrap();
    it.exit(master, ExitCode(137));
    assert_eq!(it.cluster.orders_for(NodeId(0)).filter(|order| matches!(order, Order::Withdraw(..))).count(), 2);
    it.start(reported_late);
    it.exit(unstarted, ExitCode::KILLED_BY_SERVER);
    assert_eq!(
        (it.cluster.container(reported_late).unwrap().phase, it.unread_exits(app)),
        (Phase::Running, vec![-100])
    );
}
