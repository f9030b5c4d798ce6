//! Gangs, constraints, time limits and packing.

use std::time::Duration;

use hawser_model::*;
use hawser_state::command::{Amend, EditNodes, MoveClock, Place as Grants, Spot};

use crate::harness::*;

pub fn gang(minimum: Option<u32>) -> Terms {
    Terms { gang: Some(Gang { minimum, ..Gang::default() }), ..Terms::default() }
}

fn limited(seconds: u64) -> Terms {
    Terms { time_limit: Some(Duration::from_secs(seconds)), ..Terms::default() }
}

pub fn tagged(tag: &str, constraints: impl Into<Vec<Constraint>>) -> Terms {
    Terms { tags: [tag.into()].into(), constraints: constraints.into(), ..Terms::default() }
}

impl Harness {
    /// A new application, which asks for so many GiB, so many times.
    pub fn wants(&mut self, terms: Terms, groups: &[(u64, u32)]) -> ApplicationId {
        let id = self.unmanaged(0);
        self.ask_on(id, terms, groups);
        id
    }

    pub fn ask_on(&mut self, id: ApplicationId, terms: Terms, groups: &[(u64, u32)]) {
        let rows = (0..)
            .zip(groups)
            .map(|(at, &(size, count))| row(&AskKey::new(at, gib(size)).on(terms.clone()), "*", count, true));
        self.ask(id, Vec::from_iter(rows));
        self.settle();
    }

    pub fn held(&self, id: ApplicationId) -> usize {
        self.containers(id).len()
    }

    pub fn end_all(&mut self, id: ApplicationId) {
        self.containers(id).into_iter().for_each(|it| self.exit(it, ExitCode::SUCCESS));
        self.settle();
    }

    pub fn pass(&mut self, seconds: u64) {
        self.now.0 += seconds * 1000;
        self.settle();
    }

    fn expected_in(&self, id: ApplicationId) -> Option<u64> {
        let conditions = hawser_scheduler::Conditions { now: self.now, silent: &self.silent };
        let why = self.scheduler.borrow().explain(&self.cluster, self.application(id), conditions)?;
        Some(why.expected_at?.since(self.now).as_secs())
    }
}

#[test]
fn two_gangs_that_each_need_most_of_the_cluster_run_one_after_the_other() {
    let mut it = Harness::with_nodes(5, 4);
    let [first, second] = [(); 2].map(|()| it.unmanaged(0));
    for id in [first, second] {
        it.ask(
            id,
            [(0, 2, 2), (1, 1, 8)]
                .map(|(at, size, count)| row(&AskKey::new(at, gib(size)).on(gang(None)), "*", count, true)),
        );
    }
    assert_eq!(it.plan().places.len(), 1);
    // That plan is not applied, so it must not be remembered.
    it.scheduler.take();
    it.settle();
    assert_eq!((it.held(first), it.held(second)), (10, 0));
    assert!(it.why(second).starts_with("its gang needs 10 containers at once, and has reserved"), "{}", it.why(second));
    it.end_all(first);
    assert_eq!(it.held(second), 10);
}

#[test]
fn a_gang_takes_what_fits_from_its_minimum_up_in_the_order_of_its_keys_and_drops_the_rest() {
    let mut it = Harness::with_nodes(2, 4);
    let id = it.wants(gang(Some(4)), &[(2, 2), (1, 8)]);
    assert_eq!(
        (it.application(id).used.memory_mb, it.held(id), it.application(id).attempt.asks.pending()),
        (8192, 6, 0)
    );
    // A master that has not heard asks again.
    it.ask_on(id, gang(Some(4)), &[(2, 2), (1, 8)]);
    assert_eq!(it.application(id).attempt.asks.pending(), 0);
}

#[test]
fn a_gang_with_one_stale_spot_or_too_few_gets_nothing() {
    let mut it = Harness::with_nodes(2, 2);
    let (id, key) = (it.unmanaged(0), AskKey::new(0, gib(1)).on(gang(None)));
    it.ask(id, [row(&key, "*", 3, true)]);
    for nodes in [&[0, 0, 0][..], &[0, 1], &[], &[0, 0, 1, 1]] {
        let spots = nodes.iter().map(|&node| Spot { node: NodeId(node), locality: Locality::Any }).collect();
        it.apply(Grants { attempt: it.application(id).attempt.id, key: Some(key.clone().into()), spots });
        assert_eq!((it.held(id), it.application(id).attempt.asks.pending()), (0, 3));
    }
}

