//! A scenario's file, and how it is played. `docs/queues.md` gives the format.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hawser_config::{ConfigError, QueueFile, YarnScheduler, read_text};
use hawser_model::limits::NODES;
use hawser_model::{ApplicationId, AskKey, ExitCode, Invalid, NodeSpec, Resources, Shape, Submission, require};
use serde::Deserialize;
use serde_json::Value;

use crate::Sandbox;

/// With preemption on, a cluster has settled once nothing has changed for this long.
const QUIET: Duration = Duration::from_secs(3);
const MOST_ROUNDS: u32 = 1_000_000;
const MOST_CONTAINERS: usize = 2_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    #[serde(default, rename = "about")]
    _about: Value,
    scheduler: Option<String>,
    queues_xml: Option<String>,
    queues_toml: Option<String>,
    #[serde(default)]
    site: BTreeMap<String, Value>,
    nodes: Vec<Nodes>,
    steps: Vec<Step>,
}

fn one() -> u64 {
    1
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nodes {
    #[serde(default = "one")]
    count: u64,
    memory_mb: u64,
    vcores: u64,
    #[serde(default)]
    resources: BTreeMap<String, u64>,
    rack: Option<String>,
    label: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    submit: Option<String>,
    release: Option<String>,
    finish: Option<String>,
    #[serde(default)]
    settle: bool,
    user: Option<String>,
    queue: Option<String>,
    priority: Option<i32>,
    count: Option<u32>,
    memory_mb: Option<u64>,
    vcores: Option<u64>,
    #[serde(default)]
    resources: BTreeMap<String, u64>,
    label: Option<String>,
    /// How long nothing must change for.
    seconds: Option<u32>,
    #[serde(default, rename = "expect")]
    _expect: Value,
    #[serde(default, rename = "tolerance")]
    _tolerance: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Live { queue: String, running: usize, waiting_on: String },
    Rejected(String),
}

pub struct Played {
    /// For each `settle`: the live applications, and those refused since the last, in order of submission.
    pub settlements: Vec<Vec<(String, Outcome)>>,
    /// The settings that are not acted on.
    pub ignored: Vec<String>,
}

pub fn play(path: &Path) -> Result<Played, ConfigError> {
    let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
    let scenario: Scenario = serde_json::from_str(&read_text(path)?).map_err(|cause| error(cause.to_string()))?;
    let scheduler = scenario.scheduler.as_deref().map(|it| it.trim().parse::<YarnScheduler>()).transpose();
    let scheduler = scheduler.map_err(|cause| error(cause.0))?;
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let site = Vec::from_iter(scenario.site.iter().map(|(key, value)| (key.clone(), text(value))));
    let inside =
        |part: &str| path.with_file_name(format!("{} ({part})", path.file_name().unwrap_or_default().display()));
    let file = match (scheduler, &scenario.queues_xml, &scenario.queues_toml) {
        (Some(scheduler), xml, None) => {
            QueueFile::parse(scheduler, xml.as_deref().unwrap_or(""), &site, &inside("queues_xml"))?
        }
        (None, None, toml) if site.is_empty() => {
            QueueFile::parse_toml(toml.as_deref().unwrap_or(""), &inside("queues_toml"))?
        }
        _ => return Err(error("give `scheduler` with `queues_xml` and `site`, or `queues_toml` alone".into())),
    };
    let mut stage = Stage { sandbox: Sandbox::new(file.queues), scheduler, cast: Vec::new() };
    scenario.nodes.iter().try_for_each(|nodes| stage.add(nodes)).map_err(|cause| error(format!("nodes: {cause}")))?;
    let mut settlements = Vec::new();
    for (number, step) in (1..).zip(&scenario.steps) {
        settlements.extend(stage.take(step).map_err(|cause| error(format!("step {number}: {cause}")))?);
    }
    Ok(Played { settlements, ignored: file.ignored })
}

struct Stage {
    sandbox: Sandbox,
    scheduler: Option<YarnScheduler>,
    /// By name: each live application, or why it was refused.
    cast: Vec<(String, Result<ApplicationId, String>)>,
}

fn size(memory_mb: u64, vcores: u64, named: &BTreeMap<String, u64>) -> Resources {
    named
        .iter()
        .fold(Resources::new(memory_mb, vcores), |all, (name, amount)| all.with(Resources::own_name(name), *amount))
}

fn parse<T: std::str::FromStr<Err = Invalid>>(text: &Option<String>) -> Result<Option<T>, Invalid> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(str::parse).transpose()
}

impl Stage {
    fn add(&mut self, nodes: &Nodes) -> Result<(), Invalid> {
        require!(nodes.count <= NODES as u64, "a cluster holds at most {NODES} nodes");
        for _ in 0..nodes.count {
            let name = format!("node-{}", self.sandbox.cluster.facts().nodes.len() + 1);
            let spec = NodeSpec {
                rack: parse(&nodes.rack)?.unwrap_or_default(),
                partition: parse(&nodes.label)?,
                ..NodeSpec::new(name.parse()?, name, size(nodes.memory_mb, nodes.vcores, &nodes.resources))
            };
            self.sandbox.join(spec).map_err(|cause| Invalid(cause.to_string()))?;
        }
        Ok(())
    }

