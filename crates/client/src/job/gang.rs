//! The built-in master, for tasks that are of use only together.
//!
//! The job goes in rounds. Each is one gang, and if any of its tasks fails the others are stopped and the next begins.
//! A round's size is committed before any of it starts, so a master that takes over knows what it is waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_api::stored::GangProgress;
use hawser_host::Task;
use hawser_model::limits::keep_end;
use hawser_model::{
    Container, ContainerId, Event, ExitCode, FinalStatus, Finished, Gang, Invalid, LaunchSpec, Registration, Resources,
    host_and_port,
};
use prost::Message;
use tokio::sync::mpsc;

use super::Job;
use super::tasks::MAX_LOSSES;
use crate::client::LONG_POLL;
use crate::{Code, Error, Master, Result};

/// Below the ports that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u64> = 20_000..30_000;

struct Run {
    job: Job,
    master: Master,
    progress: GangProgress,
    /// Of any round.
    live: BTreeSet<ContainerId>,
    /// Of this round, and not started.
    granted: Vec<Container>,
    has_asked: bool,
    starts: Vec<Task>,
    refused: mpsc::UnboundedSender<ContainerId>,
}

pub(super) async fn run_master(job: Job, gang: Gang, master: Master, registration: Registration) -> Result<()> {
    let progress = GangProgress::decode(registration.checkpoint.clone())
        .map_err(|error| Invalid(format!("the checkpoint is damaged: {error}")))?;
    let (live, (refused, mut refusals)) =
        (registration.containers.iter().map(|it| it.id).collect(), mpsc::unbounded_channel());
    let (granted, starts) = Default::default();
    let mut run = Run { job, master, progress, live, granted, has_asked: false, starts, refused };
    if run.progress.size == 0 {
        // Whatever was granted to the last master, none of it was started.
        run.next_round();
    }
    let (mut saved, mut has_caught_up) = (GangProgress::default(), registration.cursor >= registration.backlog_end);
    let (status, diagnostics) = loop {
        if let Some(outcome) = run.outcome() {
            break outcome;
        } else if has_caught_up && run.progress.size == 0 && !run.has_asked && run.live.is_empty() {
            let gang = Some(Gang { id: run.progress.round, ..gang });
            run.master.ask(run.job.key(0, gang), run.job.count);
            run.has_asked = true;
        }
        if run.progress != saved {
            saved = run.progress.clone();
            run.master.set_checkpoint(saved.encode_to_vec());
        }
        run.master.set_progress(run.progress.succeeded.into(), run.progress.size.into());
        let is_to_start = run.progress.size > 0 && !run.granted.is_empty();
        let delivery = tokio::select! {
            biased;
            Some(container) = refusals.recv() => {
                run.master.release(container);
                continue;
            }
            delivery = run.master.exchange(if is_to_start { Duration::ZERO } else { LONG_POLL }) => delivery,
        };
        let delivery = match delivery {
            Err(Error::Refused { code: Code::FailedPrecondition | Code::InvalidArgument, message }) => {
                break (FinalStatus::Failed, message);
            }
            delivery => delivery?,
        };
        has_caught_up = delivery.cursor >= registration.backlog_end;
        delivery.events.into_iter().for_each(|event| run.take(event));
        if is_to_start {
            run.start();
        } else if run.has_asked && delivery.waiting_gangs.is_some_and(|all| all.is_empty()) {
            if run.granted.is_empty() {
                let (count, timeout) = (gang.minimum.unwrap_or(run.job.count), gang.timeout.unwrap_or_default());
                break (FinalStatus::Failed, format!("there was no room for {count} tasks at once within {timeout:?}"));
            }
            (run.progress.size, run.has_asked) = (run.granted.len() as u32, false);
        }
    };
    run.master.finish(status, &diagnostics).await
}

