//! Shares, limits, and changes to the queues.

use std::sync::Arc;

use hawser_model::*;
use hawser_scheduler::headroom;
use hawser_state::Refusal;
use hawser_state::command::{Adjust, Adjustment, Kill, SetQueues};

use crate::harness::*;

impl Harness {
    /// An unmanaged master that has asked.
    pub fn asker(&mut self, user: &str, queue: &str, size: Resources, count: u32) -> ApplicationId {
        let id = self.try_submit_as(user, to(queue)).unwrap();
        self.register(id);
        self.ask_any(id, size, count);
        id
    }

    pub fn counts<const N: usize>(&self, ids: [ApplicationId; N]) -> [usize; N] {
        ids.map(|id| self.containers(id).len())
    }

    pub fn set_queues(&mut self, toml: &str) -> Result<(), Refusal> {
        self.try_apply(SetQueues { queues: Arc::new(tree(toml)), replaces: self.cluster.facts().queues_version })
            .map(drop)
    }

    pub fn end(&mut self, application: ApplicationId) {
        let held = self.containers(application);
        self.apply(Kill { application, diagnostics: String::new() });
        held.into_iter().for_each(|container| self.exit(container, ExitCode::KILLED_BY_SERVER));
    }
}

pub fn to(queue: &str) -> Submission {
    Submission { queue: queue.parse().unwrap(), ..Default::default() }
}

#[test]
fn a_queue_borrows_up_to_its_maximum_and_is_told_how_much_is_left() {
    let mut it = Harness::with_queues(
        "queue = [{name='a', guarantee='20%', maximum='50%'}, {name='b', guarantee='80%'}]",
        2,
        10,
    );
    let a = it.asker("u", "a", gib(1), 4);
    it.settle();
    assert_eq!(headroom(&it.cluster, it.application(a)), Resources::new(6 * 1024, 6));
    it.ask_any(a, gib(1), 100);
    it.settle();
    assert_eq!(it.counts([a]), [10]);
    assert!(it.why(a).starts_with("queue root.a holds 10 GiB, 10 vcores of its maximum of 10 GiB"), "{}", it.why(a));
    // It has been passed over as stalled, and must be looked at again when its maximum grows with the cluster.
    it.join(spec("late", "/r", Resources::new(4096, 4)));
    it.settle();
    assert_eq!(it.counts([a]), [12]);
}

#[test]
fn a_queue_of_higher_priority_reaches_its_guarantee_first() {
    let queues = "queue = [{name='root', order='priority'}, {name='a', guarantee='50%'}, {name='b', guarantee='50%', priority=1}]";
    let mut it = Harness::with_queues(queues, 1, 8);
    let apps = ["a", "b"].map(|queue| it.asker("u", queue, gib(1), 100));
    it.settle();
    assert_eq!(it.counts(apps), [4, 4]);
    it.join(spec("more", "/r", Resources::new(2048, 2)));
    it.containers(apps[1]).into_iter().take(2).for_each(|container| it.exit(container, ExitCode::SUCCESS));
    assert_eq!(it.plan().places[0].attempt.application, apps[1]);
}

#[test]
fn users_share_a_queue_by_their_weights() {
    let mut it = Harness::with_queues("queue = [{name='a', user-minimum='10%', user-weight={bob=3}}]", 4, 10);
    let apps = ["alice", "bob"].map(|user| it.asker(user, "a", Resources::new(1024, 1), 100));
    it.settle();
    assert_eq!(it.counts(apps), [10, 30]);
}

#[test]
fn masters_wait_for_their_share_by_whichever_resource_binds() {
    // S12
    let mut it = Harness::new("preempt = true\nqueue = [{name='default', order='fair', fair-timeout='0s'}]");
    it.join(spec("n", "/r", Resources::new(32 << 10, 8)));
    let mut apps = Vec::from_iter((0..20).map(|_| it.try_submit(managed(1, false)).unwrap()));
    while !apps.is_empty() {
        it.now.0 += 60_000;
        it.settle();
        let running = Vec::from_iter(apps.extract_if(.., |id| it.containers(*id).len() == 1));
        assert_eq!(running.len(), 4);
        for &id in &running {
            it.register(id);
            it.ask_any(id, gib(1), 1);
        }
        it.settle();
        assert!(running.iter().all(|&id| it.containers(id).len() == 2) && it.cluster.index().warned.is_empty());
        running.into_iter().for_each(|id| it.end(id));
    }
}

#[test]
fn one_master_runs_however_small_the_share_and_the_next_is_told_why_not() {
    // S13
    let mut it = Harness::with_queues("queue = [{name='default', master-share='10%'}]", 1, 10);
    let mut large = managed(1, false);
    large.master.as_mut().unwrap().shape = gib(2).into();
    let apps = [(); 2].map(|()| it.try_submit(large.clone()).unwrap());
    it.settle();
    assert_eq!(
        it.why(apps[1]),
        "the queue's masters hold 2 GiB, 1 vcore of their share of 1 GiB, 1 vcore, and its own needs 2 GiB, 1 vcore"
    );
    it.end(apps[0]);
    assert_eq!(it.schedule(), 1);
}

#[test]
fn huge_asks_and_nodes_overflow_nothing() {
    // S16
    let mut it = Harness::new("queue = [{name='a'}, {name='b', weight=2}]");
    let apps = ["a", "b"].map(|queue| it.asker("u", queue, Resources::new(1 << 27, 1), i32::MAX as u32));
    (0..3).for_each(|node| it.join(spec(&format!("n{node}"), "/r", Resources::new(1 << 30, 100))));
    it.settle();
    assert_eq!((it.cluster.index().capacity.memory_mb, it.counts(apps)), (3_221_225_472, [8, 16]));
}

