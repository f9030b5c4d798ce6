//! Seeded streams of commands, sensible and not, with stale plans and repeats among them.

use hawser_api::{Convert, pb, snapshot, stored};
use hawser_model::*;
use hawser_state::command::*;
use hawser_state::{Cluster, Command};
use prost::Message;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::harness::{Harness, for_hadoop, managed, row, spec};

struct Draw(Xoshiro256PlusPlus);

impl Draw {
    fn below(&mut self, end: u64) -> u64 {
        self.0.random_range(0..end)
    }

    fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.below(choices.len() as u64) as usize))
    }

    fn size(&mut self, scale: u64) -> Resources {
        Resources::new((1 + self.below(3 * scale)) * 1024, self.below(3 * scale))
            .with("gpu", self.below(2 * scale).saturating_sub(1))
    }

    fn node(&mut self) -> NodeSpec {
        let number = self.below(6);
        let stock = (number < 2).then_some(NodeManager { web_port: 1 });
        NodeSpec { stock, ..spec(&format!("n{number}"), &format!("/r{}", self.below(2)), self.size(3)) }
    }

    fn terms(&mut self) -> Terms {
        let gang = Gang { id: self.below(2), minimum: (self.below(4) == 0).then_some(1), timeout: None };
        let (scope, tag) = (if self.flip() { Scope::Node } else { Scope::Rack }, format!("t{}", self.below(2)));
        let constraints = [Constraint::together, Constraint::near, Constraint::away_from].map(|make| make(scope, &tag));
        Terms {
            gang: self.flip().then_some(gang),
            tags: [format!("t{}", self.below(2))].into(),
            constraints: constraints.into_iter().filter(|_| self.below(5) == 0).collect(),
            time_limit: self.flip().then(|| std::time::Duration::from_secs(1 + self.below(9))),
        }
    }

    fn change(&mut self, sequence: u64, containers: &[ContainerId]) -> Change {
        let key = AskKey { priority: self.below(2) as i32, ..AskKey::new(0, self.size(1)) };
        let key = if self.below(3) == 0 { key.on(self.terms()) } else { key };
        let places = ["*".to_owned(), format!("/r{}", self.below(2)), format!("n{}", self.below(6))];
        let rows = if key.gang().is_some() { 1 } else { 1 + self.below(3) as usize };
        Change {
            sequence: sequence + self.below(3),
            asks: places[..rows]
                .iter()
                .map(|place| row(&key, place, self.below(5) as u32, self.below(4) > 0))
                .collect(),
            releases: self.pick(containers.iter().copied()).filter(|_| self.below(4) == 0).into_iter().collect(),
            blacklist_additions: (self.below(5) == 0).then(|| self.node().name).into_iter().collect(),
            blacklist_removals: vec![self.node().name],
            checkpoint: self.flip().then(|| "checkpoint".into()),
        }
    }

    fn command(&mut self, it: &Harness) -> Option<Command> {
        let facts = it.cluster.facts();
        let node = self.pick((0..facts.nodes.len() as u32).map(NodeId));
        let application = self.pick(facts.applications.values());
        let (attempt, agent) = (application.map(|it| &it.attempt), node.map(|node| it.agent(node)));
        let on_node: Vec<_> =
            node.into_iter().flat_map(|node| it.cluster.containers_on(node)).map(|it| it.grant.id).collect();
        let cursor = attempt.map(|it| Cursor(it.outbox.start.0 + self.below(it.outbox.events.len() as u64 + 2)));
        Some(match self.below(48) {
            40..44 => {
                let container = self.pick(application?.containers.values())?;
                let (version, size, grows) =
                    (container.grant.version + self.below(4) as u32 / 3, self.size(1), self.flip());
                let resizes = vec![Resize { container: container.grant.id, version, size, grows }];
                AskResize { attempt: attempt?.id, cursor: cursor?, resizes }.into()
            }
            44 => RenewToken { attempt: attempt?.id, generation: self.below(3) as u32 }.into(),
            45 => FailAttempt { attempt: attempt?.id, cause: String::new() }.into(),
            46 => {
                Adjust { application: application?.id, adjustment: Adjustment::Priority(self.below(3) as i32) }.into()
            }
            47 => Cleared { agent: agent?, applications: it.cluster.leftovers_on(node?).collect() }.into(),
            0..3 => {
                let submission = if self.flip() { managed(2, self.flip()) } else { Submission::default() };
                let submission = if self.flip() { for_hadoop(submission) } else { submission };
                Submit {
                    parent: None,
                    queue: "root.default".parse().ok()?,
                    user: "u".parse().ok()?,
                    submission: Submission {
                        priority: self.below(2) as i32,
                        needs: self.flip().then(|| self.size(2).into()),
                        ..submission
                    }
                    .into(),
                }
                .into()
            }
            3..7 => Register { attempt: attempt?.id, endpoint: Default::default() }.into(),
            7..17 => Amend {
                attempt: attempt?.id,
                cursor: cursor?,
                change: self.change(attempt?.sequence, &it.containers(application?.id)),
            }
            .into(),
            17 => Acknowledge { attempt: attempt?.id, cursor: cursor? }.into(),
            18 => Finish { attempt: attempt?.id, status: FinalStatus::Succeeded, diagnostics: String::new() }.into(),
            19 => Kill { application: application?.id, diagnostics: String::new() }.into(),
            20 => ExpireMaster { attempt: attempt?.id }.into(),
            21 => ExpireGrants { before: GrantSerial(self.below(facts.next_serial.0 + 1)) }.into(),
            22 => TrimHistory { keep: 2 }.into(),
            23 => Lose { agent: agent? }.into(),
            24 => Describe {
                agent: agent?,
                spec: NodeSpec { name: it.cluster.node(node?)?.spec.name.clone(), ..self.node() },
            }
            .into(),
            25 => Reconcile { agent: agent?, held: on_node.into_iter().filter(|_| self.flip()).collect() }.into(),
            26..30 => Join { spec: self.node(), store: self.below(3), replaces: Incarnation(self.below(3)) }.into(),
            30..34 => Report { agent: agent?, started: vec![self.pick(on_node)?], ended: Vec::new() }.into(),
            _ => {
                let exit = Exit::new(self.pick([0, 1, -100, -106].map(ExitCode))?, "");
                Report { agent: agent?, started: Vec::new(), ended: vec![Ended { id: self.pick(on_node)?, exit }] }
                    .into()
            }
        })
    }
}

