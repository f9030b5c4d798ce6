//! The released binary as real processes with real containers, under real faults.
//! It touches only processes and folders that it made, and talks only to loopback.

mod cluster;
mod disk;
mod faults;
mod kind;
mod marks;
mod nodes;
mod operations;
mod proxy;
mod scenario;
mod stores;
mod timeline;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use hawser_host::Host;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

pub use cluster::{RealCluster, Setup};
pub use faults::Fault;
pub use kind::FaultKind;
pub use scenario::{Scenario, Skipped, TimedFault};

use crate::workload::Workload;
use crate::{Record, Verdict};

/// How long the cluster has to finish its work once the faults are over.
const PATIENCE: Duration = Duration::from_secs(60);
/// Whose token the clients hold.
const USER: &str = "chaos";

pub struct Report {
    pub verdict: Verdict,
    pub records: Vec<Record>,
    pub skipped: Skipped,
}

impl Report {
    /// Writes `history.json` and `timeline.html`.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        std::fs::write(folder.join("history.json"), serde_json::to_vec(&self.records)?)?;
        Ok(std::fs::write(folder.join("timeline.html"), timeline::render(&self.records, &self.verdict))?)
    }
}

/// Plays a scenario on a new cluster in `folder`, which keeps the processes' logs. `hawser` is the binary to test.
pub async fn run(scenario: &Scenario, hawser: PathBuf, folder: &Path) -> Result<Report> {
    let (kinds, skipped) = scenario.possible_kinds()?;
    let needed = || kinds.iter().copied().chain(scenario.timed.iter().map(|timed| timed.fault.kind));
    let setup = Setup {
        servers: scenario.servers,
        nodes: scenario.nodes,
        faulty_disks: needed().any(FaultKind::needs_faulty_disks),
        faulty_clocks: needed().any(|kind| kind == FaultKind::ClockJump),
        settings: scenario.settings.clone(),
        seed: scenario.seed,
    };
    let cluster = RealCluster::start(hawser, folder, &setup).await?;
    let history = cluster.history().clone();
    let (marks, task) = marks::Marks::new(folder, history.clone())?;
    let workload = Workload {
        history: history.clone(),
        task,
        pace: Duration::from_millis(150),
        probes: true,
        seed: scenario.seed,
    };
    let workload = workload.start(&cluster.client_config()?, |_| Host::system());

    let timed = scenario.timed.iter().map(async |timed| {
        sleep(timed.at).await;
        cluster.inflict(&timed.fault, sleep(timed.fault.lasts)).await
    });
    let story = async {
        tokio::try_join!(
            try_join_all(timed),
            draw_faults(&cluster, scenario, &kinds),
            run_users_command(&cluster, scenario)
        )?;
        cluster.check_all_run().await?;
        workload.wind_down(PATIENCE).await;
        cluster.check_no_orphans(PATIENCE).await;
        cluster.check_logs_collected(PATIENCE).await;
        anyhow::Ok(())
    };
    marks.follow_during(story).await?;
    cluster.dev().down().await?;
    let records = history.records();
    Ok(Report { verdict: Verdict::of(&records, false), records, skipped })
}

/// One fault after another, until the time is up or something has gone wrong.
async fn draw_faults(cluster: &RealCluster, scenario: &Scenario, kinds: &[FaultKind]) -> Result<()> {
    let (history, mut random) = (cluster.history(), Xoshiro256PlusPlus::seed_from_u64(scenario.seed));
    let deck: Vec<_> = kinds.iter().flat_map(|&kind| std::iter::repeat_n(kind, kind.weight())).collect();
    while history.elapsed() < scenario.duration && !history.has_violation() {
        sleep(Duration::from_millis(random.random_range(100..=1000))).await;
        if !deck.is_empty() {
            let kind = deck[random.random_range(0..deck.len())];
            let outlasts_the_node =
                matches!(kind, FaultKind::FreezeNode | FaultKind::IsolateNode) && random.random_ratio(1, 8);
            let lasts = Duration::from_millis(random.random_range(0..=2000))
                + cluster.node_expiry * u32::from(outlasts_the_node);
            cluster.check_all_run().await?;
            cluster.inflict(&Fault { kind, target: None, lasts }, sleep(lasts)).await?;
        }
    }
    Ok(())
}

/// Runs it again and again until the time is up. It must succeed each time.
async fn run_users_command(cluster: &RealCluster, scenario: &Scenario) -> Result<()> {
    let (history, layout) = (cluster.history(), &cluster.dev().layout);
    while let [program, arguments @ ..] = &scenario.workload[..]
        && history.elapsed() < scenario.duration
        && !history.has_violation()
    {
        let log = std::fs::File::options().create(true).append(true).open(layout.log("workload"))?;
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).env("HAWSER_CONFIG", layout.client_config()).stdin(std::process::Stdio::null());
        command.env("HADOOP_CONF_DIR", layout.hadoop_conf()).env("HADOOP_TOKEN_FILE_LOCATION", layout.hadoop_token());
        command.env("HADOOP_USER_NAME", USER);
        let child = command.stdout(log.try_clone()?).stderr(log).kill_on_drop(true).spawn();
        let mut child =
            child.map_err(|error| hawser_model::Invalid(format!("cannot run the workload {program:?}: {error}")))?;
        match tokio::time::timeout(scenario.duration + PATIENCE, child.wait()).await {
            Ok(status) if status.as_ref().is_ok_and(|status| status.success()) => {}
            Ok(status) => history.violation(format_args!("the workload failed, with {}; see workload.log", status?)),
            Err(_) => history.violation("the workload hangs"),
        }
    }
    Ok(())
}
