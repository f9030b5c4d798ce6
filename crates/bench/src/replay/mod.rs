//! Plays a production trace on the real scheduler, in simulated time.

mod plot;
mod traces;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use hawser_model::{ApplicationId, AskKey, ContainerId, ExitCode, NodeSpec, QueueTree, Resources, Submission, UnixMs};
use hawser_simulate::Sandbox;

use crate::Figure;
pub use traces::read_nodes;
use traces::{Job, Seconds};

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
}

pub fn replay(trace: &Path, nodes: Vec<Resources>, queues: QueueTree) -> Result<Replayed> {
    let (mut jobs, began) = (traces::read(trace)?, Instant::now());
    ensure!(!jobs.is_empty(), hawser_model::Invalid(format!("{} has no jobs", trace.display())));
    jobs.sort_by_key(|job| job.submitted);
    let (running, ends, waits) = Default::default();
    let mut it =
        Replay { sandbox: Sandbox::new(queues), running, ends, waits, refused: 0, containers: 0, preempted: 0 };
    for (number, capacity) in nodes.into_iter().enumerate() {
        let name = format!("node-{number}");
        it.sandbox.join(NodeSpec::new(name.parse()?, name, capacity))?;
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
                    Running { job, stage: 0, waiting: Vec::new(), live: BTreeMap::new(), has_started: false },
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
        if is_over || self.sandbox.ask(id, AskKey::new(0, it.job.size.clone()), it.waiting.len() as u32).is_err() {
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
        news.again_in.map(|delay| now + delay.as_secs().max(1))
    }
}