fn play(seed: u64) -> u64 {
    let (mut draw, mut it, mut past) = (Draw(SeedableRng::seed_from_u64(seed)), Harness::with_nodes(0, 0), Vec::new());
    for _ in 0..300 {
        let command = if draw.below(6) == 0 { draw.pick(past.iter()).cloned() } else { draw.command(&it) };
        command.iter().for_each(|command| drop(it.try_apply(Command::clone(command))));
        past.extend(command);
        past.extend(it.plan().into_commands());
        if draw.below(3) == 0 {
            it.settle();
            assert_eq!(it.plan().into_commands().count(), 0, "a settled cluster plans nothing");
            for &id in it.cluster.facts().applications.keys() {
                assert_ne!(it.why(id), "its turn in the queue", "{id} is left waiting for room that is free");
            }
        }
    }
    for application in Vec::from_iter(it.cluster.facts().applications.keys().copied()) {
        it.apply(Kill { application, diagnostics: String::new() });
        let held = it.cluster.application(application).map(|_| it.containers(application)).unwrap_or_default();
        held.into_iter().for_each(|container| it.exit(container, ExitCode::KILLED_BY_SERVER));
    }
    let index = it.cluster.index();
    assert_eq!((&index.used, &index.demand, index.unlaunched.len()), (&Default::default(), &Default::default(), 0));
    it.cluster.facts().next_serial.0 - 1
}

