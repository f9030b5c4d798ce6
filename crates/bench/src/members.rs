//! How long grants pause while the servers are changed, and how long a new one takes to join a large cluster.

use std::time::Duration;

use anyhow::Result;
use hawser_client::{Master, MemberWish};
use hawser_model::Event;
use tokio::time::{Instant, sleep};

use crate::figure::spread;
use crate::latency::one_grant;
use crate::load::task_key;
use crate::{Churn, Figure, Load, Rig, SimulatedNodes, Target, unmanaged_master};

/// Grants are watched for this long before and after each change.
const MARGIN: Duration = Duration::from_millis(200);
const HOARDERS: u32 = 20;

/// The times between the grants of a master that asks for the next as soon as it has the last, while `work` is done.
async fn gaps_during<T>(probe: &mut Master, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<Duration>)> {
    let (is_done, mut gaps) = (std::cell::Cell::new(false), Vec::new());
    let work = async {
        sleep(MARGIN).await;
        let result = work.await?;
        sleep(MARGIN).await;
        is_done.set(true);
        anyhow::Ok(result)
    };
    let watch = async {
        while !is_done.get() {
            let asked = Instant::now();
            let container = one_grant(probe, task_key()).await?;
            probe.release(container);
            gaps.push(asked.elapsed());
        }
        Ok(())
    };
    let (result, ()) = tokio::try_join!(work, watch)?;
    Ok((result, gaps))
}

impl Rig {
    /// With `adds`, a new server is started first. Gives how long the change itself took.
    async fn change(&self, adds: bool, leaver: Option<String>) -> Result<Duration> {
        let site = if adds { Some(self.cluster.add_server().await?) } else { None };
        let (wish, start) = (MemberWish { joiner: site.map(|it| (it.name, it.address)), leaver }, Instant::now());
        self.client.change_members(&wish, &self.client.plan_members(&wish).await?, drop).await?;
        Ok(start.elapsed())
    }
}

/// Any call that fails, and any container that is lost, fails the benchmark.
pub async fn members(rig: &Rig, handovers: usize, load: Load) -> Result<Vec<Figure>> {
    let _nodes = SimulatedNodes::join(&rig.client, &rig.cluster.layout.node_template(), load).await?;
    let (churn, mut probe) = (Churn::start(&rig.client, load).await?, unmanaged_master(&rig.client, "probe").await?);
    let (mut pauses, start) = (Vec::new(), Instant::now());
    for _ in 0..handovers {
        let (_, gaps) = gaps_during(&mut probe, async { Ok(rig.client.transfer(None, false).await?) }).await?;
        pauses.extend(gaps.into_iter().max());
    }
    let work = format!("Longest pause in grants when the lead is handed over ({handovers} times)");
    let mut figures = spread("handover", &work, pauses, [Some(25.0), None, None]);

    let changes = async {
        rig.change(true, None).await?;
        rig.change(true, None).await?;
        for _ in 0..2 {
            rig.change(false, Some(rig.leader().await?)).await?;
        }
        for server in rig.client.status().await?.servers {
            rig.change(true, Some(server.name)).await?;
        }
        Ok(())
    };
    let longest = gaps_during(&mut probe, changes).await?.1.into_iter().max().unwrap_or_default();
    let work = "Longest pause while 3 servers grow to 5, shrink to 3, and are each replaced";
    figures.push(Figure::new("change_max_ms", work, longest.as_secs_f64() * 1e3, "ms").aiming(Target::AtMost(100.0)));
    let rate = churn.completed() as f64 / start.elapsed().as_secs_f64();
    figures.push(Figure::new(
        "load_per_second",
        format!("Load meanwhile, on {} simulated nodes", load.nodes),
        rate,
        "/s",
    ));
    churn.stop().await.map(|()| figures)
}

/// The containers are granted and never started, which takes as much state as running them.
pub async fn join(rig: &Rig, containers: u32, load: Load) -> Result<Vec<Figure>> {
    let slots = u64::from(containers) / load.nodes as u64 + 128;
    let _nodes = SimulatedNodes::join_with(&rig.client, &rig.cluster.layout.node_template(), load, slots).await?;
    let hoard = async |count: u32| {
        let (mut master, mut held) = (unmanaged_master(&rig.client, "hoard").await?, 0);
        master.ask(task_key(), count);
        while held < count {
            let events = master.exchange(Duration::from_secs(1)).await?.events;
            held += events.iter().filter(|event| matches!(event, Event::Granted(_))).count() as u32;
        }
        // Has the last grants acknowledged.
        anyhow::Ok(master.exchange(Duration::ZERO).await?)
    };
    for _ in 0..HOARDERS {
        hoard(containers.div_ceil(HOARDERS)).await?;
    }
    let mut probe = unmanaged_master(&rig.client, "probe").await?;
    let (took, mut gaps) = gaps_during(&mut probe, rig.change(true, None)).await?;
    gaps.sort();
    let rank = |percent: usize| gaps[(gaps.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    let mut figures = vec![
        Figure::new("join_s", format!("A new server joins {containers} containers"), took.as_secs_f64(), "s")
            .aiming(Target::AtMost(15.0)),
        Figure::new("grant_p99_ms", "From an ask to its grant meanwhile, 99th percentile", rank(99), "ms")
            .aiming(Target::AtMost(50.0)),
        Figure::new("grant_max_ms", "The same, worst", rank(100), "ms"),
    ];

    let start = Instant::now();
    let file = rig.client.back_up(tempfile::tempfile, drop).await??;
    figures.push(Figure::new("backup_s", "A backup of them", start.elapsed().as_secs_f64(), "s"));
    figures.push(Figure::new("backup_mb", "Its size", file.metadata()?.len() as f64 / f64::from(1 << 20), "MiB"));
    let start = Instant::now();
    rig.client.doctor().await?;
    figures.push(Figure::new("doctor_s", "The doctor's checks", start.elapsed().as_secs_f64(), "s"));
    Ok(figures)
}
