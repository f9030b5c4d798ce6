//! Plays a production trace on the real scheduler, in simulated time.

mod plot;
mod traces;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hawser_model::limits::GANG_CONTAINERS;
use hawser_model::{
    ApplicationId, AskKey, ContainerId, ExitCode, Gang, NodeSpec, QueueTree, Resources, Submission, Terms, UnixMs,
};
use hawser_simulate::Sandbox;

use crate::Figure;
pub use traces::read_nodes;
use traces::{Job, Seconds};

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Nothing ends, and it stops at the first job that does not fit.
    pub until_full: bool,
    /// A stage with this many tasks is a gang, unless it is too large to be one, or for the cluster.
    pub gangs_from: Option<usize>,
    /// Each task declares a limit of this many times the longest in its stage.
    pub limit_factor: Option<f64>,
}

pub struct Replayed {
    pub figures: Vec<Figure>,
    /// Use and waiting over time, as SVG.
    pub plot: String,
}

/// How the cluster stood from a moment until the next.
struct Sample {
    at: Seconds,
    used: Resources,
    waiting: usize,
}

struct Running {
    job: Job,
    /// The next stage begins when all of one has ended.
    stage: usize,
    /// The lengths of the tasks of this stage that have no container.
    waiting: Vec<Seconds>,
    live: BTreeMap<ContainerId, Seconds>,
    has_started: bool,
    /// When its gang was first expected to start, once it had room reserved.
    promised: Option<UnixMs>,
}

struct Replay {
    sandbox: Sandbox,
    running: BTreeMap<ApplicationId, Running>,
    ends: BTreeMap<Seconds, Vec<ContainerId>>,
    /// From each job's submission to its first container.
    waits: Vec<Seconds>,
    refused: usize,
    containers: usize,
    preempted: usize,
    manner: Manner,
    gangs: usize,
    promises: usize,
    broken_promises: usize,
}

