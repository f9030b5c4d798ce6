//! The built-in master.
//!
//! Each task is asked for under its own request id, so the cluster's state says which task every container is for.
//! A master that takes over therefore knows what runs, starts what was only granted (a node never starts a container
//! twice), and learns the rest from the checkpoint and the completions that were not read.

use std::collections::{BTreeMap, BTreeSet};

use hawser_host::Task;
use hawser_model::{Container, ContainerId, Event, ExitCode, FinalStatus, Registration};
use tokio::sync::mpsc;

use super::Job;
use super::suspects::{PATIENCE, Suspects};
use super::tasks::Tasks;
use crate::client::LONG_POLL;
use crate::{Code, Error, Master, Result};

/// How many tasks wait for a grant at once. More would only make each change larger.
const ASKED_AT_ONCE: usize = 256;

struct Run {
    job: Job,
    master: Master,
    tasks: Tasks,
    /// Tasks that wait for a grant.
    asked: BTreeSet<u32>,
    /// Live containers, each with the call that starts it.
    running: BTreeMap<ContainerId, (u32, Task)>,
    /// Containers that their nodes would not start.
    refused: mpsc::UnboundedSender<ContainerId>,
    suspects: Suspects,
}

pub(super) async fn run_master(job: Job, master: Master, registration: Registration) -> Result<()> {
    let (refused, mut refusals) = mpsc::unbounded_channel();
    let tasks = Tasks::decode(&registration.checkpoint)?;
    let mut run = Run {
        job,
        master,
        tasks,
        asked: BTreeSet::new(),
        running: BTreeMap::new(),
        refused,
        suspects: Suspects::default(),
    };
    registration.containers.iter().for_each(|container| run.start(container));
    // Until the backlog is read, a task without a container may be one that has finished.
    let mut cursor = registration.cursor;
    let mut has_caught_up = false;
    let mut saved = registration.checkpoint.to_vec();

    while run.tasks.over() < run.job.count {
        if !has_caught_up && cursor >= registration.backlog_end {
            has_caught_up = true;
            let running: BTreeSet<_> = run.running.values().map(|(task, _)| *task).collect();
            let idle: Vec<_> = run.tasks.open().filter(|task| !running.contains(task)).collect();
            idle.into_iter().for_each(|task| run.ask(task));
        }
        while has_caught_up
            && run.asked.len() < ASKED_AT_ONCE
            && let Some(task) = run.tasks.open_next(run.job.count)
        {
            run.ask(task);
        }
        let checkpoint = run.tasks.encode();
        if checkpoint != saved {
            run.master.set_checkpoint(checkpoint.clone());
            saved = checkpoint;
        }
        run.master.set_progress(run.tasks.over().into(), run.job.count.into());

        let delivery = tokio::select! {
            biased;
            Some(container) = refusals.recv() => {
                run.master.release(container);
                continue;
            }
            delivery = run.master.exchange(if run.suspects.is_empty() { LONG_POLL } else { PATIENCE }) => delivery,
        };
        match delivery {
            Ok(delivery) => {
                cursor = delivery.cursor;
                delivery.events.iter().for_each(|event| run.take(event, has_caught_up));
                let Some(pardoned) = run.suspects.review(&delivery, run.running.is_empty()) else {
                    return run.master.finish(FinalStatus::Failed, &run.suspects.last_failure).await;
                };
                pardoned.into_iter().for_each(|node| run.master.set_blacklisted(node, false));
            }
            // The ask itself was refused, as when the nodes that could hold it have shrunk.
            Err(Error::Refused { code: Code::FailedPrecondition | Code::InvalidArgument, message }) => {
                return run.master.finish(FinalStatus::Failed, &message).await;
            }
            Err(error) => return Err(error),
        }
    }
    let (status, diagnostics) = match (run.tasks.failed, run.job.count) {
        (0, _) => (FinalStatus::Succeeded, String::new()),
        (_, 1) => (FinalStatus::Failed, run.tasks.first_failure),
        (failed, count) => {
            (FinalStatus::Failed, format!("{failed} of {count} tasks failed; {}", run.tasks.first_failure))
        }
    };
    run.master.finish(status, &diagnostics).await
}

impl Run {
    fn ask(&mut self, task: u32) {
        self.asked.insert(task);
        self.master.ask(self.job.key(task.into(), None), 1);
    }

    fn start(&mut self, container: &Container) {
        let (id, task) = (container.id, container.key.request_id as u32);
        let launch = self.job.launch_of(task, self.job.count);
        let (start, refused) = (self.master.launcher().start(container, &launch), self.refused.clone());
        let starting = self.master.host().spawn(async move {
            if let Err(error) = start.await {
                tracing::warn!(task, container = %id, %error, "a node would not start a task");
                let _ = refused.send(id);
            }
        });
        self.asked.remove(&task);
        self.running.insert(id, (task, starting));
    }

    fn take(&mut self, event: &Event, may_ask: bool) {
        match event {
            Event::Granted(container) => self.start(container),
            Event::Completed(finished) => {
                let task = finished.key.request_id as u32;
                self.running.remove(&finished.id);
                tracing::info!(task, container = %finished.id, node = %finished.node, exit_code = finished.exit.code.0, "a task has ended");
                let must_retry = if finished.exit.code == ExitCode::NOT_STARTED {
                    self.suspects.start_failed(finished);
                    self.master.set_blacklisted(finished.node.clone(), true);
                    true
                } else {
                    self.suspects.task_ran();
                    self.tasks.ended(task, finished, self.job.retries)
                };
                if must_retry && may_ask {
                    self.ask(task);
                }
            }
            Event::Warned(container) => tracing::info!(%container, "a container is about to be preempted"),
            Event::NodeChanged(change) => {
                tracing::info!(node = %change.node, state = %change.state, "a node has changed")
            }
        }
    }
}
