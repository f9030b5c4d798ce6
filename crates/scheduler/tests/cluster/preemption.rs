//! Taking room back.

use hawser_model::*;
use hawser_state::{Event, Phase, Stage};

use crate::harness::*;
use crate::queues::to;

const ON: &str = "preempt = true\npreempt-interval = '1s'\npreempt-warning = '2s'\n";

impl Harness {
    /// Lets a second pass. Nodes stop what they are told to, and masters ask for it again. Gives what was preempted.
    pub fn tick(&mut self) -> Vec<ContainerId> {
        self.now.0 += 1000;
        self.settle();
        let all = self.cluster.facts().applications.values().flat_map(|it| it.containers.values());
        let stopped =
            Vec::from_iter(all.filter(|it| matches!(it.phase, Phase::Stopping { .. })).map(|it| it.grant.clone()));
        for Grant { id, key, .. } in &stopped {
            self.exit(*id, ExitCode::KILLED_BY_SERVER);
            let attempt = self.cluster.live(id.application()).map(|it| &it.attempt).ok();
            if let Some(attempt) = attempt.filter(|it| it.stage == Stage::Registered) {
                let wanted = attempt.asks.group(key).map_or(0, |it| it.1.total.count);
                self.read(id.application());
                self.ask(id.application(), [row(key, "*", wanted + 1, true)]);
            }
        }
        self.settle();
        stopped.into_iter().map(|grant| grant.id).collect()
    }

    /// Whose containers are preempted in the next seconds.
    fn losers(&mut self) -> Vec<ApplicationId> {
        (0..14).flat_map(|_| self.tick()).map(|container| container.application()).collect()
    }
}

fn halves(more: &str) -> String {
    format!("{ON}queue = [{{name='a', guarantee='50%'{more}}}, {{name='b', guarantee='50%'}}]")
}

#[test]
fn a_master_is_warned_first_and_reprieved_if_the_room_is_found_elsewhere() {
    let mut it = Harness::with_queues(&halves(""), 1, 4);
    let a = it.asker("u", "a", gib(1), 4);
    it.settle();
    let (b, held) = (it.asker("u", "b", gib(1), 2), it.containers(a));
    assert_eq!(it.tick(), []);
    let warned = it
        .application(a)
        .attempt
        .outbox
        .events
        .iter()
        .filter_map(|it| if let Event::Warned(id) = it { Some(*id) } else { None });
    assert_eq!(Vec::from_iter(warned), held[2..]);
    assert_eq!(it.why(b), "containers are being preempted to make room on n0");
    it.exit(held[0], ExitCode::SUCCESS);
    assert_eq!((it.tick(), it.cluster.index().warned.len()), (vec![], 1));
    // A new leader goes by the time of the warning.
    it.scheduler = Default::default();
    assert_eq!(it.tick(), [held[3]]);
    assert_eq!(
        (it.counts([a, b]), it.cluster.container_reports(it.application(a))[3].exit.clone().unwrap().code),
        ([2, 2], ExitCode::PREEMPTED)
    );
}

#[test]
fn only_what_lets_the_ask_fit_within_its_parents_maximum_is_taken() {
    // S15
    let queues =
        "preempt-slack = '10%'\nqueue = [{name='q1', guarantee='20%', maximum='20%'}, {name='q1.a', guarantee='50%'},
        {name='q1.b', guarantee='50%'}, {name='q2', guarantee='40%'}, {name='q3', guarantee='40%'}]";
    let mut it = Harness::with_queues(&format!("{ON}{queues}"), 10, 10);
    let [a, q2, q3] = [("a", 20), ("q2", 30), ("q3", 50)].map(|(queue, count)| it.asker("u", queue, gib(1), count));
    it.settle();
    let b = it.asker("u", "b", gib(1), 10);
    assert_eq!((it.losers(), it.counts([a, b, q2, q3])), (vec![a; 10], [10, 10, 30, 50]));
}

#[test]
fn a_tiny_queue_keeps_what_nobody_else_wants() {
    // S17
    let mut it = Harness::new(&format!(
        "{ON}queue = [{{name='a', guarantee='1%'}}, {{name='b', guarantee='19%'}}, {{name='c', guarantee='80%'}}]"
    ));
    it.join(spec("n", "/r", Resources::new(168 << 10, 48)));
    let app = it.asker("u", "a", gib(1), 20);
    assert_eq!((it.losers(), it.counts([app])), (vec![], [20]));
}

#[test]
fn a_large_ask_empties_one_node_and_one_that_cannot_be_helped_kills_nothing() {
    for (blacklist, lost) in [(vec![], 3), (vec!["n0", "n1", "n2", "n3"], 0)] {
        let mut it = Harness::with_queues(&halves(""), 4, 4);
        let a = it.asker("u", "a", gib(1), 16);
        it.settle();
        let b = it.asker("u", "b", gib(3), 1);
        let blacklist_additions = blacklist.iter().map(|it| it.parse().unwrap()).collect();
        it.try_change(b, Change { blacklist_additions, ..Default::default() }).unwrap();
        assert_eq!((it.losers(), it.counts([b])), (vec![a; lost], [lost / 3]));
    }
}

