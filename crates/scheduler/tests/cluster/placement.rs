use std::time::Duration;

use hawser_model::*;
use hawser_scheduler::GRANTS_PER_PLAN;
use hawser_state::{Outbox, Refusal};

use crate::harness::{Harness, gib, managed, row, spec};

#[test]
fn applications_are_served_by_priority_and_then_by_age() {
    let mut it = Harness::with_nodes(1, 4);
    let apps = [it.unmanaged(0), it.unmanaged(0), it.unmanaged(5)];
    apps.into_iter().rev().for_each(|app| it.ask_any(app, gib(1), 3));
    it.schedule();
    assert_eq!(apps.map(|app| it.containers(app).len()), [1, 0, 3]);
    assert_eq!(it.why(apps[1]), "no node fits 1 GiB, 1 vcore: 1 short of memory");
}

#[test]
fn within_an_application_the_lower_priority_number_goes_first() {
    let mut it = Harness::with_nodes(1, 2);
    let app = it.unmanaged(0);
    it.ask(app, [20, 10].map(|priority| row(&AskKey { priority, ..AskKey::new(0, gib(2)) }, "*", 1, true)));
    it.schedule();
    assert_eq!(it.application(app).containers.values().map(|it| it.grant.key.priority).collect::<Vec<_>>(), [10]);
}

#[test]
fn without_reservations_what_does_not_fit_holds_up_nothing_behind_it() {
    let mut it = Harness::with_queues("reserve = false", 1, 4);
    let (large, small) = (it.unmanaged(0), it.unmanaged(0));
    it.ask_any(large, gib(3), 2);
    it.ask_any(small, gib(1), 2);
    it.schedule();
    assert_eq!([large, small].map(|app| it.containers(app).len()), [1, 1]);
}

#[test]
fn containers_spread_over_the_emptiest_nodes() {
    let mut it = Harness::with_nodes(3, 8);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), 6);
    it.schedule();
    assert_eq!(it.placed(app), "n0 n0 n1 n1 n2 n2");
}

#[test]
fn an_ask_takes_its_node_then_its_rack_then_any() {
    for (relax_rack, relax_any, expected) in
        [(true, true, "n0 n2 n2 n3 n3"), (true, false, "n2 n2 n3 n3"), (false, false, "n3 n3")]
    {
        let mut it = Harness::with_nodes(4, 2);
        let (app, key) = (it.unmanaged(0), AskKey::new(0, gib(1)));
        it.ask(app, [row(&key, "n3", 5, true), row(&key, "/r1", 5, relax_rack), row(&key, "*", 5, relax_any)]);
        it.schedule();
        assert_eq!(it.placed(app), expected);
    }
}

#[test]
fn only_the_row_for_any_node_is_a_total() {
    let mut it = Harness::with_nodes(4, 2);
    let (app, key) = (it.unmanaged(0), AskKey::new(0, gib(1)));
    it.ask(app, ["n1", "n2", "/r0", "/r1", "*"].map(|place| row(&key, place, 1, true)));
    it.schedule();
    assert_eq!((it.placed(app).as_str(), it.application(app).attempt.asks.rows()), ("n1", 0));
}

#[test]
fn a_locality_delay_widens_the_search_step_by_step() {
    let mut it = Harness::new("node-delay = '1s'\nrack-delay = '3 heartbeats of 1s'");
    [("n0", "/a"), ("n1", "/a"), ("n2", "/b")].into_iter().for_each(|(name, rack)| it.join(spec(name, rack, gib(1))));
    let (app, key) = (it.unmanaged(0), AskKey::new(0, gib(1)));
    it.ask(app, ["n0", "/a", "*"].map(|place| row(&key, place, 3, true)));
    for expected in ["n0", "n0 n1", "n0 n1 n2"] {
        it.schedule();
        assert_eq!(it.placed(app), expected);
        assert_eq!(it.plan().again_in, (expected.len() < 8).then_some(Duration::from_secs(1)));
        it.now.0 += 1000;
    }
}

