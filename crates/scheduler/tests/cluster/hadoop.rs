//! What the state does for Hadoop's masters and for stock NodeManagers.

use std::time::Duration;

use hawser_model::*;
use hawser_state::command::{Acknowledge, Amend, AskResize, Cleared, Kill, RenewToken};
use hawser_state::{Event, Order, ResizeFault};

use crate::harness::*;

fn master(it: &mut Harness) -> ApplicationId {
    let id = it.try_submit(for_hadoop(Submission::default())).unwrap();
    it.register(id);
    id
}

fn resize(it: &mut Harness, container: ContainerId, version: u32, gibibytes: u64, grows: bool) {
    let attempt = &it.application(container.application()).attempt;
    let resizes = vec![Resize { container, version, size: gib(gibibytes), grows }];
    it.apply(AskResize { attempt: attempt.id, cursor: attempt.outbox.start, resizes });
}

#[test]
fn changes_are_ordered_by_their_cursors_and_one_that_is_sent_again_may_hold_more() {
    let mut it = Harness::with_nodes(0, 0);
    let id = master(&mut it);
    let mut ask = |cursor, count| {
        let asks = vec![row(&AskKey::new(0, gib(1)), "*", count, true)];
        let change = Change { sequence: 1, asks, ..Default::default() };
        it.apply(Amend { attempt: it.application(id).attempt.id, cursor: Cursor(cursor), change });
        let attempt = &it.application(id).attempt;
        (attempt.asks.pending(), attempt.outbox.end().0)
    };
    assert_eq!([ask(0, 3), ask(0, 4), ask(1, 1), ask(0, 4)], [(3, 1), (4, 1), (1, 2), (1, 2)]);
}

#[test]
fn a_container_shrinks_at_once_and_grows_when_its_own_node_has_room() {
    let mut it = Harness::with_nodes(1, 4);
    let id = master(&mut it);
    it.ask_any(id, gib(2), 2);
    it.schedule();
    let [first, second] = it.containers(id)[..] else { panic!() };
    let state =
        |it: &Harness, id| it.cluster.container(id).map(|it| (it.grant.key.shape.size.memory_mb, it.grant.version));

    resize(&mut it, first, 0, 3, true);
    it.schedule();
    assert_eq!(
        (state(&it, first), it.why(id)),
        (Some((2048, 0)), format!("{first} is to grow, and its node has no room"))
    );
    for _sent_twice in 0..2 {
        resize(&mut it, second, 0, 1, false);
    }
    it.schedule();
    assert_eq!((state(&it, first), state(&it, second)), (Some((3072, 1)), Some((1024, 1))));

    resize(&mut it, first, 0, 1, false);
    resize(&mut it, first, 1, 5, true);
    resize(&mut it, first, 1, 4, false);
    let events = it.application(id).attempt.outbox.events.iter();
    let faults = events.filter_map(|event| if let Event::ResizeRefused(it) = event { Some(it.fault) } else { None });
    assert_eq!(Vec::from_iter(faults), [ResizeFault::WrongVersion, ResizeFault::OutOfRange, ResizeFault::OutOfRange]);
}

#[test]
fn a_master_grows_past_the_masters_share_only_when_it_is_alone() {
    let mut it = Harness::with_queues("queue = [{name='default', master-share='20%'}]", 1, 10);
    let [id, other] = [(); 2].map(|()| it.try_submit(for_hadoop(managed(1, false))).unwrap());
    it.settle();
    it.register(id);
    let container = it.containers(id)[0];
    let size_once_settled = |it: &mut Harness| {
        it.settle();
        it.cluster.container(container).unwrap().grant.key.shape.size.clone()
    };
    resize(&mut it, container, 0, 4, true);
    assert_eq!(size_once_settled(&mut it), gib(1));
    it.end(other);
    assert_eq!(size_once_settled(&mut it), gib(4));
}

#[test]
fn a_token_holds_until_its_master_has_read_the_next() {
    let mut it = Harness::with_nodes(0, 0);
    let id = master(&mut it);
    let attempt = it.application(id).attempt.id;
    let tokens =
        |it: &Harness| (it.application(id).attempt.oldest_token(), it.application(id).attempt.renewal.generation);
    for generation in [1, 1, 2] {
        it.apply(RenewToken { attempt, generation });
        assert_eq!(tokens(&it), (0, 1));
    }
    it.apply(Acknowledge { attempt, cursor: Cursor(1) });
    assert_eq!(tokens(&it), (1, 1));
}

#[test]
fn failures_outside_the_window_use_up_no_attempt() {
    let mut it = Harness::with_nodes(1, 4);
    let mut submission = managed(2, false);
    submission.master.as_mut().unwrap().failure_window = Some(Duration::from_secs(10));
    let id = it.try_submit(submission).unwrap();
    for pause_ms in [0, 11_000, 11_000, 9000] {
        it.now.0 += pause_ms;
        it.schedule();
        it.exit(it.containers(id)[0], ExitCode(1));
    }
    let record = it.record(id).unwrap();
    assert_eq!(Vec::from_iter(record.attempts.iter().map(|it| it.state)), [AttemptState::Failed; 4]);
}

#[test]
fn a_stock_node_runs_only_hadoops_work_and_is_told_to_clear_it_until_it_has() {
    let mut it = Harness::with_nodes(0, 0);
    it.join(NodeSpec { stock: Some(NodeManager { web_port: 1 }), ..spec("stock", "/r", Resources::new(4096, 4)) });
    let (native, id, node) = (it.unmanaged(0), master(&mut it), NodeId(0));
    [native, id].into_iter().for_each(|id| it.ask_any(id, gib(1), 2));
    it.schedule();
    assert_eq!((it.placed(native), it.placed(id)), ("".into(), "stock stock".into()));
    assert!(it.why(native).ends_with("1 only for Hadoop's applications"));

    let [running, unused] = it.containers(id)[..] else { panic!() };
    it.start(running);
    it.try_change(id, Change { releases: vec![running, unused], ..Default::default() }).unwrap();
    assert_eq!((it.containers(id), it.unread_exits(id)), (vec![running], vec![-100]));

    it.now.0 += 2000;
    it.apply(Kill { application: id, diagnostics: String::new() });
    it.exit(running, ExitCode::KILLED_BY_SERVER);
    assert_eq!(it.record(id).unwrap().report.usage, Usage { memory_mb_ms: 1024 * 2000, vcore_ms: 2000 });
    assert_eq!(Vec::from_iter(it.cluster.orders_for(node)), [Order::Clear(id)]);
    it.apply(Cleared { agent: it.agent(node), applications: vec![id] });
    assert_eq!(it.cluster.orders_for(node).count(), 0);
}

#[test]
fn a_new_master_hears_of_the_last_ones_containers_only_if_it_keeps_them() {
    for (keeps, heard) in [(false, vec![]), (true, vec![1, 2])] {
        let mut it = Harness::with_nodes(1, 4);
        let id = it.try_submit(for_hadoop(managed(2, keeps))).unwrap();
        it.schedule();
        it.register(id);
        it.ask_any(id, gib(1), 2);
        it.schedule();
        let [master, before, after] = it.containers(id)[..] else { panic!() };
        it.start(after);
        [(before, 1), (master, 1), (after, 2)]
            .into_iter()
            .for_each(|(container, code)| it.exit(container, ExitCode(code)));
        assert_eq!(it.unread_exits(id), heard);
    }
}
