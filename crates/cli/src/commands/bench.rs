//! `hawser bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use hawser_bench::{Failover, Figure, Load, NodeLoad, Rig, Target};
use hawser_model::{Mebibytes, Resources};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Kind};
use crate::{Common, output};

#[derive(Args)]
pub struct Bench {
    /// Keep the servers' data inside this folder, on the disk to be measured [default: the temporary folder]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// The pause in grants when the leader is killed, and when it is frozen, under load
    #[command(mut_arg("nodes", |it| it.default_value("100")), mut_arg("masters", |it| it.default_value("4")))]
    #[command(mut_arg("window", |it| it.default_value("100")))]
    Failover {
        #[arg(long, default_value_t = 100, value_name = "N")]
        kills: usize,
        #[arg(long, default_value_t = 10, value_name = "N")]
        freezes: usize,
        #[command(flatten)]
        load: LoadArgs,
    },
    /// The pause in grants when the lead is handed over, and when servers are added, removed and replaced, under load
    #[command(mut_arg("nodes", |it| it.default_value("100")), mut_arg("masters", |it| it.default_value("4")))]
    #[command(mut_arg("window", |it| it.default_value("100")))]
    Members {
        #[arg(long, default_value_t = 50, value_name = "N")]
        handovers: usize,
        #[command(flatten)]
        load: LoadArgs,
    },
    /// How long a new server takes to join a large cluster, and a backup of it takes
    #[command(mut_arg("masters", |it| it.hide(true)), mut_arg("window", |it| it.hide(true)))]
    Join {
        #[arg(long, default_value_t = 1_000_000, value_name = "N")]
        containers: u32,
        #[command(flatten)]
        load: LoadArgs,
    },
    /// Containers granted, released and confirmed each second, on simulated nodes
    Throughput {
        #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
        duration: Duration,
        #[command(flatten)]
        load: LoadArgs,
    },
    /// From an ask to its grant, and from a submit to its process, on an idle cluster; and its memory
    Latency {
        #[arg(long, default_value_t = 200, value_name = "N")]
        samples: usize,
    },
    /// Short containers that one real node starts and reaps each second, and what sleeping ones cost it
    Node {
        #[arg(long, default_value = "3000", value_name = "N")]
        short: std::num::NonZeroU32,
        #[arg(long, default_value = "1000", value_name = "N")]
        sleeping: std::num::NonZeroU32,
        /// How long the sleeping ones are left to settle, and then how long they are measured
        #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
        duration: Duration,
        /// Take another than cgroups, which need root
        #[arg(long, default_value = "cgroups")]
        executor: String,
    },
    /// Placements a second by the planner alone, under each policy
    Planner,
    /// Waits and use when a production trace is played on the scheduler, in simulated time
    Replay(Replay),
}

#[derive(Args)]
struct Replay {
    /// SWIM's .tsv, a .csv of pods, or Rumen's .json
    trace: PathBuf,
    /// Our TOML, or one of YARN's files [default: one queue]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    #[arg(long, default_value_t = 600, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    #[arg(long, default_value = "16G", value_name = "SIZE")]
    node_memory: Mebibytes,
    #[arg(long, default_value_t = 16, value_name = "N")]
    node_vcores: u64,
    /// A .csv of nodes with cpu_milli, memory_mib and gpu, in place of those
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "node_memory", "node_vcores"])]
    node_list: Option<PathBuf>,
    /// Submit the jobs in order and end none, until one does not fit
    #[arg(long)]
    until_full: bool,
    /// Make a gang of each stage with at least this many tasks
    #[arg(long, value_name = "N")]
    gangs_from: Option<usize>,
    /// Give each task a time limit: this percentage of the longest in its stage
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(100..=10_000))]
    time_limits: Option<u32>,
    /// Where to write the plot
    #[arg(long, default_value = "replay.svg", value_name = "FILE")]
    plot: PathBuf,
}

