//! Gangs among masters, and under the limits of queues and users.

use std::time::Duration;

use hawser_model::*;

use crate::gangs::{gang, tagged};
use crate::harness::*;

const ANY_MASTERS: &str = "[[queue]]\nname = 'default'\nmaster-share = 'unlimited'";

fn job(size: u64, count: u32, terms: &Terms) -> Submission {
    let needs_terms = Some(terms.clone());
    Submission { needs: Some(gib(size).into()), needs_at_once: count, needs_terms, ..managed(1, false) }
}

fn together(scope: Scope, minimum: Option<u32>) -> Terms {
    Terms { gang: gang(minimum).gang, ..tagged("t", [Constraint::together(scope, "t")]) }
}

impl Harness {
    fn submit_and_settle(&mut self, submission: Submission) -> ApplicationId {
        let id = self.try_submit(submission).unwrap();
        self.settle();
        id
    }

    /// Its master must have been granted.
    fn run_master(&mut self, id: ApplicationId, terms: Terms, groups: &[(u64, u32)]) {
        self.start(self.containers(id)[0]);
        self.register(id);
        self.ask_on(id, terms, groups);
    }
}

#[test]
fn a_stream_of_small_jobs_with_masters_on_every_node_cannot_starve_a_gang() {
    let mut it = Harness::with_queues(ANY_MASTERS, 3, 8);
    let small = || job(1, 0, &Terms::default());
    let mut stream = std::collections::VecDeque::from_iter((0..6).map(|_| it.submit_and_settle(small())));
    let id = it.submit_and_settle(job(8, 2, &gang(None)));
    assert_eq!(it.held(id), 1, "{}", it.why(id));
    it.run_master(id, gang(None), &[(8, 2)]);
    for _ in 0..6 {
        stream.push_back(it.submit_and_settle(small()));
        it.end_all(stream.pop_front().unwrap());
        it.pass(2);
    }
    assert_eq!(it.held(id), 3, "{}", it.why(id));
}

#[test]
fn a_second_master_does_not_take_what_the_first_gang_needs_of_a_queues_maximum() {
    let mut it = Harness::with_queues(&format!("{ANY_MASTERS}\nmaximum = 'memory=5G'"), 3, 4);
    let [first, second] = [(); 2].map(|()| it.submit_and_settle(job(1, 4, &gang(None))));
    it.run_master(first, gang(None), &[(1, 4)]);
    assert_eq!((it.held(first), it.held(second)), (5, 0));
    it.end_all(first);
    assert_eq!(it.held(second), 1);
    let too_large = it.submit_and_settle(job(1, 5, &gang(None)));
    assert!(it.why(too_large).contains("has no room for 6 GiB"), "{}", it.why(too_large));
}

#[test]
fn masters_leave_the_room_that_meets_their_tasks_constraints() {
    let mut it = Harness::with_queues(ANY_MASTERS, 3, 4);
    let ids = [(); 3].map(|()| it.submit_and_settle(job(2, 2, &together(Scope::Node, None))));
    it.run_master(ids[2], together(Scope::Node, None), &[(2, 2)]);
    assert_eq!(it.held(ids[2]), 3, "{}", it.why(ids[2]));

    let mut it = Harness::with_queues(ANY_MASTERS, 2, 4);
    let mut large = spec("large", "/r9", Resources::new(8192, 8));
    large.attributes.insert("big".into(), "1".into());
    it.join(large);
    let test = AttributeTest { name: "big".into(), values: [].into(), is_negated: false };
    let terms = tagged("t", [Constraint::Attribute(test)]);
    let id = it.submit_and_settle(job(4, 2, &Terms { gang: gang(None).gang, ..terms }));
    assert_ne!(it.placed(id), "large");
}

#[test]
fn a_gang_that_cannot_fit_has_a_master_only_if_it_will_give_up() {
    let mut it = Harness::with_queues(ANY_MASTERS, 2, 4);
    let impatient = Gang { timeout: Some(Duration::from_secs(2)), ..Gang::default() };
    let terms = [gang(None), Terms { gang: Some(impatient), ..Terms::default() }];
    let ids = terms.map(|terms| it.submit_and_settle(job(1, 20, &terms)));
    assert_eq!(ids.map(|id| it.held(id)), [0, 1]);
}

#[test]
fn a_gang_keeps_to_the_user_limit_as_its_containers_would_one_by_one() {
    let queues =
        "[[queue]]\nname = 'default'\nguarantee = '25%'\nuser-factor = 1\n[[queue]]\nname = 'b'\nguarantee = '75%'";
    for (terms, count, held) in
        [(Terms::default(), 10, 4), (gang(Some(1)), 10, 4), (gang(None), 4, 4), (gang(None), 5, 0)]
    {
        let mut it = Harness::with_queues(queues, 3, 4);
        let id = it.wants(terms, &[(1, count)]);
        assert_eq!(it.held(id), held);
        assert!(held > 0 || it.why(id).ends_with("that one user may have"), "{}", it.why(id));
    }
}

#[test]
fn a_gang_with_a_minimum_takes_the_rack_that_holds_most_of_it() {
    let mut it = Harness::with_nodes(4, 4);
    it.join(spec("more", "/r1", Resources::new(4096, 4)));
    let id = it.wants(together(Scope::Rack, Some(2)), &[(1, 20)]);
    assert_eq!(it.held(id), 12);
}

#[test]
fn preemption_makes_room_in_a_rack_that_can_hold_the_whole_gang() {
    let queues =
        "preempt = true\n[[queue]]\nname = 'default'\nguarantee = '10%'\n[[queue]]\nname = 'b'\nguarantee = '90%'";
    let mut it = Harness::with_queues(queues, 2, 4);
    let borrower = it.wants(Terms::default(), &[(1, 12)]);
    // Its containers are the newest, and so the first to be taken.
    it.join(spec("alone", "/a", Resources::new(4096, 4)));
    it.settle();
    let id = it.try_submit(Submission { queue: "b".parse().unwrap(), ..Default::default() }).unwrap();
    it.register(id);
    it.ask_on(id, together(Scope::Rack, None), &[(1, 6)]);
    it.pass(5);
    assert_eq!((it.held(borrower), it.cluster.index().warned.len()), (12, 6));
}

#[test]
fn a_gang_that_waits_for_tagged_containers_to_end_is_not_called_hopeless() {
    let mut it = Harness::with_nodes(2, 4);
    let other = it.wants(tagged("x", []), &[(1, 2)]);
    let id =
        it.wants(Terms { gang: gang(None).gang, ..tagged("y", [Constraint::away_from(Scope::Rack, "x")]) }, &[(1, 2)]);
    assert!(!it.why(id).contains("even if every task ended"), "{}", it.why(id));
    it.end_all(other);
    assert_eq!(it.held(id), 2);
}