#[test]
fn any_stream_of_commands_keeps_the_invariants_and_drains_to_zero() {
    let grants: u64 =
        (0..40).map(|seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed}"))).sum();
    assert!(grants > 500, "the streams made only {grants} grants");
}

impl Draw {
    fn spoil(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let at = self.below(bytes.len() as u64) as usize;
        match self.below(8) {
            0 => bytes.truncate(at),
            1 => bytes[at..].fill_with(|| self.below(256) as u8),
            _ => bytes[at] ^= 1 << self.below(8),
        }
        bytes
    }
}

#[test]
fn no_entry_or_snapshot_that_can_be_decoded_makes_a_replica_panic() {
    let (mut applied, mut restored) = (0, 0);
    for seed in 0..20 {
        let (mut draw, mut it) = (Draw(SeedableRng::seed_from_u64(seed)), Harness::with_nodes(0, 0));
        for _ in 0..150 {
            for command in Vec::from_iter(it.plan().into_commands().chain(draw.command(&it))) {
                let spoiled = draw.spoil(Convert::<stored::Command>::to_wire(&command).encode_to_vec());
                let spoiled =
                    stored::Command::decode(&*spoiled).ok().and_then(|command| Command::from_wire(command).ok());
                applied += spoiled.map_or(0, |spoiled| u32::from(it.try_apply(spoiled).is_ok()));
                drop(it.try_apply(command));
            }
            let mut chunks = Vec::from_iter(snapshot::encode(it.cluster.facts().clone()));
            let victim = draw.below(chunks.len() as u64) as usize;
            chunks[victim].1 = draw.spoil(chunks[victim].1.clone());
            let mut decoder = snapshot::Decoder::default();
            if let Ok(facts) = chunks
                .iter()
                .try_for_each(|(section, chunk)| decoder.read(section, chunk))
                .and_then(|()| decoder.finish())
            {
                Cluster::new(facts).check();
                restored += 1;
            }
        }
    }
    assert!(applied > 100 && restored > 100, "only {applied} commands and {restored} snapshots got past decoding");
}

/// How many of some spoiled copies of a stored message still give a value.
fn survivors<M: Message + Default, T>(message: &M, convert: impl Fn(M) -> Result<T, Invalid>) -> usize {
    let mut draw = Draw(SeedableRng::seed_from_u64(1));
    let spoiled = (0..500).map(|_| draw.spoil(message.encode_to_vec()));
    spoiled.filter(|bytes| M::decode(&bytes[..]).is_ok_and(|message| convert(message).is_ok())).count()
}

#[test]
fn no_history_record_or_supervisors_file_makes_its_reader_panic() {
    let (mut draw, mut it) = (Draw(SeedableRng::seed_from_u64(1)), Harness::with_nodes(0, 0));
    let application = loop {
        draw.command(&it).into_iter().for_each(|command| drop(it.try_apply(command)));
        it.schedule();
        if let Some(found) = it.cluster.facts().applications.values().find(|it| !it.recently_ended.is_empty()) {
            break found.clone();
        }
    };
    let detail = stored::ArchivedDetail {
        attempts: application.attempt_reports().to_wire(),
        containers: it.cluster.container_reports(&application).to_wire(),
        nodes: it.cluster.node_names(&application).to_wire(),
    };
    let mut launch = LaunchSpec::command(["sh", "-c", "true"]);
    launch.files.push(LocalFile { name: "a/b".into(), source: FileSource::Inline("c".into()) });
    let counts = [
        survivors::<pb::ApplicationReport, _>(&application.report().to_wire(), ApplicationReport::from_wire),
        survivors(&detail, |it| Vec::<ContainerReport>::from_wire(it.containers)),
        survivors(&stored::Supervision { launch: launch.to_wire(), ..Default::default() }, |it| {
            LaunchSpec::from_wire(it.launch)?.validate()
        }),
        survivors::<pb::Exit, _>(&Exit::new(ExitCode(1), "why").to_wire(), Exit::from_wire),
    ];
    assert!(counts.iter().all(|count| (1..500).contains(count)), "{counts:?}");
}