#[test]
fn masters_go_last_and_lose_no_attempt_by_it() {
    let mut it = Harness::with_queues(
        &format!("{ON}queue = [{{name='a', guarantee='0%'}}, {{name='b', guarantee='100%'}}]"),
        1,
        4,
    );
    let a = it.try_submit(Submission { queue: "a".parse().unwrap(), ..managed(1, false) }).unwrap();
    it.settle();
    it.register(a);
    it.ask_any(a, gib(1), 3);
    it.settle();
    let b = it.asker("u", "b", gib(1), 3);
    assert_eq!((it.losers().len(), it.application(a).attempt.id.number), (3, 1));
    it.read(b);
    it.ask_any(b, gib(1), 1);
    assert_eq!((it.losers(), it.application(a).attempt.id.number, it.counts([b])), (vec![a], 2, [4]));
}

#[test]
fn nothing_is_taken_from_a_queue_that_forbids_it_or_while_preemption_is_off() {
    for queues in [halves(", preemptable=false"), halves("").replace("true", "false")] {
        let mut it = Harness::with_queues(&queues, 1, 4);
        it.asker("u", "a", gib(1), 4);
        it.settle();
        it.asker("u", "b", gib(1), 4);
        assert_eq!(it.losers(), []);
    }
}

#[test]
fn within_a_queue_a_higher_priority_and_a_user_below_the_limit_take_room() {
    let queues = format!("{ON}queue = [{{name='a', guarantee='100%', preempt-within=true, user-minimum='50%'}}]");
    for (user, priority, counts) in [("ann", 0, [10, 0]), ("ann", 1, [2, 8]), ("bob", 0, [6, 4])] {
        let mut it = Harness::with_queues(&queues, 1, 10);
        let first = it.asker("ann", "a", gib(1), 20);
        it.settle();
        let second = it.try_submit_as(user, Submission { priority, ..to("a") }).unwrap();
        it.register(second);
        it.ask_any(second, gib(1), 8);
        it.losers();
        assert_eq!(it.counts([first, second]), counts, "{user} {priority}");
    }
}

#[test]
fn leaves_whose_minimums_cannot_both_be_met_leave_each_other_alone() {
    let queues = "queue = [{name='root', minimum-timeout='0s'}, {name='a', order='fair', minimum='60%'},
        {name='b', order='fair', minimum='60%'}]";
    let mut it = Harness::with_queues(&format!("{ON}{queues}"), 2, 10);
    let apps = [("a", 1), ("b", 1), ("a", 20), ("b", 20)].map(|(queue, count)| it.asker("u", queue, gib(1), count));
    assert_eq!((it.losers(), it.counts(apps)), (vec![], [1, 1, 9, 9]));
}

#[test]
fn a_leaf_keeps_its_minimum_whichever_of_its_applications_holds_it() {
    let queues = "queue = [{name='root', fair-timeout='0s', fair-threshold='100%'}, {name='a', minimum='40%'},
        {name='b'}, {name='c'}]";
    let mut it = Harness::with_queues(&format!("{ON}{queues}"), 2, 10);
    let [first, second, b] = [("a", 1), ("a", 9), ("b", 10)].map(|(queue, count)| it.asker("u", queue, gib(1), count));
    it.settle();
    it.set_queues(&format!("{ON}{}", queues.replace("'b'", "'b', preemptable=false"))).unwrap();
    let c = it.asker("u", "c", gib(1), 10);
    assert_eq!((it.losers(), it.counts([first, second, b, c])), (vec![second; 2], [1, 7, 10, 2]));
}

#[test]
fn an_ask_that_nobody_owes_room_does_not_hide_one_of_the_same_size_that_is_owed() {
    let queues = "queue = [{name='p', guarantee='50%'}, {name='p.x', guarantee='50%'},
        {name='p.hog', guarantee='50%', preemptable=false},
        {name='q', guarantee='50%'}, {name='q.y', guarantee='50%'}, {name='q.z', guarantee='50%'}]";
    let mut it = Harness::with_queues(&format!("{ON}{queues}"), 2, 10);
    let [hog, y] = ["hog", "y"].map(|queue| it.asker("u", queue, gib(1), 10));
    it.settle();
    let [x, z] = ["x", "z"].map(|queue| it.asker("u", queue, gib(1), 4));
    assert_eq!((it.losers(), it.counts([hog, x, y, z])), (vec![y; 4], [10, 0, 6, 4]));
}

#[test]
fn priority_takes_from_another_user_only_if_the_file_says_so() {
    for (by_priority, user, counts) in [(false, "ann", [2, 8]), (false, "bob", [10, 0]), (true, "bob", [2, 8])] {
        let queues = "queue = [{name='a', guarantee='100%', preempt-within=true}]";
        let mut it = Harness::with_queues(&format!("{ON}preempt-by-priority = {by_priority}\n{queues}"), 1, 10);
        let first = it.asker("ann", "a", gib(1), 20);
        it.settle();
        let second = it.try_submit_as(user, Submission { priority: 5, ..to("a") }).unwrap();
        it.register(second);
        it.ask_any(second, gib(1), 8);
        it.losers();
        assert_eq!(it.counts([first, second]), counts, "{by_priority} {user}");
    }
}
