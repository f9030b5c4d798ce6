//! `hawser chaos`.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use hawser_chaos::real::{self, FaultKind, Scenario};
use hawser_chaos::{Verdict, sim};
use hawser_host::Host;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Kind};
use crate::{Common, block_on, output};

#[derive(Subcommand)]
pub enum Chaos {
    /// Run the real code on simulated time, network and disks. A seed gives the same run every time
    Sim(Sim),
    /// Run real processes and containers under real faults
    Run(Run),
}

#[derive(Args)]
pub struct Sim {
    /// The first seed [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to play, counting up. It stops at the first that fails
    #[arg(long, default_value_t = 1, value_name = "N")]
    runs: u64,
    /// How many to play at once
    #[arg(long, default_value = "1", value_name = "N")]
    threads: std::num::NonZeroU8,
    /// Print the trace of every run, and not only of one that fails
    #[arg(long)]
    trace: bool,
}

#[derive(Args)]
pub struct Run {
    /// A TOML file that describes the run. Flags override it
    file: Option<PathBuf>,
    /// [default: 1m]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Decides the faults and the workload, though not their exact timing [default: a random one, or 0 with a file]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The kinds of fault to draw from, with commas [default: all that this machine can make]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    faults: Option<Vec<FaultKind>>,
    /// A new folder for the history, the timeline and the logs [default: one in the temporary folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Short enough to type, and exact in any JSON reader.
fn random_seed() -> u64 {
    Host::system().random_u64() >> 32
}

impl Chaos {
    pub fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Sim(sim) => sim.run(common),
            Self::Run(run) => block_on(run.run(common)),
        }
    }
}

/// Prints the verdict after the other facts, and fails if it has a violation.
fn conclude(verdict: &Verdict, facts: Value, common: &Common) -> Result<()> {
    let mut all = facts.as_object().cloned().unwrap_or_default();
    all.extend(serde_json::to_value(verdict)?.as_object().cloned().unwrap_or_default());
    if common.json {
        output::json(all)?;
    } else {
        let plain = all.iter().filter(|(_, value)| !value.is_object() && !value.is_array());
        let plain = plain
            .map(|(key, value)| [key.replace('_', " "), value.as_str().map_or_else(|| value.to_string(), Into::into)]);
        output::table(
            ["", ""],
            plain.chain([["faults".into(), verdict.faults.values().sum::<u64>().to_string()]]),
            "",
        )?;
        output::line("")?;
        output::table(
            ["FAULT", "COUNT"],
            verdict.faults.iter().map(|(kind, count)| [kind.clone(), count.to_string()]),
            "No faults.",
        )?;
        output::line(if verdict.violations.is_empty() { "\nNo violation." } else { "" })?;
    }
    if !verdict.violations.is_empty() {
        bail!(Failure(Kind::Failed, format!("promises were broken:\n  {}", verdict.violations.join("\n  "))));
    }
    Ok(())
}

/// In real time. A run takes a tenth of a second, or a few in a debug build.
const LONGEST_RUN: Duration = Duration::from_secs(120);

thread_local! {
    static PLAYING: Cell<u64> = const { Cell::new(0) };
}

