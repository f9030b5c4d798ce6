use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_api::{Convert, snapshot, stored};
use hawser_model::*;
use hawser_scheduler::{Conditions, Plan, Scheduler, Submitter};
use hawser_state::command::{Acknowledge, Agent, Amend, Ended, Join, Register, Report, Submit};
use hawser_state::{Application, Cluster, Command, Effect, Event, Facts, Record, Refusal, Reply};

pub struct Harness {
    pub cluster: Cluster,
    pub effects: Vec<Effect>,
    pub now: UnixMs,
    pub silent: BTreeSet<NodeId>,
    pub scheduler: RefCell<Scheduler>,
}

pub fn gib(gibibytes: u64) -> Resources {
    Resources::new(gibibytes * 1024, 1)
}

pub fn spec(name: &str, rack: &str, capacity: Resources) -> NodeSpec {
    NodeSpec { rack: rack.parse().unwrap(), ..NodeSpec::new(name.parse().unwrap(), format!("{name}:1"), capacity) }
}

pub fn row(key: &AskKey, place: &str, count: u32, relax_locality: bool) -> Ask {
    let place = match place {
        "*" => Place::Any,
        rack if rack.starts_with('/') => Place::Rack(rack.parse().unwrap()),
        node => Place::Node(node.parse().unwrap()),
    };
    Ask { key: key.clone(), place, count, relax_locality }
}

pub fn managed(max_attempts: u32, keep_containers: bool) -> Submission {
    let master = MasterSpec {
        shape: gib(1).into(),
        launch: LaunchSpec::command(["master"]),
        max_attempts,
        keep_containers,
        failure_window: None,
    };
    Submission { master: Some(master), ..Default::default() }
}

pub fn for_hadoop(mut submission: Submission) -> Submission {
    submission.master.iter_mut().for_each(|master| master.launch.program = Program::Hadoop(Box::default()));
    Submission { is_hadoop: true, ..submission }
}

pub fn tree(toml: &str) -> QueueTree {
    hawser_config::QueueFile::parse_toml(toml, "queues.toml".as_ref()).unwrap().queues
}

impl Harness {
    /// `queues` is the text of a queue file.
    pub fn new(queues: &str) -> Self {
        let cluster = Cluster::new(Facts::new(Default::default(), tree(queues)));
        Self { cluster, effects: Vec::new(), now: UnixMs(1000), silent: BTreeSet::new(), scheduler: RefCell::default() }
    }

    /// Nodes `n0`, `n1` and so on, two to a rack, each with this many GiB and as many vcores.
    pub fn with_nodes(count: usize, size: u64) -> Self {
        Self::with_queues("", count, size)
    }

    pub fn with_queues(queues: &str, count: usize, size: u64) -> Self {
        let mut harness = Self::new(queues);
        for node in 0..count {
            harness.join(spec(&format!("n{node}"), &format!("/r{}", node / 2), Resources::new(size * 1024, size)));
        }
        harness
    }

    pub fn try_apply(&mut self, command: impl Into<Command>) -> Result<Reply, Refusal> {
        let (command, before) = (command.into(), self.cluster.clone());
        assert_eq!(Command::from_wire(Convert::<stored::Command>::to_wire(&command)).as_ref(), Ok(&command));
        let result = self.cluster.apply(self.now, command.clone(), &mut self.effects);
        assert_eq!(self.cluster.check(), [], "after {command:?}");
        assert!(result.is_ok() || self.cluster == before, "{command:?} was refused, and changed the state");
        let mut decoder = snapshot::Decoder::default();
        snapshot::encode(self.cluster.facts().clone())
            .for_each(|(section, chunk)| decoder.read(section, &chunk).unwrap());
        assert!(Cluster::new(decoder.finish().unwrap()) == self.cluster, "a snapshot differs after {command:?}");
        result
    }

    pub fn apply(&mut self, command: impl Into<Command>) -> Reply {
        self.try_apply(command).unwrap()
    }

    pub fn join(&mut self, spec: NodeSpec) {
        let replaces = self.cluster.node_named(&spec.name).map(|(_, node)| node.incarnation).unwrap_or_default();
        self.apply(Join { spec, store: replaces.0, replaces });
    }

    pub fn agent(&self, node: NodeId) -> Agent {
        Agent { node, incarnation: self.cluster.node(node).unwrap().incarnation }
    }

    pub fn try_submit(&mut self, submission: Submission) -> Result<ApplicationId, Refusal> {
        self.try_submit_as("u", submission)
    }