impl Replay {
    fn run(self) -> Result<Vec<Figure>> {
        let alike = || Ok(vec![Resources::new(self.node_memory.0, self.node_vcores); self.nodes as usize]);
        let nodes = self.node_list.as_deref().map_or_else(alike, hawser_bench::read_nodes)?;
        let limit_factor = self.time_limits.map(|percent| f64::from(percent) / 100.0);
        let manner = hawser_bench::Manner { until_full: self.until_full, gangs_from: self.gangs_from, limit_factor };
        let replayed = hawser_bench::replay(
            &self.trace,
            nodes,
            super::queue_file::or_default(self.queues.as_deref(), &[])?,
            manner,
        )?;
        std::fs::write(&self.plot, replayed.plot).with_context(|| format!("cannot write {}", self.plot.display()))?;
        output::note(format_args!("The plot is in {}.", self.plot.display()));
        Ok(replayed.figures)
    }
}

#[derive(Args)]
struct LoadArgs {
    /// Simulated nodes
    #[arg(long, default_value = "1000", value_name = "N")]
    nodes: std::num::NonZeroUsize,
    /// How many of them share a connection
    #[arg(long, default_value_t = 100, value_name = "N")]
    nodes_per_connection: usize,
    #[arg(long, default_value = "20", value_name = "N")]
    masters: usize,
    /// Containers that each master has under way
    #[arg(long, default_value = "1000", value_name = "N")]
    window: u32,
}

impl From<LoadArgs> for Load {
    fn from(LoadArgs { nodes, nodes_per_connection, masters, window }: LoadArgs) -> Self {
        Self { nodes: nodes.get(), nodes_per_connection, masters, window }
    }
}

impl Bench {
    pub async fn run(self, common: &Common) -> Result<()> {
        if cfg!(debug_assertions) {
            output::note("warning: this is a debug build, and its figures mean little; build with --release");
        }
        let (hawser, parent) = (std::env::current_exe()?, self.dir.unwrap_or_else(std::env::temp_dir));
        let rig = async |nodes| Rig::start(hawser, &parent, nodes).await;
        let measure = async {
            match self.work {
                Work::Failover { kills, freezes, load } => {
                    hawser_bench::failover(&rig(0).await?, Failover { kills, freezes, load: load.into() }).await
                }
                Work::Members { handovers, load } => {
                    hawser_bench::members(&rig(0).await?, handovers, load.into()).await
                }
                Work::Join { containers, load } => hawser_bench::join(&rig(0).await?, containers, load.into()).await,
                Work::Throughput { duration, load } => {
                    hawser_bench::throughput(&rig(0).await?, load.into(), duration).await
                }
                Work::Latency { samples } => hawser_bench::latency(&rig(2).await?, samples).await,
                Work::Node { short, sleeping, duration, executor } => {
                    let load = NodeLoad { short: short.get(), sleeping: sleeping.get(), duration, executor };
                    hawser_bench::node(&rig(0).await?, load).await
                }
                Work::Planner => on_a_thread(hawser_bench::planner).await,
                Work::Replay(replay) => on_a_thread(|| replay.run()).await,
            }
        };
        let figures = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => bail!(Failure(Kind::Failed, "interrupted".into())),
            figures = measure => figures?,
        };
        print(&figures, common)
    }
}

/// So that Ctrl-C is heard meanwhile, and does not wait for it.
async fn on_a_thread(work: impl FnOnce() -> Result<Vec<Figure>> + Send + 'static) -> Result<Vec<Figure>> {
    let (done, figures) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || done.send(work()));
    figures.await?
}

fn print(figures: &[Figure], common: &Common) -> Result<()> {
    if common.json {
        let mut all: Map<_, _> =
            figures.iter().map(|it| (it.key.clone(), json!((it.value * 1000.0).round() / 1000.0))).collect();
        let missed = figures.iter().filter(|it| it.meets_target() == Some(false)).map(|it| it.key.as_str());
        all.insert("missed_targets".into(), missed.collect::<Value>());
        return Ok(output::json(all)?);
    }
    let rows = figures.iter().map(|it| {
        let decimals = if it.value < 100.0 && !it.unit.is_empty() { 1 } else { 0 };
        let verdict = if it.meets_target() == Some(true) { "met" } else { "MISSED" };
        let target = it.target.map(|target| match target {
            Target::AtMost(most) => format!("at most {most}: {verdict}"),
            Target::AtLeast(least) => format!("at least {least}: {verdict}"),
        });
        [it.work.clone(), format!("{:.decimals$} {}", it.value, it.unit), target.unwrap_or_default()]
    });
    Ok(output::table(["WORK", "MEASURED", "TARGET"], rows, "Nothing was measured.")?)
}
