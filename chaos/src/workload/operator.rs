//! An administrator who keeps changing the queues under the other clients.
//!
//! Only the auditor can be preempted, since it records every warning and every exit code. It shares a parent that may be
//! capped with the jobs, which take room back from it. Everything else is in `default`, which has no limit.

use std::time::Duration;

use hawser_client::{Code, Error, Result};
use hawser_model::{Invalid, QueuePath, QueueSpec, QueueTree, Scheduling, Settings};

use super::Actor;

pub(super) const JOBS: &str = "root.work.jobs";
pub(super) const AUDITED: &str = "root.work.audited";
/// Its queues are created when they are named.
pub(super) const CREATED: &str = "root.created";

fn queue(path: &str, settings: &[(&str, String)]) -> std::result::Result<QueueSpec, Invalid> {
    let mut spec = QueueSpec::leaf(path.parse()?);
    settings.iter().try_for_each(|(key, text)| spec.set(key, text)).map(|()| spec)
}

impl Actor {
    fn pick(&self, choices: &[&str]) -> String {
        choices[self.number(0..=choices.len() as u64 - 1) as usize].into()
    }

    fn draw_queues(&self) -> std::result::Result<QueueTree, Invalid> {
        let is_by_weight = self.chance(50);
        let share = |weights: &[&str]| match is_by_weight {
            true => ("weight", self.pick(weights)),
            false => ("guarantee", self.pick(weights) + "w"),
        };
        let parent = || ("parent", "true".to_owned());
        let among_queues =
            || ("order", self.pick(if is_by_weight { &["fair", "drf"] } else { &["utilization", "priority"] }));
        let among_applications = || ("order", self.pick(&["fifo", "fair", "drf"]));
        let timeout = ("fair-timeout", self.pick(&["0s", "300ms"]));
        let cap = ("maximum", self.pick(&["100%", "memory=900M", "memory=1200M"]));
        let queues = vec![
            queue(
                QueuePath::ROOT,
                &[parent(), among_queues(), timeout, ("fair-threshold", "1".into()), ("preemptable", "false".into())],
            )?,
            queue("root.default", &[share(&["1", "2"]), among_applications(), ("master-share", "unlimited".into())])?,
            queue("root.work", &[parent(), among_queues(), share(&["1", "9"]), cap])?,
            queue(JOBS, &[share(&["1", "9"]), among_applications(), ("max-running", self.pick(&["1", "5"]))])?,
            queue(
                AUDITED,
                &[share(&["0", "1"]), ("preemptable", "true".into()), ("user-factor", self.pick(&["1", "unlimited"]))],
            )?,
            queue(CREATED, &[parent()])?,
        ];
        let scheduling = Scheduling {
            preempts: self.chance(70),
            preemption_interval: Duration::from_millis(self.number(20..=200)),
            preemption_warning: Duration::from_millis(self.number(0..=200)),
            reserves: self.chance(70),
            ..Scheduling::default()
        };
        QueueTree::new(scheduling, queues, vec![queue(&format!("{CREATED}.*"), &[])?], Vec::new())
    }

    /// Nobody else changes them, so each change must take, once, and be what is read next.
    pub async fn change_queues(self) -> Result<()> {
        let mut version = 0;
        loop {
            let (queues, before) = (self.draw_queues()?, self.client.queues(None).await?);
            let is_new = before.queues.pruned(|_| false)? != queues;
            match self.client.set_queues(&queues, version, false).await {
                // An earlier call that was delayed is refused for its version, and this one never is.
                Err(Error::Refused { code: Code::FailedPrecondition, message }) => {
                    self.history()
                        .violation(format_args!("version {version} of the queues was not replaced: {message}"));
                }
                result => drop(result?),
            }
            version += u64::from(is_new);
            self.shared.queues_are_set.cancel();
            let after = self.client.queues(None).await?;
            if after.version != version || after.queues.pruned(|_| false)? != queues {
                self.history()
                    .violation(format_args!("version {} of the queues is not the one that was set", after.version));
            }
            for _ in 0..self.number(1..=6) {
                if !self.rest().await {
                    return Ok(());
                }
            }
        }
    }

    /// Waits until it is there.
    pub(super) async fn queue(&self, path: &str) -> Result<QueuePath> {
        self.shared.queues_are_set.cancelled().await;
        Ok(path.parse()?)
    }
}