#[test]
fn a_gang_that_can_never_fit_keeps_no_room_says_so_and_times_out() {
    let mut it = Harness::with_nodes(2, 4);
    let timeout = Some(Duration::from_secs(30));
    let id = it.wants(Terms { gang: Some(Gang { timeout, ..Gang::default() }), ..Terms::default() }, &[(1, 9)]);
    let other = it.wants(Terms::default(), &[(1, 7)]);
    assert_eq!((it.held(other), it.plan().again_in), (7, timeout));
    assert!(it.why(id).ends_with("even if every task ended"), "{}", it.why(id));
    it.pass(30);
    let attempt = &it.application(id).attempt;
    assert_eq!((attempt.asks.pending(), attempt.outbox.events.len()), (0, 1));
}

#[test]
fn a_gang_that_is_at_odds_with_itself_is_refused() {
    let mut it = Harness::with_nodes(2, 4);
    let (id, key) = (it.unmanaged(0), |terms| AskKey::new(0, gib(1)).on(terms));
    for (asks, cause) in [
        (vec![row(&key(gang(Some(3))), "*", 2, true)], "below its own minimum"),
        (vec![row(&key(gang(None)), "*", 2001, true)], "at most 2000"),
        (vec![row(&key(gang(None)), "n0", 1, true)], "names no nodes"),
        (vec![row(&key(gang(None)), "*", 1, true), row(&key(gang(Some(1))), "*", 1, true)], "differ in its minimum"),
    ] {
        let (attempt, change) = (it.application(id).attempt.id, Change { sequence: 1, asks, ..Change::default() });
        let refusal = it.cluster.apply(it.now, Amend { attempt, cursor: Cursor(0), change }.into(), &mut Vec::new());
        assert!(refusal.as_ref().is_err_and(|it| it.to_string().contains(cause)), "{refusal:?}");
    }
}

#[test]
fn a_stream_of_small_jobs_cannot_starve_a_gang_even_beside_one_that_never_ends() {
    let mut it = Harness::with_queues("[[queue]]\nname = 'default'\norder = 'fair'", 4, 4);
    it.wants(Terms::default(), &[(1, 1)]);
    it.pass(1000);
    let small = it.wants(Terms::default(), &[(1, 10_000)]);
    let id = it.wants(gang(None), &[(4, 3)]);
    let is_granted = (0..200).any(|_| {
        it.exit(it.containers(small)[0], ExitCode::SUCCESS);
        it.read(small);
        it.pass(2);
        it.held(id) == 3
    });
    assert!(is_granted, "{}", it.why(id));
}

#[test]
fn a_second_master_does_not_take_the_room_that_the_first_gang_needs() {
    let mut it = Harness::with_queues("[[queue]]\nname = 'default'\nmaster-share = 'unlimited'", 2, 4);
    let submission = Submission { needs: Some(gib(2).into()), needs_at_once: 3, ..managed(1, false) };
    let ids = [(); 3].map(|()| it.try_submit(submission.clone()).unwrap());
    it.settle();
    assert_eq!(ids.map(|id| it.placed(id)), ["n0", "n0", ""]);
    assert!(it.why(ids[2]).contains("could not hold 3 of its tasks at once"), "{}", it.why(ids[2]));
}

#[test]
fn reserved_room_is_lent_only_to_what_will_be_gone_in_time() {
    let mut it = Harness::with_nodes(2, 4);
    let running = it.wants(limited(100), &[(2, 2)]);
    let id = it.wants(gang(None), &[(4, 2)]);
    assert_eq!(it.expected_in(id), Some(100));
    it.pass(40);
    let others = [Terms::default(), limited(61), limited(60), Terms { gang: gang(None).gang, ..limited(60) }];
    let others = others.map(|terms| it.wants(terms, &[(1, 2)]));
    assert_eq!((others.map(|id| it.held(id)), it.expected_in(id)), ([0, 0, 2, 2], Some(60)));

    it.pass(60);
    for id in [running, others[2], others[3]] {
        it.containers(id).into_iter().for_each(|container| it.exit(container, ExitCode::KILLED_BY_SERVER));
        assert_eq!(it.unread_exits(id), [-108, -108]);
    }
    it.settle();
    assert_eq!(it.held(id), 2);
}

