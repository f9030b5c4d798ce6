//! Whether the node should be given more containers. Those that it has run on in any case.

mod disks;
mod launches;
mod script;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hawser_config::HealthSettings;
use hawser_host::{Host, Task};
use tokio::sync::watch;

use crate::Desk;
pub(crate) use disks::Disks;
pub(crate) use launches::Launches;

/// Each becomes a part of the cluster's state.
const PROBLEM_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Check {
    Disks,
    Script,
    Launches,
}

#[derive(Clone, Default)]
struct Problems(watch::Sender<BTreeMap<Check, String>>);

impl Problems {
    fn set(&self, check: Check, problem: Option<String>) {
        let problem = problem.map(|it| it[..it.floor_char_boundary(PROBLEM_BYTES)].replace(char::is_control, " "));
        self.0.send_if_modified(|all| match &problem {
            Some(problem) => all.insert(check, problem.clone()).as_ref() != Some(problem),
            None => all.remove(&check).is_some(),
        });
    }
}

fn summary(problems: &BTreeMap<Check, String>) -> Option<String> {
    (!problems.is_empty()).then(|| Vec::from_iter(problems.values().cloned()).join("; "))
}

/// Dropping it ends the checks.
pub(crate) struct Health {
    pub disks: Arc<Disks>,
    pub launches: Arc<Launches>,
    problems: Problems,
    _tasks: Vec<Task>,
}

impl Health {
    /// Returns once the disks have been looked at.
    pub async fn start(host: &Host, settings: &HealthSettings, data: &Path, disks: &[PathBuf]) -> Self {
        let problems = Problems::default();
        let (disks, mut tasks) = Disks::start(host, settings, data, disks, problems.clone()).await;
        let launches = Arc::new(Launches::new(problems.clone(), settings.interval));
        tasks.push(host.spawn(launches.clone().pardon_regularly()));
        if let Some(path) = settings.script.clone() {
            problems.set(Check::Script, Some("its health script has yet to finish".into()));
            tasks.push(host.spawn(script::run_regularly(path, settings.clone(), problems.clone())));
        }
        Self { disks, launches, problems, _tasks: tasks }
    }

    pub fn problem(&self) -> Option<String> {
        summary(&self.problems.0.borrow())
    }

    pub async fn report_to(self, desk: Desk) {
        let (mut changes, mut reported) = (self.problems.0.subscribe(), None);
        loop {
            let problem = summary(&changes.borrow_and_update());
            match (&problem, reported) {
                (Some(problem), _) => tracing::warn!(problem, "the node is unhealthy"),
                (None, Some(_)) => tracing::info!("the node is healthy again"),
                (None, None) => {}
            }
            reported = problem.clone();
            desk.set_problem(problem);
            drop(changes.changed().await);
        }
    }
}