    pub fn try_submit_as(&mut self, user: &str, submission: Submission) -> Result<ApplicationId, Refusal> {
        let (queues, user) = (self.cluster.queues(), user.parse::<User>().unwrap());
        let queue = Submitter::new(queues, user.clone(), Vec::new()).route(queues, &submission.name, &submission.queue);
        match self.try_apply(Submit {
            parent: None,
            user,
            queue: queue.map_err(Refusal::Queue)?,
            submission: Arc::new(submission),
        })? {
            Reply::Application(id) => Ok(id),
            other => panic!("{other:?}"),
        }
    }

    /// An application whose unmanaged master has registered.
    pub fn unmanaged(&mut self, priority: i32) -> ApplicationId {
        let id = self.try_submit(Submission { priority, ..Default::default() }).unwrap();
        self.register(id);
        id
    }

    pub fn application(&self, id: ApplicationId) -> &Application {
        self.cluster.application(id).unwrap()
    }

    pub fn register(&mut self, id: ApplicationId) {
        self.apply(Register { attempt: self.application(id).attempt.id, endpoint: Default::default() });
    }

    /// A change from a master that has read nothing since its last.
    pub fn try_change(&mut self, id: ApplicationId, change: Change) -> Result<Reply, Refusal> {
        let attempt = &self.application(id).attempt;
        self.try_apply(Amend {
            attempt: attempt.id,
            cursor: attempt.outbox.start,
            change: Change { sequence: attempt.sequence + 1, ..change },
        })
    }

    pub fn ask(&mut self, id: ApplicationId, asks: impl IntoIterator<Item = Ask>) {
        self.try_change(id, Change { asks: Vec::from_iter(asks), ..Default::default() }).unwrap();
    }

    /// Its master reads all its events.
    pub fn read(&mut self, id: ApplicationId) {
        let attempt = &self.application(id).attempt;
        self.apply(Acknowledge { attempt: attempt.id, cursor: attempt.outbox.end() });
    }

    pub fn ask_any(&mut self, id: ApplicationId, size: Resources, count: u32) {
        self.ask(id, [row(&AskKey::new(0, size), "*", count, true)]);
    }

    pub fn plan(&self) -> Plan {
        self.scheduler.borrow_mut().plan(&self.cluster, Conditions { now: self.now, silent: &self.silent })
    }

    /// Plans and applies, and shows that no part of the plan was dropped.
    pub fn schedule(&mut self) -> u64 {
        let (plan, before) = (self.plan(), self.cluster.facts().next_serial.0);
        let planned = plan.places.iter().map(|place| place.spots.len() as u64).sum();
        plan.into_commands().for_each(|command| _ = self.apply(command));
        assert_eq!(self.cluster.facts().next_serial.0 - before, planned);
        planned
    }

    /// Until a plan has nothing in it.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            let before = self.cluster.facts().clone();
            self.schedule();
            if before == *self.cluster.facts() {
                return;
            }
        }
        panic!("it does not settle");
    }

    /// The nodes of its live containers, sorted.
    pub fn placed(&self, id: ApplicationId) -> String {
        let containers = self.application(id).containers.values();
        let mut nodes: Vec<_> =
            containers.map(|it| self.cluster.node(it.grant.node).unwrap().spec.name.to_string()).collect();
        nodes.sort();
        nodes.join(" ")
    }

    pub fn why(&self, id: ApplicationId) -> String {
        let conditions = Conditions { now: self.now, silent: &self.silent };
        self.scheduler
            .borrow()
            .explain(&self.cluster, self.application(id), conditions)
            .map(|why| why.summary)
            .unwrap_or_default()
    }

    pub fn containers(&self, id: ApplicationId) -> Vec<ContainerId> {
        self.application(id).containers.keys().copied().collect()
    }

    pub fn start(&mut self, id: ContainerId) {
        let agent = self.agent(self.cluster.container(id).unwrap().grant.node);
        self.apply(Report { agent, started: vec![id], ended: Vec::new() });
    }

    pub fn exit(&mut self, id: ContainerId, code: ExitCode) {
        let agent = self.agent(self.cluster.container(id).unwrap().grant.node);
        self.apply(Report { agent, started: Vec::new(), ended: vec![Ended { id, exit: Exit::new(code, "") }] });
    }

    pub fn unread_exits(&self, id: ApplicationId) -> Vec<i32> {
        let events = self.application(id).attempt.outbox.events.iter();
        events.filter_map(|event| if let Event::Completed(it) = event { Some(it.exit.code.0) } else { None }).collect()
    }

    pub fn record(&self, id: ApplicationId) -> Option<&Record> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Archive(record) if record.report.id == id => Some(&**record),
            _ => None,
        })
    }
}