impl Sim {
    fn run(self, common: &Common) -> Result<()> {
        let (first, next, start) = (self.seed.unwrap_or_else(random_seed), AtomicU64::new(0), Instant::now());
        let json = common.json;
        let give_up = move |violation: String, trace: String| -> ! {
            output::note(format_args!("{trace}error: {violation}"));
            json.then(|| output::json(json!({"seed": first, "faults": {}, "violations": [violation]})));
            std::process::exit(Kind::Failed as i32);
        };
        // A panic is a violation like any other, and in a release build nothing runs after this hook.
        std::panic::set_hook(Box::new(move |panic| {
            give_up(format!("seed {}: {panic}", PLAYING.get()), sim::trace_of_this_thread())
        }));
        let play = || {
            // A task that spins within one step is beyond the simulator's own sight.
            let (began, seeds) = mpsc::channel();
            std::thread::spawn(move || {
                let mut playing = first;
                loop {
                    match seeds.recv_timeout(LONGEST_RUN) {
                        Ok(seed) => playing = seed,
                        Err(RecvTimeoutError::Timeout) => give_up(format!("seed {playing}: it hangs"), String::new()),
                        Err(RecvTimeoutError::Disconnected) => return,
                    }
                }
            });
            let (mut verdict, mut simulated, mut fingerprint, mut runs) = (Verdict::default(), Duration::ZERO, 0, 0);
            while let Ok(number) =
                next.fetch_update(Relaxed, Relaxed, |number| (number < self.runs).then(|| number + 1))
            {
                let seed = first.wrapping_add(number);
                PLAYING.set(seed);
                _ = began.send(seed);
                let mut outcome = sim::run(seed);
                outcome
                    .verdict
                    .violations
                    .iter_mut()
                    .for_each(|violation| *violation = format!("seed {seed}: {violation}"));
                if self.trace || !outcome.verdict.violations.is_empty() {
                    output::note(format_args!("The trace of `hawser chaos sim --seed {seed}`:\n{}", outcome.trace));
                }
                if !outcome.verdict.violations.is_empty() {
                    next.store(self.runs, Relaxed);
                }
                verdict.add(outcome.verdict);
                (simulated, fingerprint, runs) =
                    (simulated + outcome.simulated, fingerprint ^ outcome.fingerprint, runs + 1);
            }
            (verdict, simulated, fingerprint, runs)
        };
        let shares = std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.threads.get()).map(|_| scope.spawn(play)));
            Vec::from_iter(threads.into_iter().filter_map(|thread| thread.join().ok()))
        });
        let (mut verdict, mut simulated, mut fingerprint, mut runs) = (Verdict::default(), Duration::ZERO, 0, 0);
        for share in shares {
            verdict.add(share.0);
            (simulated, fingerprint, runs) = (simulated + share.1, fingerprint ^ share.2, runs + share.3);
        }
        let facts = json!({
            "seed": first,
            "runs": runs,
            "simulated_seconds": simulated.as_secs(),
            "times_real_time": simulated.div_duration_f64(start.elapsed()).round() as u64,
            "fingerprint": format!("{fingerprint:016x}"),
        });
        conclude(&verdict, facts, common)
    }
}

impl Run {
    async fn run(self, common: &Common) -> Result<()> {
        let described = self.file.as_deref().map(Scenario::read).transpose()?;
        let described = described.unwrap_or_else(|| Scenario { seed: random_seed(), ..Scenario::default() });
        let scenario = Scenario {
            duration: self.duration.unwrap_or(described.duration),
            seed: self.seed.unwrap_or(described.seed),
            drawn: self.faults.or(described.drawn.clone()),
            ..described
        };
        scenario
            .possible_kinds()?
            .1
            .iter()
            .for_each(|(kind, why)| output::note(format_args!("warning: leaving out {kind}: {why}")));
        let folder = match self.out {
            Some(folder) => std::fs::create_dir_all(&folder).map(|()| folder)?,
            None => tempfile::Builder::new().prefix("hawser-chaos-").tempdir()?.keep(),
        };
        output::note(format_args!(
            "running for {} with seed {}, in {}",
            humantime::format_duration(scenario.duration),
            scenario.seed,
            folder.display()
        ));
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let interrupted = async {
            tokio::select! {
                biased;
                _ = tokio::signal::ctrl_c() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv(), if !super::run::hangup_is_ignored() => {}
            }
        };
        // Dropping the run ends its processes and unmounts its disks.
        let report = tokio::select! {
            biased;
            () = interrupted => bail!(Failure(Kind::Failed, "interrupted".into())),
            report = real::run(&scenario, std::env::current_exe()?, &folder) => report?,
        };
        report.write_to(&folder)?;
        let facts = json!({
            "seed": scenario.seed,
            "history": folder.join("history.json").to_string_lossy(),
            "timeline": folder.join("timeline.html").to_string_lossy(),
            "skipped": Vec::from_iter(report.skipped.keys().map(ToString::to_string)),
        });
        conclude(&report.verdict, facts, common)
    }
}
