//! How long grants pause when the leader is lost.

use std::time::Duration;

use anyhow::{Context, Result};
use hawser_client::{Master, Role};
use hawser_dev::Signal;
use tokio::time::{Instant, sleep, timeout};

use crate::figure::spread;
use crate::latency::one_grant;
use crate::load::task_key;
use crate::{Churn, Figure, Load, Rig, SimulatedNodes, unmanaged_master};

/// Grants are watched until they have flowed for this long under the next leader.
const AFTERMATH: Duration = Duration::from_millis(200);
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    Freeze,
}

#[derive(Clone, Copy, Debug)]
pub struct Failover {
    pub kills: usize,
    pub freezes: usize,
    pub load: Load,
}

/// Beside the load, one master asks for a container as soon as it has the last. The pause is the longest time
/// between two of its grants, so it includes finding the new leader, and the commits of an ask and of a plan.
pub async fn failover(rig: &Rig, options: Failover) -> Result<Vec<Figure>> {
    let _nodes = SimulatedNodes::join(&rig.client, &rig.cluster.layout.node_template(), options.load).await?;
    let churn = Churn::start(&rig.client, options.load).await?;
    let mut probe = unmanaged_master(&rig.client, "probe").await?;
    let (mut figures, start) = (Vec::new(), Instant::now());
    for (fault, rounds, key, word, targets) in [
        (Fault::Kill, options.kills, "kill", "killed", [Some(50.0), Some(100.0), None]),
        (Fault::Freeze, options.freezes, "freeze", "frozen", [Some(750.0), None, None]),
    ] {
        let mut pauses = Vec::new();
        for _ in 0..rounds {
            pauses.push(
                timeout(ROUND_TIMEOUT, round(rig, &mut probe, fault))
                    .await
                    .context("the cluster did not recover")??,
            );
        }
        let work = format!("Longest pause in grants when the leader is {word} ({rounds} times)");
        figures.extend(spread(key, &work, pauses, targets));
    }
    let rate = churn.completed() as f64 / start.elapsed().as_secs_f64();
    figures.push(Figure::new(
        "load_per_second",
        format!("Load meanwhile, on {} simulated nodes", options.load.nodes),
        rate,
        "/s",
    ));
    churn.stop().await.map(|()| figures)
}

async fn round(rig: &Rig, probe: &mut Master, fault: Fault) -> Result<Duration> {
    let (name, leader) = (rig.leader().await?, rig.client.connection.leader().await?);
    let upset = async {
        // Not in step with the heartbeats, nor with the probe.
        sleep(Duration::from_micros(50_000 + rig.client.connection.host().random_u64() % 100_000)).await;
        rig.cluster.signal(&name, if fault == Fault::Kill { Signal::KILL } else { Signal::STOP }).await?;
        rig.client.connection.replaced(&leader).await;
        anyhow::Ok(Instant::now())
    };
    let (replaced, mut longest, mut last) = (std::cell::Cell::new(None), Duration::ZERO, Instant::now());
    let watch = async {
        let mut resumed = None;
        while resumed.is_none_or(|resumed| last - resumed < AFTERMATH) {
            let container = one_grant(probe, task_key()).await?;
            probe.release(container);
            longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            resumed = resumed.or(replaced.get().map(|_| last));
        }
        anyhow::Ok(())
    };
    tokio::try_join!(async { upset.await.map(|at| replaced.set(Some(at))) }, watch)?;

    match fault {
        Fault::Kill => rig.cluster.start(&name).await?,
        Fault::Freeze => rig.cluster.signal(&name, Signal::CONT).await?,
    }
    caught_up(rig).await.map(|()| longest)
}

/// Waits until every server has applied what the leader had when this began.
async fn caught_up(rig: &Rig) -> Result<()> {
    let mut goal = None;
    loop {
        let status = rig.client.status().await?;
        let leader = status.servers.iter().find(|server| server.role == Role::Leader);
        goal = goal.or(leader.and_then(|leader| Some(leader.own.as_ref().ok()?.applied_index)));
        if leader.is_some()
            && status
                .servers
                .iter()
                .all(|it| it.own.as_ref().is_ok_and(|it| Some(it.applied_index) >= goal && it.term == status.term))
        {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
}