impl Run {
    fn outcome(&self) -> Option<(FinalStatus, String)> {
        let GangProgress { size, succeeded, failures, losses, last_failure, .. } = &self.progress;
        let has_failed = *failures > self.job.retries || *losses > MAX_LOSSES;
        let failure = has_failed.then(|| (FinalStatus::Failed, last_failure.clone()));
        failure.or((*size > 0 && succeeded == size).then(|| (FinalStatus::Succeeded, String::new())))
    }

    fn next_round(&mut self) {
        (self.progress.round, self.progress.size, self.progress.succeeded) = (self.progress.round + 1, 0, 0);
        (self.granted, self.starts, self.has_asked) = Default::default();
        self.live.iter().for_each(|&id| self.master.release(id));
    }

    fn take(&mut self, event: Event) {
        let round = self.progress.round;
        match event {
            Event::Granted(container) => {
                self.live.insert(container.id);
                self.granted.push(container);
            }
            Event::Completed(finished) => {
                self.live.remove(&finished.id);
                if finished.key.gang().is_some_and(|gang| gang.id == round) {
                    self.ended(&finished);
                }
            }
            Event::Warned(_) | Event::NodeChanged(_) => {}
        }
    }

    fn ended(&mut self, Finished { id, node, exit, .. }: &Finished) {
        tracing::info!(container = %id, %node, exit_code = exit.code.0, "a task has ended");
        match exit.code {
            ExitCode::SUCCESS => return self.progress.succeeded += 1,
            ExitCode::PREEMPTED => {}
            code if code.is_the_clusters_doing() => self.progress.losses += 1,
            _ => self.progress.failures += 1,
        }
        let exit = keep_end(&exit.to_string(), 2000);
        self.progress.last_failure = format!("a task failed in {id} on {node}, with {exit}; the others were stopped");
        self.next_round();
    }

    /// Those on one node get ranks that follow each other.
    fn start(&mut self) {
        let mut members = std::mem::take(&mut self.granted);
        members.sort_by(|one, other| (&one.node, one.id).cmp(&(&other.node, other.id)));
        for (rank, container) in members.iter().enumerate() {
            let start = self.master.launcher().start(container, &self.launch(&members, rank));
            let (id, refused) = (container.id, self.refused.clone());
            self.starts.push(self.master.host().spawn(async move {
                if let Err(error) = start.await {
                    tracing::warn!(rank, container = %id, %error, "a node would not start a task");
                    let _ = refused.send(id);
                }
            }));
        }
    }

    fn launch(&self, members: &[Container], rank: usize) -> LaunchSpec {
        let host = |it: &Container| host_and_port(&it.address).0.trim_matches(['[', ']']).to_owned();
        let (first, size) = (&members[0], members.len());
        // Jobs that run at one time, and the rounds of each, get different ones.
        let port = PORTS.start
            + (u64::from(first.id.application().number) * 7 + self.progress.round) % (PORTS.end - PORTS.start);
        let mut launch = self.job.launch_of(rank as u32, size as u32);
        let port = launch.environment.get("MASTER_PORT").cloned().unwrap_or(port.to_string());
        let processes = self.job.shape.size.amount_of(Resources::GPU).max(1);
        let variables = [
            (&["HAWSER_PEERS"][..], Vec::from_iter(members.iter().map(host)).join(",")),
            (&["MASTER_ADDR", "PET_MASTER_ADDR"], host(first)),
            (&["MASTER_PORT", "PET_MASTER_PORT"], port),
            (&["WORLD_SIZE", "PET_NNODES"], size.to_string()),
            (&["RANK", "NODE_RANK", "PET_NODE_RANK"], rank.to_string()),
            (&["LOCAL_RANK"], "0".into()),
            (&["PET_NPROC_PER_NODE"], processes.to_string()),
        ];
        for (name, value) in variables.iter().flat_map(|(names, value)| names.iter().map(move |name| (name, value))) {
            launch.environment.entry(name.to_string()).or_insert_with(|| value.clone());
        }
        launch
    }
}