    fn take(&mut self, step: &Step) -> Result<Option<Vec<(String, Outcome)>>, Invalid> {
        let find = |name: &String| {
            let live = self
                .cast
                .iter()
                .enumerate()
                .find_map(|(at, it)| Some((at, *it.1.as_ref().ok().filter(|_| it.0 == *name)?)));
            live.ok_or_else(|| Invalid(format!("no live application is named {name}")))
        };
        match (&step.submit, &step.release, &step.finish, step.settle) {
            (Some(name), None, None, false) => {
                require!(self.cast.iter().all(|it| it.0 != *name), "there is already an application named {name}");
                let submitted = self.submit(name, step)?;
                self.cast.push((name.clone(), submitted));
            }
            (None, Some(name), None, false) => {
                let count = step.count.ok_or_else(|| Invalid("`release` needs a `count`".into()))?;
                let held =
                    self.sandbox.cluster.application(find(name)?.1).into_iter().flat_map(|it| it.containers.keys());
                self.sandbox.end(Vec::from_iter(held.copied().take(count as usize)), ExitCode::SUCCESS);
            }
            (None, None, Some(name), false) => {
                let (at, id) = find(name)?;
                self.sandbox.finish(id);
                drop(self.cast.remove(at));
            }
            (None, None, None, true) => {
                return self.settle(step.seconds.map_or(QUIET, |it| Duration::from_secs(it.into()))).map(Some);
            }
            _ => return Err(Invalid("a step has one of submit, release, finish and settle".into())),
        }
        self.sandbox.admit();
        Ok(None)
    }

    fn submit(&mut self, name: &str, step: &Step) -> Result<Result<ApplicationId, String>, Invalid> {
        let submission = Submission {
            name: name.into(),
            queue: parse(&step.queue)?.unwrap_or_default(),
            priority: step.priority.unwrap_or(0),
            is_hadoop: true,
            default_partition: parse(&step.label)?,
            ..Submission::default()
        };
        let size = size(step.memory_mb.unwrap_or(1024), step.vcores.unwrap_or(1), &step.resources);
        let user = parse(&step.user)?.ok_or_else(|| Invalid("`submit` needs a `user`".into()))?;
        let submitted = self.sandbox.submit(user, submission).and_then(|id| {
            let partition = self.sandbox.cluster.live(id)?.submission.default_partition.clone();
            let asked = self.sandbox.ask(id, AskKey::new(0, Shape { size, partition }), step.count.unwrap_or(1));
            asked.map(|()| id).inspect_err(|_| self.sandbox.finish(id))
        });
        Ok(submitted.map_err(|cause| cause.to_string()))
    }

    fn settle(&mut self, quiet: Duration) -> Result<Vec<(String, Outcome)>, Invalid> {
        let (sandbox, mut rounds) = (&mut self.sandbox, 0);
        let mut changed_at = sandbox.now;
        loop {
            let news = sandbox.settle();
            let held: usize = sandbox.cluster.index().unlaunched.len();
            rounds += 1;
            require!(held <= MOST_CONTAINERS, "it has over {MOST_CONTAINERS} containers");
            require!(rounds < MOST_ROUNDS, "it has not settled after {MOST_ROUNDS} rounds");
            if !news.granted.is_empty() || !news.preempted.is_empty() {
                changed_at = sandbox.now;
            }
            for (container, key) in &news.preempted {
                let asks = sandbox.cluster.live(container.application()).map(|it| &it.attempt.asks);
                let wanted = asks.ok().and_then(|asks| asks.group(key)).map_or(0, |(_, group)| group.total.count);
                drop(sandbox.ask(container.application(), AskKey::clone(key), wanted.saturating_add(1)));
            }
            match news.again_in.map(|delay| sandbox.now.after(delay)) {
                _ if !news.preempted.is_empty() => {}
                Some(next) if next <= changed_at.after(quiet) => sandbox.now = next,
                _ => break,
            }
        }
        let outcomes = self.cast.iter().map(|(name, it)| (name.clone(), self.outcome(it))).collect();
        self.cast.retain(|(_, it)| it.is_ok());
        Ok(outcomes)
    }

    fn outcome(&self, submitted: &Result<ApplicationId, String>) -> Outcome {
        let live = submitted.clone().and_then(|id| self.sandbox.cluster.live(id).map_err(|cause| cause.to_string()));
        live.map_or_else(Outcome::Rejected, |it| Outcome::Live {
            // Hadoop's FIFO scheduler has no root.
            queue: if self.scheduler == Some(YarnScheduler::Fifo) { it.queue.relative() } else { it.queue.as_str() }
                .into(),
            running: it.containers.len(),
            waiting_on: self.sandbox.why(it.id).map(|why| why.summary).unwrap_or_default(),
        })
    }
}
