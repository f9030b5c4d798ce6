//! A cluster in one value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hawser_model::{
    ApplicationId, Ask, AskKey, AttemptId, Change, ContainerId, Exit, ExitCode, FinalStatus, Grant, Incarnation,
    NodeId, NodeSpec, Place, QueueTree, Submission, UnixMs, User,
};
use hawser_scheduler::{Conditions, Plan, Scheduler, Submitter, admissions};
use hawser_state::command::{Acknowledge, Agent, Amend, Ended, Finish, Join, Register, Report, Submit, TrimHistory};
use hawser_state::{Cluster, Command, Effect, Event, Facts, Order, Refusal, Reply};

pub struct Sandbox {
    pub cluster: Cluster,
    pub now: UnixMs,
    scheduler: Scheduler,
    /// Those that may have events to read.
    changed: BTreeSet<ApplicationId>,
}

/// What the masters have heard.
#[derive(Default)]
pub struct News {
    pub granted: Vec<Grant>,
    pub preempted: Vec<(ContainerId, Arc<AskKey>)>,
    /// When time alone may allow more.
    pub again_in: Option<Duration>,
}

impl Sandbox {
    pub fn new(queues: QueueTree) -> Self {
        let cluster = Cluster::new(Facts::new(Default::default(), queues));
        Self { cluster, now: UnixMs(0), scheduler: Scheduler::default(), changed: BTreeSet::new() }
    }

    /// Nodes stop what they are told to at once.
    pub fn apply(&mut self, command: impl Into<Command>) -> Result<Reply, Refusal> {
        let (mut effects, mut stopped) = (Vec::new(), Vec::new());
        let reply = self.cluster.apply(self.now, command.into(), &mut effects);
        for effect in effects {
            match effect {
                Effect::Changed(application) => drop(self.changed.insert(application)),
                Effect::Order(_, Order::Stop(id, _)) => stopped.push(id),
                _ => {}
            }
        }
        self.end(stopped, ExitCode::KILLED_BY_SERVER);
        reply
    }

    pub fn end(&mut self, containers: impl IntoIterator<Item = ContainerId>, code: ExitCode) {
        let mut by_node: BTreeMap<(NodeId, Incarnation), Vec<Ended>> = BTreeMap::new();
        for grant in containers.into_iter().filter_map(|id| self.cluster.container(id)).map(|it| &it.grant) {
            by_node
                .entry((grant.node, grant.incarnation))
                .or_default()
                .push(Ended { id: grant.id, exit: Exit::new(code, "") });
        }
        for ((node, incarnation), ended) in by_node {
            drop(self.apply(Report { agent: Agent { node, incarnation }, started: Vec::new(), ended }));
        }
    }

    pub fn join(&mut self, spec: NodeSpec) -> Result<(), Refusal> {
        self.apply(Join { spec, store: 0, replaces: Incarnation(0) }).map(drop)
    }

    /// Its master is unmanaged, and registers at once. Users have only the groups that the queues list.
    pub fn submit(&mut self, user: User, submission: Submission) -> Result<ApplicationId, Refusal> {
        let queues = self.cluster.queues();
        let queue = Submitter::new(queues, user.clone(), Vec::new()).route(queues, &submission.name, &submission.queue);
        let submit =
            Submit { user, queue: queue.map_err(Refusal::Queue)?, submission: Arc::new(submission), parent: None };
        let Reply::Application(id) = self.apply(submit)? else { unreachable!("submitting gives an id") };
        self.apply(Register { attempt: first_attempt(id), endpoint: Default::default() }).map(|_| id)
    }

    /// Lets in the applications that the limits allow, and grants nothing.
    pub fn admit(&mut self) {
        admissions(&self.cluster).into_iter().for_each(|admit| drop(self.apply(admit)));
    }

    /// `key` may be what a grant came with. The count is besides the grants that have been heard of.
    pub fn ask(&mut self, id: ApplicationId, key: AskKey, count: u32) -> Result<(), Refusal> {
        self.ask_rows(id, vec![Ask { key, place: Place::Any, count, relax_locality: true }])
    }

    pub fn ask_rows(&mut self, id: ApplicationId, asks: Vec<Ask>) -> Result<(), Refusal> {
        let attempt = &self.cluster.live(id)?.attempt;
        let change = Change { sequence: attempt.sequence + 1, asks, ..Change::default() };
        self.apply(Amend { attempt: attempt.id, cursor: attempt.outbox.start, change }).map(drop)
    }

    pub fn finish(&mut self, id: ApplicationId) {
        drop(self.apply(Finish {
            attempt: first_attempt(id),
            status: FinalStatus::Succeeded,
            diagnostics: String::new(),
        }));
        drop(self.apply(TrimHistory { keep: 0 }));
    }

    pub fn plan(&mut self) -> Plan {
        self.scheduler.plan(&self.cluster, Conditions { now: self.now, silent: &BTreeSet::new() })
    }

    /// Plans until nothing more happens at this moment.
    pub fn settle(&mut self) -> News {
        let mut news = News::default();
        loop {
            self.read(&mut news);
            let plan = self.plan();
            news.again_in = plan.again_in;
            if plan.into_commands().map(|command| self.apply(command)).count() == 0 {
                return news;
            }
        }
    }

    /// Every master reads its events.
    pub fn read(&mut self, news: &mut News) {
        for id in std::mem::take(&mut self.changed) {
            let Ok(attempt) = self.cluster.live(id).map(|it| &it.attempt) else { continue };
            for event in &attempt.outbox.events {
                match event {
                    Event::Granted(grant) => news.granted.push(grant.clone()),
                    Event::Completed(it) if it.exit.code == ExitCode::PREEMPTED => {
                        news.preempted.push((it.id, it.key.clone()))
                    }
                    _ => {}
                }
            }
            if !attempt.outbox.events.is_empty() {
                drop(self.apply(Acknowledge { attempt: attempt.id, cursor: attempt.outbox.end() }));
            }
        }
        self.changed.clear();
    }

    /// The gangs that have room reserved, and are expected to start by a known time.
    pub fn reserved_gangs(&self) -> BTreeMap<ApplicationId, UnixMs> {
        self.scheduler.reserved_gangs().collect()
    }

    pub fn why(&self, id: ApplicationId) -> Option<hawser_model::Why> {
        let conditions = Conditions { now: self.now, silent: &BTreeSet::new() };
        self.scheduler.explain(&self.cluster, self.cluster.live(id).ok()?, conditions)
    }
}

fn first_attempt(application: ApplicationId) -> AttemptId {
    AttemptId { application, number: 1 }
}