#[test]
fn a_reservation_whose_time_is_known_does_not_lapse() {
    let mut it = Harness::with_nodes(1, 4);
    it.wants(limited(1000), &[(1, 1)]);
    let (id, other) = (it.wants(gang(None), &[(1, 4)]), it.wants(Terms::default(), &[(1, 1)]));
    (0..30).for_each(|_| it.pass(30));
    assert_eq!((it.held(other), it.expected_in(id)), (0, Some(100)));
}

#[test]
fn a_single_large_ask_lends_its_reservation_too_and_spare_room_is_anyones() {
    let mut it = Harness::with_nodes(1, 8);
    it.wants(limited(100), &[(4, 1)]);
    let large = it.wants(Terms::default(), &[(6, 1)]);
    let [endless, brief] = [Terms::default(), limited(50)].map(|terms| it.wants(terms, &[(1, 4)]));
    assert_eq!((it.held(endless), it.held(brief), it.expected_in(large)), (2, 2, Some(100)));
}

#[test]
fn constraints_hold_within_one_plan_and_from_plan_to_plan() {
    let mut it = Harness::with_nodes(4, 4);
    let two = std::num::NonZeroU32::new(2).unwrap();
    let apart = it.wants(tagged("a", [Constraint::at_most(std::num::NonZeroU32::MIN, Scope::Node, "a")]), &[(1, 5)]);
    assert_eq!(it.placed(apart), "n0 n1 n2 n3");
    assert_eq!(
        it.why(apart),
        "no node fits 1 GiB, 1 vcore: 4 ruled out by a constraint; it wants a node with no \"a\""
    );
    it.exit(it.containers(apart)[0], ExitCode::SUCCESS);
    it.settle();
    assert_eq!(it.placed(apart), "n0 n1 n2 n3");

    let by_rack = it.wants(tagged("a", [Constraint::at_most(two, Scope::Rack, "a")]), &[(1, 9)]);
    assert_eq!(it.placed(by_rack), "n0 n1 n2 n3");
    let db = it.wants(tagged("db", [Constraint::together(Scope::Node, "db")]), &[(1, 1)]);
    assert_eq!(it.placed(db), "n0");
    let near = it.wants(tagged("x", [Constraint::near(Scope::Node, "db")]), &[(1, 2)]);
    let far = it.wants(tagged("x", [Constraint::away_from(Scope::Rack, "db")]), &[(1, 9)]);
    assert_eq!([near, far].map(|id| it.placed(id)), ["n0", "n2 n2 n3 n3"]);
}

#[test]
fn a_gang_that_must_be_together_finds_the_node_or_rack_that_holds_it_all() {
    for (scope, count, expected) in [(Scope::Node, 4, "big big big big"), (Scope::Rack, 7, "b b b big big big big")] {
        let mut it = Harness::new("");
        // The node with most free memory is short of cores.
        for (name, rack, memory, vcores) in [("a", "/one", 64, 3), ("b", "/two", 8, 3), ("big", "/two", 8, 4)] {
            it.join(spec(name, rack, Resources::new(memory * 1024, vcores)));
        }
        let id =
            it.wants(Terms { gang: gang(None).gang, ..tagged("t", [Constraint::together(scope, "t")]) }, &[(1, count)]);
        assert_eq!(it.placed(id), expected);
    }
}

#[test]
fn attributes_choose_nodes() {
    let mut it = Harness::new("");
    for (name, model) in [("a", Some("A100")), ("b", Some("T4")), ("c", None)] {
        let attributes = model.map(|model| ("gpu".into(), model.into())).into_iter().collect();
        it.join(NodeSpec { attributes, ..spec(name, "/r", Resources::new(1024, 1)) });
    }
    for (values, is_negated, expected) in [(&["T4", "L4"][..], false, "b"), (&[], false, "a b"), (&["T4"], true, "a c")]
    {
        let test =
            AttributeTest { name: "gpu".into(), values: values.iter().map(|it| it.to_string()).collect(), is_negated };
        let id = it.wants(tagged("t", [Constraint::Attribute(test)]), &[(1, 3)]);
        assert_eq!(it.placed(id), expected);
        it.apply(hawser_state::command::Kill { application: id, diagnostics: String::new() });
        it.end_all(id);
    }
}

