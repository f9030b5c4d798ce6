//! Which tasks of a job are not over. This is all that the master must remember, and it is its checkpoint.

use std::collections::BTreeMap;

use hawser_api::stored;
use hawser_model::limits::keep_end;
use hawser_model::{ExitCode, Finished, Invalid};
use prost::Message;

/// So many tasks may be asked for or running at once: the checkpoint takes two bytes for each.
pub(super) const MAX_OPEN: usize = 20_000;
/// A task that is lost more often than this is likely to be what brings its nodes down.
pub(super) const MAX_LOSSES: u32 = 20;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Tasks {
    /// No task from this one on has been asked for.
    next: u32,
    /// Asked for or running, with how often each has failed.
    open: BTreeMap<u32, u32>,
    /// How often open tasks have been lost by the cluster. A new master counts afresh.
    losses: BTreeMap<u32, u32>,
    pub failed: u32,
    pub first_failure: String,
}

impl Tasks {
    pub fn open(&self) -> impl Iterator<Item = u32> {
        self.open.keys().copied()
    }

    pub fn over(&self) -> u32 {
        self.next.saturating_sub(self.open.len() as u32)
    }

    pub fn open_next(&mut self, count: u32) -> Option<u32> {
        (self.next < count && self.open.len() < MAX_OPEN).then(|| {
            self.open.insert(self.next, 0);
            self.next += 1;
            self.next - 1
        })
    }

    /// Takes in the end of one run of a task. Returns whether it should run again.
    pub fn ended(&mut self, task: u32, finished: &Finished, retries: u32) -> bool {
        let code = finished.exit.code;
        let Some(failures) = self.open.get_mut(&task) else { return false };
        let (tally, limit) = match code {
            ExitCode::PREEMPTED => return true,
            _ if code.is_the_clusters_doing() => (self.losses.entry(task).or_default(), MAX_LOSSES),
            _ => (failures, retries),
        };
        if code != ExitCode::SUCCESS {
            *tally += 1;
            if *tally <= limit {
                return true;
            }
            if self.failed == 0 {
                let tries = if *tally == 1 { String::new() } else { format!(" {tally} times, last") };
                let exit = keep_end(&finished.exit.to_string(), 2000);
                self.first_failure =
                    format!("task {task} failed{tries} in {} on {}, with {exit}", finished.id, finished.node);
            }
            self.failed += 1;
        }
        self.open.remove(&task);
        self.losses.remove(&task);
        false
    }

    pub fn encode(&self) -> Vec<u8> {
        let gaps = self.open().scan(0, |last, task| Some(task - std::mem::replace(last, task)));
        let progress = stored::JobProgress {
            next: self.next,
            open_gaps: gaps.collect(),
            open_failures: self.open.values().copied().collect(),
            failed: self.failed,
            first_failure: self.first_failure.clone(),
        };
        progress.encode_to_vec()
    }

    /// An empty checkpoint is a job that has not begun.
    pub fn decode(checkpoint: &[u8]) -> Result<Self, Invalid> {
        let progress = stored::JobProgress::decode(checkpoint)
            .map_err(|error| Invalid(format!("the checkpoint is damaged: {error}")))?;
        let tasks = progress.open_gaps.iter().scan(0, |task: &mut u32, &gap| {
            *task = task.saturating_add(gap);
            Some(*task)
        });
        let open = tasks.zip(progress.open_failures).collect();
        Ok(Self {
            next: progress.next,
            open,
            losses: BTreeMap::new(),
            failed: progress.failed,
            first_failure: progress.first_failure,
        })
    }
}

#[cfg(test)]
mod tests {
    use hawser_model::limits::CHECKPOINT_BYTES;

    use super::*;

    #[test]
    fn the_largest_checkpoint_fits_and_reads_back() {
        let spacing = super::super::MAX_TASKS / MAX_OPEN as u32;
        let open = (0..MAX_OPEN as u32).map(|task| (task * spacing, super::super::MAX_RETRIES)).collect();
        let tasks = Tasks {
            next: super::super::MAX_TASKS,
            open,
            losses: BTreeMap::new(),
            failed: u32::MAX,
            first_failure: "x".repeat(2500),
        };
        let checkpoint = tasks.encode();
        assert!(checkpoint.len() <= CHECKPOINT_BYTES, "{}", checkpoint.len());
        assert_eq!(Tasks::decode(&checkpoint), Ok(tasks));
    }
}
