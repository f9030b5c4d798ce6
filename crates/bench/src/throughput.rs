//! How many containers a second go the whole way round.

use std::time::Duration;

use anyhow::{Result, ensure};
use procfs::process::Process;
use tokio::time::{Instant, sleep};

use crate::rig::{cpu_time, resident_mb};
use crate::{Churn, Figure, Load, Rig, SimulatedNodes, Target};

const WARM_UP: Duration = Duration::from_secs(2);

pub async fn throughput(rig: &Rig, load: Load, duration: Duration) -> Result<Vec<Figure>> {
    let _nodes = SimulatedNodes::join(&rig.client, &rig.cluster.layout.node_template(), load).await?;
    let churn = Churn::start(&rig.client, load).await?;
    sleep(WARM_UP).await;

    let status = rig.client.status().await?;
    let leader = rig.leader().await?;
    let follower = status.servers.iter().map(|server| &server.name).find(|name| **name != leader).unwrap_or(&leader);
    let processes = [
        ("leader", rig.process(&leader).await?),
        ("follower", rig.process(follower).await?),
        ("load", Process::myself()?),
    ];
    let cpu = || processes.iter().map(|(_, process)| cpu_time(process)).collect::<Result<Vec<_>>>();
    let (cpu_before, before, start) = (cpu()?, churn.completed(), Instant::now());
    sleep(duration).await;
    let (cpu_after, containers, elapsed) = (cpu()?, (churn.completed() - before) as f64, start.elapsed());
    churn.stop().await?;
    ensure!(containers > 0.0, "no container was completed");

    let work = format!("Containers granted, released and confirmed, on {} simulated nodes", load.nodes);
    let rate = Figure::new("containers_per_second", work, containers / elapsed.as_secs_f64(), "/s");
    let mut figures = vec![rate.aiming(Target::AtLeast(30_000.0))];
    for (((role, _), before), after) in processes.iter().zip(cpu_before).zip(cpu_after) {
        let micros = (after - before).as_secs_f64() * 1e6 / containers;
        figures.push(Figure::new(format!("{role}_cpu_us"), format!("CPU for each container, {role}"), micros, "µs"));
    }
    figures.push(Figure::new("leader_memory_mb", "Memory of the leader", resident_mb(&processes[0].1)?, "MiB"));
    let elections = rig.client.status().await?.term - status.term;
    figures.push(Figure::new("elections", "Elections", elections as f64, "").aiming(Target::AtMost(0.0)));
    Ok(figures)
}