#[test]
fn packing_leaves_nodes_whole_and_keeps_plain_tasks_off_gpus() {
    for (placement, expected) in [("spread", "g0 g1 plain"), ("pack", "plain plain plain")] {
        let mut it = Harness::new(&format!("[[queue]]\nname = 'default'\nplacement = '{placement}'"));
        for (name, gpus) in [("g0", 8), ("plain", 0), ("g1", 8)] {
            it.join(spec(name, "/r", Resources::new(4096, 4).with(Resources::GPU, gpus)));
        }
        let id = it.wants(Terms::default(), &[(1, 3)]);
        assert_eq!(it.placed(id), expected);
    }
}

#[test]
fn preemption_takes_a_gang_whole_and_makes_room_for_a_whole_one_or_not_at_all() {
    let queues = "preempt = true\npreempt-warning = '0s'\n[[queue]]\nname = 'a'\nguarantee = '50%'\n[[queue]]\nname = 'b'\nguarantee = '50%'";
    let gang_in = |it: &mut Harness, queue: &str, terms, count| {
        let id = it.try_submit(Submission { queue: queue.parse().unwrap(), ..Default::default() }).unwrap();
        it.register(id);
        it.ask_on(id, terms, &[(1, count)]);
        (0..3).for_each(|_| it.pass(10));
        id
    };
    for (victims, claimed, stopped) in [(gang(None), 1, 8), (Terms::default(), 4, 4), (Terms::default(), 5, 0)] {
        let mut it = Harness::with_queues(queues, 2, 4);
        let (borrower, owed) = (gang_in(&mut it, "a", victims, 8), gang_in(&mut it, "b", gang(None), claimed));
        let warned = Vec::from_iter(it.cluster.index().warned.iter().copied());
        assert_eq!((it.held(borrower), warned.len()), (8, stopped));
        it.read(borrower);
        it.ask_on(borrower, Terms::default(), &[(1, 100)]);
        for container in warned {
            it.exit(container, ExitCode::KILLED_BY_SERVER);
            it.settle();
        }
        assert_eq!(it.held(owed), if stopped > 0 { claimed as usize } else { 0 });
    }
}

#[test]
fn whatever_is_being_timed_keeps_the_time_that_it_has_left_when_the_clock_jumps() {
    const YEAR_MS: u64 = 365 * 86_400_000;
    let minute = Duration::from_secs(60);
    for jumps_to in [0, 2 * YEAR_MS] {
        let mut it = Harness::with_nodes(2, 8);
        it.now = UnixMs(YEAR_MS);
        let running = it.wants(limited(60), &[(8, 1)]);
        let impatient = Gang { timeout: Some(minute), ..Gang::default() };
        let waiting = it.wants(Terms { gang: Some(impatient), ..Terms::default() }, &[(8, 2)]);
        let mortal = it.try_submit(Submission { lifetime: Some(minute), ..Submission::default() }).unwrap();
        let nodes = Vec::from_iter(it.cluster.facts().nodes.iter().map(|node| node.spec.name.clone()));
        for (node, within) in nodes.into_iter().zip([minute, Drain::UNLIMITED]) {
            let edit = NodeEdit::Drain { within: Some(within), reason: String::new() };
            it.apply(EditNodes { nodes: vec![node], edit });
        }
        it.pass(20);
        let (from, used) = (it.now, it.application(running).meter.read(it.now));
        it.now = UnixMs(jumps_to + 100_000);
        it.apply(MoveClock { from });

        let due = it.now.after(Duration::from_secs(40));
        assert_eq!(it.application(mortal).deadline, Some(due));
        assert_eq!(it.application(running).meter.read(it.now), used);
        let drains = it.cluster.facts().nodes.iter().map(|node| node.drain.as_ref().unwrap().deadline);
        assert_eq!(Vec::from_iter(drains), [due, UnixMs(u64::MAX)]);
        let goes_on = |it: &Harness| {
            let phase = it.application(running).containers.values().next().map(|container| container.phase);
            (phase == Some(hawser_state::Phase::Granted), it.application(waiting).attempt.asks.pending() == 2)
        };
        it.pass(39);
        assert_eq!(goes_on(&it), (true, true));
        it.pass(1);
        assert_eq!(goes_on(&it), (false, false));
    }
}
