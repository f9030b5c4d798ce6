//! How fast one real node starts and reaps containers, and what it costs to hold them.

use std::time::Duration;

use anyhow::{Result, ensure};
use hawser_client::Master;
use hawser_model::{AskKey, Event, ExitCode, LaunchSpec, Resources};
use procfs::process::Process;
use tokio::time::{Instant, sleep};

use crate::{Figure, Rig, Target, unmanaged_master};

/// Short containers under way at once.
const WINDOW: u32 = 64;
const MEMORY_MB: u64 = 64;

pub struct NodeLoad {
    pub short: u32,
    pub sleeping: u32,
    pub duration: Duration,
    pub executor: String,
}

/// The rig must have no node yet.
pub async fn node(rig: &Rig, load: NodeLoad) -> Result<Vec<Figure>> {
    let room = u64::from(load.sleeping.max(WINDOW));
    let settings =
        [format!("executor={}", load.executor), format!("memory={}", room * MEMORY_MB), format!("vcores={room}")];
    rig.cluster.layout.apply(&settings.iter().map(|it| it.parse()).collect::<Result<Vec<_>, _>>()?)?;
    let name = rig.cluster.add_node().await?.name;
    let agent = rig.process(&name).await?;
    let (executor, mut master) =
        (rig.client.nodes().await?.remove(0).spec.executor, unmanaged_master(&rig.client, "node").await?);

    churn(&mut master, WINDOW).await?;
    let began = Instant::now();
    churn(&mut master, load.short).await?;
    let rate = f64::from(load.short) / began.elapsed().as_secs_f64();
    let work = format!("Containers of `true` granted, started, reaped and reported, under {executor}");
    let mut figures = vec![Figure::new("containers_per_second", work, rate, "/s").aiming(Target::AtLeast(300.0))];

    let idle = memory_bytes(&own_processes(&agent)?)?;
    master.ask(key(), load.sleeping);
    let mut started = 0;
    while started < load.sleeping {
        let (starts, ends) = step(&mut master, &LaunchSpec::command(["sleep", "1000000"])).await?;
        ensure!(ends == 0, "a sleeping container has ended");
        started += starts;
    }
    sleep(load.duration).await;
    let own = own_processes(&agent)?;
    ensure!(own.len() == load.sleeping as usize + 2, "only {} containers have started; allow longer", own.len() - 2);
    let (before, began) = (cpu_time(&own)?, Instant::now());
    sleep(load.duration).await;
    let share = cpu_time(&own)?.saturating_sub(before).as_secs_f64() / began.elapsed().as_secs_f64();
    let each = memory_bytes(&own)?.saturating_sub(idle) as f64 / 1024.0 / f64::from(load.sleeping);
    let work = "Memory of the agent and the supervisors, with page tables, for each sleeping container";
    figures.push(Figure::new("memory_per_container_kb", work, each, "KiB").aiming(Target::AtMost(1024.0)));
    let work = format!("Their CPU with {} sleeping containers, of one core", load.sleeping);
    figures.push(Figure::new("idle_cpu_percent", work, share * 100.0, "%").aiming(Target::AtMost(2.0)));
    Ok(figures)
}

fn key() -> AskKey {
    AskKey::new(0, Resources::new(MEMORY_MB, 1))
}

/// Starts what has been granted. Gives how many that was, and how many have ended.
async fn step(master: &mut Master, launch: &LaunchSpec) -> Result<(u32, u32)> {
    let (mut starts, mut ends) = (Vec::new(), 0);
    for event in master.exchange(Duration::from_secs(1)).await?.events {
        if let Event::Granted(container) = event {
            starts.push(master.host().spawn(master.launcher().start(&container, launch)));
        } else if let Event::Completed(finished) = event {
            ensure!(finished.exit.code == ExitCode::SUCCESS, "a container has failed: {}", finished.exit);
            ends += 1;
        }
    }
    for start in &mut starts {
        start.await?;
    }
    Ok((starts.len() as u32, ends))
}

async fn churn(master: &mut Master, count: u32) -> Result<()> {
    let (mut started, mut ended) = (0, 0);
    while ended < count {
        master.ask(key(), count.min(ended + WINDOW).saturating_sub(started));
        let (starts, ends) = step(master, &LaunchSpec::command(["true"])).await?;
        (started, ended) = (started + starts, ended + ends);
    }
    Ok(())
}

/// The agent, its nursery, and the supervisors.
fn own_processes(agent: &Process) -> Result<Vec<Process>> {
    let children = |parent: &Process| -> Result<Vec<Process>> {
        let pids = parent.tasks()?.flatten().flat_map(|thread| thread.children().unwrap_or_default());
        let all = pids.filter_map(|pid| Process::new(pid as i32).ok());
        Ok(all.filter(|it| it.stat().is_ok_and(|stat| stat.state != 'Z')).collect())
    };
    let mut own = vec![Process::new(agent.pid)?];
    for nursery in children(agent)? {
        own.extend(children(&nursery)?);
        own.push(nursery);
    }
    Ok(own)
}

/// A page that several share counts once. The binary's own pages are left out, as they do not grow with the containers.
fn memory_bytes(processes: &[Process]) -> Result<u64> {
    let of = |process: &Process| {
        let rollup = process.smaps_rollup()?.memory_map_rollup;
        let pages: u64 = rollup.iter().filter_map(|it| it.extension.map.get("Pss_Anon")).sum();
        Ok(pages + (process.status()?.vmpte.unwrap_or(0) << 10))
    };
    processes.iter().map(of).sum()
}

/// In ticks, as the kernel gives each process's, a supervisor's time would round to nothing. So main threads are read
/// exactly, and only the others in ticks.
fn cpu_time(processes: &[Process]) -> Result<Duration> {
    let of = |process: &Process| {
        let main = process.task_main_thread()?;
        let (all, own) = (process.stat()?, main.stat()?);
        let others = (all.utime + all.stime).saturating_sub(own.utime + own.stime);
        Ok(Duration::from_nanos(
            main.schedstat()?.sum_exec_runtime + others * 1_000_000_000 / procfs::ticks_per_second(),
        ))
    };
    processes.iter().map(of).sum()
}