#[test]
fn applications_are_let_run_in_order_within_the_limits_of_parents_and_users() {
    let queues =
        "max-running-of = {bob=1}\nqueue = [{name='p', max-running=2}, {name='p.a'}, {name='p.b'}, {name='c'}]";
    let mut it = Harness::with_queues(queues, 1, 10);
    let apps = [("bob", "p.b"), ("bob", "c"), ("ann", "p.b"), ("cy", "p.a")]
        .map(|(user, queue)| it.asker(user, queue, gib(1), 1));
    it.settle();
    assert_eq!(it.counts(apps), [1, 0, 1, 0]);
    assert_eq!(it.why(apps[1]), "user bob already runs its limit of 1 applications");
    assert_eq!(it.why(apps[3]), "queue root.p already runs its limit of 2 applications");
    it.end(apps[0]);
    it.settle();
    assert_eq!(it.counts([apps[1], apps[3]]), [1, 1]);
}

#[test]
fn a_move_takes_the_containers_along_and_is_no_way_round_a_limit() {
    let queues = "queue = [{name='a'}, {name='b'}, {name='small', maximum='20%'}, {name='shut', stopped=true}, {name='none', max-running=0}]";
    let mut it = Harness::with_queues(queues, 1, 10);
    let application = it.asker("u", "a", gib(1), 3);
    it.settle();
    let mut move_to =
        |queue: &str| it.try_apply(Adjust { application, adjustment: Adjustment::Queue(queue.parse().unwrap()) });
    for (queue, cause) in [
        ("root.small", "past its maximum"),
        ("root.shut", "stopped"),
        ("root.none", "already runs"),
        ("root", "parent"),
    ] {
        assert!(move_to(queue).unwrap_err().to_string().contains(cause), "{queue}");
    }
    move_to("root.b").unwrap();
    let used = Vec::from_iter(it.cluster.queue_reports(&None).iter().map(|it| it.used.vcores));
    assert_eq!(used, [3, 0, 3, 0, 0, 0]);
}

#[test]
fn a_created_queue_outlasts_a_change_while_it_is_in_use_and_then_goes() {
    let queues = "queue = [{name='a'}, {name='users.*', maximum='30%'}]\nrule = [{queue='users.%user'}]";
    let mut it = Harness::with_queues(queues, 1, 10);
    let app = it.asker("ann.lee", "default", gib(1), 9);
    it.settle();
    assert_eq!((it.application(app).queue.as_str(), it.counts([app])), ("root.users.ann_dot_lee", [3]));
    assert!(it.set_queues("queue = [{name='a'}]").unwrap_err().to_string().contains("must stay a leaf queue"));
    it.set_queues(&queues.replace("30%", "50%")).unwrap();
    it.settle();
    assert_eq!(it.counts([app]), [5]);
    it.end(app);
    it.now.0 += 300_000;
    it.settle();
    assert_eq!(*it.cluster.queues(), tree(&queues.replace("30%", "50%")));
    assert_eq!(it.cluster.queue_reports(&None)[0].endings.killed, 1);
}

#[test]
fn a_change_is_made_once_and_never_over_another() {
    let mut it = Harness::with_nodes(1, 4);
    let change = |toml| SetQueues { queues: Arc::new(tree(toml)), replaces: 0 };
    for _sent_twice in 0..2 {
        it.apply(change("reserve = false"));
    }
    assert_eq!(it.try_apply(change("preempt = true")), Err(Refusal::QueuesChanged));
    assert_eq!((it.cluster.facts().queues_version, it.cluster.facts().former_queues.as_deref()), (1, Some(&tree(""))));
}

#[test]
fn vcores_can_stop_counting_and_begin_again() {
    let mut it = Harness::with_queues("count-vcores = false", 1, 4);
    let app = it.asker("u", "default", Resources::new(512, 2), 7);
    it.settle();
    it.set_queues("").unwrap();
    it.read(app);
    it.ask_any(app, Resources::new(512, 2), 1);
    it.settle();
    assert_eq!((it.counts([app]), it.why(app)), ([7], "no node fits 512 MiB, 2 vcores: 1 short of vcores".into()));
}

#[test]
fn labels_lifetimes_sizes_and_rights_are_the_queues_own() {
    let mut it = Harness::new(
        "groups = {ann='ops'}
         queue = [{name='root', submit='', max-lifetime='1h'}, {name='gpu', submit='@ops', default-label='x', label-maximum={x='50%'}},
                  {name='plain', submit='*', labels='', default-lifetime='1m', max-container='memory=2G'}]",
    );
    it.join(NodeSpec { partition: "x".parse().ok(), ..spec("n", "/r", Resources::new(8192, 8)) });
    assert_eq!(it.try_submit_as("bob", to("gpu")).unwrap_err().to_string(), "bob may not submit to queue root.gpu");
    let [gpu, plain] = ["gpu", "plain"].map(|queue| it.try_submit_as("ann", for_hadoop(to(queue))).unwrap());
    assert_eq!([gpu, plain].map(|id| it.application(id).deadline), [3_601_000, 61_000].map(|it| Some(UnixMs(it))));
    let labelled = Shape { size: gib(1), partition: it.application(gpu).submission.default_partition.clone() };
    let mut ask = |id, shape: Shape| {
        it.register(id);
        it.try_change(id, Change { asks: vec![row(&AskKey::new(0, shape), "*", 9, true)], ..Default::default() })
    };
    assert!(matches!(ask(plain, labelled.clone()), Err(Refusal::ForeignLabel { .. })));
    assert!(matches!(ask(plain, gib(3).into()), Err(Refusal::ContainerTooLarge { .. })));
    ask(gpu, labelled).unwrap();
    assert_eq!(it.schedule(), 4);
}
