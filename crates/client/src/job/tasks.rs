//! Which tasks of a job are not over. This is all that the master must remember, and it is its checkpoint.

use std::collections::BTreeMap;

use hawser_api::stored;
use hawser_model::limits::keep_end;
use hawser_model::{ExitCode, Finished, Invalid};
use prost::Message;

/// So many tasks may be asked for or running at once: the checkpoint takes two bytes for each.
pub(super) const MAX_OPEN: usize = 20_000;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Tasks {
    /// No task from this one on has been asked for.
    next: u32,
    /// Asked for or running, with how often each has failed.
    open: BTreeMap<u32, u32>,
    pub failed: u32,
    pub first_failure: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Retry,
    Over,
    /// Its command or its files are at fault, so every other task would fail in the same way.
    Hopeless,
}

impl Tasks {
    pub fn open(&self) -> impl Iterator<Item = u32> {
        self.open.keys().copied()
    }

    pub fn over(&self) -> u32 {
        self.next - self.open.len() as u32
    }

    pub fn open_next(&mut self, count: u32) -> Option<u32> {
        (self.next < count && self.open.len() < MAX_OPEN).then(|| {
            self.open.insert(self.next, 0);
            self.next += 1;
            self.next - 1
        })
    }

    pub fn ended(&mut self, task: u32, finished: &Finished, retries: u32) -> Verdict {
        let code = finished.exit.code;
        let Some(failures) = self.open.get_mut(&task) else { return Verdict::Over };
        *failures += u32::from(!code.is_the_clusters_doing());
        if code != ExitCode::SUCCESS && *failures <= retries {
            return Verdict::Retry;
        }
        if code != ExitCode::SUCCESS {
            if self.failed == 0 || code == ExitCode::NOT_STARTED {
                let tries = if *failures == 1 { String::new() } else { format!(" {failures} times, last") };
                let exit = keep_end(&finished.exit.to_string(), 2000);
                self.first_failure =
                    format!("task {task} failed{tries} in {} on {}, with {exit}", finished.id, finished.node);
            }
            self.failed += 1;
        }
        self.open.remove(&task);
        if code == ExitCode::NOT_STARTED { Verdict::Hopeless } else { Verdict::Over }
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
        Ok(Self { next: progress.next, open, failed: progress.failed, first_failure: progress.first_failure })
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
        let tasks = Tasks { next: super::super::MAX_TASKS, open, failed: u32::MAX, first_failure: "x".repeat(2500) };
        let checkpoint = tasks.encode();
        assert!(checkpoint.len() <= CHECKPOINT_BYTES, "{}", checkpoint.len());
        assert_eq!(Tasks::decode(&checkpoint), Ok(tasks));
    }
}
