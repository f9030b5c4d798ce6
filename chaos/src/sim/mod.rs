//! The real servers, agents, masters and clients, in a simulated world. Only containers and disks are stand-ins.

mod cluster;
mod faults;
mod machine;
mod operations;
mod replicas;

use std::sync::Arc;
use std::time::Duration;

use hawser_model::LaunchSpec;
use hawser_world::World;
use tokio::time::sleep;

use crate::workload::Workload;
use crate::{History, Verdict};
use cluster::Cluster;
pub use hawser_world::trace_of_this_thread;

/// How long the cluster has to finish its work once the faults are over.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Outcome {
    pub verdict: Verdict,
    pub simulated: Duration,
    /// Of every step and every byte. Equal for equal seeds.
    pub fingerprint: u64,
    pub trace: String,
}

/// Plays the one run that `seed` stands for, on this thread, which must not be inside a tokio runtime.
pub fn run(seed: u64) -> Outcome {
    let run = World::run(seed, story);
    let verdict =
        run.result.unwrap_or_else(|stuck| Verdict { violations: vec![stuck.to_string()], ..Verdict::default() });
    Outcome { verdict, simulated: run.elapsed, fingerprint: run.fingerprint, trace: run.trace }
}

async fn story(world: World) -> Verdict {
    let history = History::begin();
    let cluster = Arc::new(Cluster::draw(world.clone(), history.clone()).await);
    cluster.start_all();
    let workload = Workload {
        history: history.clone(),
        task: Box::new(|lasts| LaunchSpec::command(["sleep", &lasts.as_millis().to_string()])),
        pace: world.millis(200..=1500),
        probes: false,
        seed: world.number(0..=u64::MAX),
    };
    let workload = workload.start(&cluster.person, |name| world.process("clients", name).host());

    sleep(world.millis(0..=1000)).await;
    faults::inflict(&cluster, world.millis(2000..=10_000)).await;
    tracing::info!("the faults are over");
    workload.wind_down(PATIENCE).await;
    cluster.check_at_rest(PATIENCE).await;
    Verdict::of(&history.records(), cluster.forgets)
}