#[test]
fn blacklisted_and_silent_nodes_get_nothing() {
    let mut it = Harness::with_nodes(3, 2);
    let (picky, other) = (it.unmanaged(0), it.unmanaged(0));
    it.silent.insert(NodeId(1));
    it.try_change(picky, Change { blacklist_additions: vec!["n0".parse().unwrap()], ..Default::default() }).unwrap();
    [picky, other].into_iter().for_each(|app| it.ask_any(app, gib(1), 3));
    it.schedule();
    assert_eq!([picky, other].map(|app| it.placed(app)), ["n2 n2", "n0 n0"]);
    assert_eq!(it.why(picky), "no node fits 1 GiB, 1 vcore: 1 blacklisted, 1 short of memory, 1 silent");
}

#[test]
fn labels_and_named_resources_choose_nodes() {
    let mut it = Harness::with_nodes(1, 8);
    let label = Some("big".parse().unwrap());
    it.join(spec("gpu", "/r0", Resources::new(4096, 4).with(Resources::GPU, 2)));
    it.join(NodeSpec { partition: label.clone(), ..spec("labelled", "/r0", Resources::new(64 << 10, 64)) });
    let apps = [it.unmanaged(0), it.unmanaged(0), it.unmanaged(0)];
    it.ask_any(apps[0], gib(1).with(Resources::GPU, 1), 3);
    it.ask(apps[1], [row(&AskKey::new(0, Shape { size: gib(1), partition: label }), "*", 1, true)]);
    it.ask_any(apps[2], gib(1), 1);
    it.schedule();
    assert_eq!(apps.map(|app| it.placed(app)), ["gpu gpu", "labelled", "n0"]);
}

#[test]
fn masters_leave_half_the_cluster_to_tasks_but_one_always_runs() {
    for (size, masters) in [(8, 4), (1, 1)] {
        let mut it = Harness::with_nodes(1, size);
        let apps: Vec<_> = (0..6).map(|_| it.try_submit(managed(1, false)).unwrap()).collect();
        assert_eq!(it.schedule(), masters);
        assert!(it.why(apps[5]).starts_with("the queue's masters hold"), "{}", it.why(apps[5]));
    }
}

#[test]
fn an_ask_that_no_node_could_ever_fit_is_refused() {
    let mut it = Harness::with_nodes(1, 4);
    let app = it.unmanaged(0);
    let mut ask = |shape: Shape| {
        it.try_change(app, Change { asks: vec![row(&AskKey::new(0, shape), "*", 1, true)], ..Default::default() })
    };
    assert!(matches!(ask(gib(5).into()), Err(Refusal::NoNodeFits { .. })));
    assert!(matches!(ask(gib(1).with(Resources::GPU, 1).into()), Err(Refusal::NoNodeFits { .. })));
    assert!(matches!(ask(Shape { size: gib(1), partition: "x".parse().ok() }), Err(Refusal::EmptyPartition(_))));
    assert!(matches!(ask(Resources::new(0, 1).into()), Err(Refusal::Invalid(_))));
    let whole_node = Submission { needs: Some(gib(4).into()), ..managed(1, false) };
    assert!(matches!(it.try_submit(whole_node), Err(Refusal::NoRoomBesideMaster { .. })));
}

#[test]
fn a_full_outbox_stops_grants() {
    let mut it = Harness::with_nodes(1, 100_000);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), u32::MAX);
    while it.schedule() == GRANTS_PER_PLAN as u64 {}
    assert_eq!(it.containers(app).len(), Outbox::FULL);
    assert_eq!(it.why(app), "its master has not read its earlier grants");
}

#[test]
fn masters_do_not_take_the_last_node_that_their_tasks_fit() {
    let mut it = Harness::with_nodes(2, 8);
    let whole_node = Submission { needs: Some(gib(8).into()), ..managed(1, false) };
    let apps = [(); 2].map(|()| it.try_submit(whole_node.clone()).unwrap());
    it.schedule();
    assert_eq!(apps.map(|app| it.placed(app)), ["n0", "n0"]);
}

#[test]
fn a_grant_on_a_node_that_has_fallen_silent_is_the_reason_for_the_wait() {
    let mut it = Harness::with_nodes(1, 8);
    let app = it.unmanaged(0);
    it.ask_any(app, gib(1), 1);
    it.schedule();
    it.silent.insert(NodeId(0));
    assert!(it.why(app).starts_with("n0 is silent"));
}