pub fn replay(trace: &Path, nodes: Vec<Resources>, queues: QueueTree, manner: Manner) -> Result<Replayed> {
    let (mut jobs, began) = (traces::read(trace)?, Instant::now());
    ensure!(!jobs.is_empty(), hawser_model::Invalid(format!("{} has no jobs", trace.display())));
    jobs.sort_by_key(|job| job.submitted);
    let (running, ends, waits) = Default::default();
    let (refused, containers, preempted, gangs, promises, broken_promises) = Default::default();
    let sandbox = Sandbox::new(queues);
    let mut it = Replay {
        sandbox,
        running,
        ends,
        waits,
        refused,
        containers,
        preempted,
        manner,
        gangs,
        promises,
        broken_promises,
    };
    for (number, capacity) in nodes.into_iter().enumerate() {
        let name = format!("node-{number}");
        it.sandbox.join(NodeSpec::new(name.parse()?, name, capacity))?;
    }
    if manner.until_full {
        return Ok(it.fill(jobs));
    }
    let (count, mut jobs, mut samples, mut again) = (jobs.len(), jobs.into_iter().peekable(), Vec::new(), None);
    while let Some(now) =
        [jobs.peek().map(|it| it.submitted), it.ends.keys().next().copied()].into_iter().flatten().min()
    {
        let now = again.map_or(now, |again: Seconds| again.min(now));
        it.sandbox.now = UnixMs(now.saturating_mul(1000));
        it.end_tasks(now);
        while let Some(job) = jobs.next_if(|job| job.submitted == now) {
            it.submit(job);
        }
        again = it.schedule(now);
        let waiting =
            it.sandbox.cluster.index().demand.partition(&None).queue(hawser_model::QueueId::ROOT).waiting as usize;
        samples.push(Sample { at: now, used: it.sandbox.cluster.index().used.clone(), waiting });
    }

    let (total, span) = (&it.sandbox.cluster.index().capacity, samples[samples.len() - 1].at - samples[0].at);
    let mut figures = vec![
        Figure::new("jobs", "Jobs", count as f64, ""),
        Figure::new("refused_jobs", "  refused", it.refused as f64, ""),
        Figure::new("unfinished_jobs", "  that could never finish", it.running.len() as f64, ""),
        Figure::new("containers", "Containers", it.containers as f64, ""),
        Figure::new("preempted_containers", "  preempted", it.preempted as f64, ""),
    ];
    if manner.gangs_from.is_some() {
        figures.extend([
            Figure::new("gangs", "Gangs", it.gangs as f64, ""),
            Figure::new("promised_gangs", "  that were told when they would start", it.promises as f64, ""),
            Figure::new("late_gangs", "  that started later than that", it.broken_promises as f64, ""),
        ]);
    }
    it.waits.sort();
    for (key, words, percent) in [("median", "median", 50), ("p95", "95th percentile", 95), ("max", "worst", 100)] {
        let wait = it.waits.get((it.waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0);
        figures.push(Figure::new(
            format!("wait_{key}_s"),
            format!("Wait for a job's first container, {words}"),
            wait as f64,
            "s",
        ));
    }
    for (resource, amount) in total.amounts() {
        let held = samples.windows(2).map(|it| it[0].used.get(resource) as f64 * (it[1].at - it[0].at) as f64);
        let percent = 100.0 * held.sum::<f64>() / (amount.max(1) as f64 * span.max(1) as f64);
        figures.push(Figure::new(
            format!("{}_used_percent", resource.trim_start_matches("yarn.io/")),
            format!("Mean use of {resource}"),
            percent,
            "%",
        ));
    }
    figures.push(Figure::new("simulated_s", "Simulated time", span as f64, "s"));
    figures.push(Figure::new("elapsed_s", "Real time", began.elapsed().as_secs_f64(), "s"));
    Ok(Replayed { figures, plot: plot::svg(&samples, total) })
}

impl Replay {
    fn fill(mut self, jobs: Vec<Job>) -> Replayed {
        let mut samples = Vec::new();
        for (at, job) in (0..).zip(jobs) {
            self.submit(job);
            self.schedule(0);
            samples.push(Sample { at, used: self.sandbox.cluster.index().used.clone(), waiting: 0 });
            if !self.sandbox.cluster.index().demand.partition(&None).wants.is_empty() {
                break;
            }
        }
        let (index, placed) = (self.sandbox.cluster.index(), self.waits.len() as f64);
        let mut figures = vec![Figure::new("jobs", "Jobs placed before one did not fit", placed, "")];
        for (resource, amount) in index.capacity.amounts() {
            let (key, used) = (resource.trim_start_matches("yarn.io/"), index.used.get(resource) as f64);
            figures.push(Figure::new(format!("{key}_placed"), format!("Placed of {resource}"), used, ""));
            figures.push(Figure::new(
                format!("{key}_used_percent"),
                "  of all",
                100.0 * used / amount.max(1) as f64,
                "%",
            ));
        }
        Replayed { figures, plot: plot::svg(&samples, &index.capacity) }
    }

    fn submit(&mut self, job: Job) {
        // A trace's queue holds only if these queues have it.
        let queues = self.sandbox.cluster.queues();
        let queue = job.queue.clone().filter(|it| queues.resolve(it).is_ok_and(|it| queues.id(&it).is_some()));
        match self
            .sandbox
            .submit(job.user.clone(), Submission { queue: queue.unwrap_or_default(), ..Default::default() })
        {
            Ok(id) => {
                self.running.insert(
                    id,
                    Running {
                        job,
                        stage: 0,
                        waiting: Vec::new(),
                        live: BTreeMap::new(),
                        has_started: false,
                        promised: None,
                    },
                );
                self.next_stage(id);
            }
            Err(_) => self.refused += 1,
        }
    }

    fn next_stage(&mut self, id: ApplicationId) {
        let Some(it) = self.running.get_mut(&id).filter(|it| it.waiting.is_empty() && it.live.is_empty()) else {
            return;
        };
        it.waiting = it.job.stages.get_mut(it.stage).map(std::mem::take).unwrap_or_default();
        it.stage += 1;
        let is_over = it.waiting.is_empty();
        let (count, capacity) = (it.waiting.len(), &self.sandbox.cluster.index().capacity);
        let could_be_one = count <= GANG_CONTAINERS as usize && it.job.size.times(count as u64).fits_in(capacity);
        let gang = self.manner.gangs_from.filter(|from| count >= *from && could_be_one);
        let longest = Duration::from_secs(it.waiting.iter().copied().max().unwrap_or(1).max(1));
        let terms = Terms {
            gang: gang.map(|_| Gang { id: it.stage as u64, ..Gang::default() }),
            time_limit: self.manner.limit_factor.map(|factor| longest.mul_f64(factor)),
            ..Terms::default()
        };
        self.gangs += usize::from(gang.is_some());
        if is_over || self.sandbox.ask(id, AskKey::new(0, it.job.size.clone()).on(terms), count as u32).is_err() {
            self.refused += usize::from(!is_over);
            self.running.remove(&id);
            self.sandbox.finish(id);
        }
    }

    fn end_tasks(&mut self, now: Seconds) {
        let ended = self.ends.remove(&now).unwrap_or_default();
        self.sandbox.end(ended.iter().copied(), ExitCode::SUCCESS);
        for container in ended {
            self.running.get_mut(&container.application()).and_then(|it| it.live.remove(&container));
            self.next_stage(container.application());
        }
    }

    /// Gives when the scheduler wants to run again.
    fn schedule(&mut self, now: Seconds) -> Option<Seconds> {
        let news = self.sandbox.settle();
        (self.containers, self.preempted) =
            (self.containers + news.granted.len(), self.preempted + news.preempted.len());
        for grant in news.granted {
            let Some(it) = self.running.get_mut(&grant.id.application()) else { continue };
            self.broken_promises += usize::from(it.promised.take().is_some_and(|at| at < grant.at));
            let lasts = it.waiting.pop().unwrap_or(1).max(1);
            self.waits.extend((!std::mem::replace(&mut it.has_started, true)).then(|| now - it.job.submitted));
            it.live.insert(grant.id, lasts);
            self.ends.entry(now.saturating_add(lasts)).or_default().push(grant.id);
        }
        for (container, key) in news.preempted {
            let Some(it) = self.running.get_mut(&container.application()) else { continue };
            it.waiting.extend(it.live.remove(&container));
            drop(self.sandbox.ask(container.application(), AskKey::clone(&key), it.waiting.len() as u32));
        }
        for (id, at) in self.sandbox.reserved_gangs() {
            if let Some(it) = self.running.get_mut(&id).filter(|it| it.promised.is_none()) {
                (it.promised, self.promises) = (Some(at), self.promises + 1);
            }
        }
        news.again_in.map(|delay| now + delay.as_secs().max(1))
    }
}
