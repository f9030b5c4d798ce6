//! How quickly an idle cluster answers, and what it costs to keep.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use hawser_client::{LogEvent, LogQuery, Master, Output};
use hawser_model::{AskKey, ContainerId, Event, FinalStatus, LaunchSpec, MasterSpec, Resources, Submission};
use tokio::time::{Instant, sleep};

use crate::figure::spread;
use crate::rig::resident_mb;
use crate::{Figure, Rig, Target, unmanaged_master};

/// Between samples, so that each finds every process asleep.
const REST: Duration = Duration::from_millis(20);
const SETTLE: Duration = Duration::from_secs(2);

pub async fn latency(rig: &Rig, samples: usize) -> Result<Vec<Figure>> {
    let mut master = unmanaged_master(&rig.client, "latency").await?;
    let (mut grants, mut starts) = (Vec::new(), Vec::new());
    for _ in 0..samples {
        sleep(REST).await;
        let asked = Instant::now();
        let container = one_grant(&mut master, AskKey::new(0, Resources::new(1024, 1))).await?;
        grants.push(asked.elapsed());
        master.release(container);
        while master.exchange(Duration::from_secs(1)).await?.events.is_empty() {}
    }
    master.finish(FinalStatus::Succeeded, "").await?;
    for _ in 0..samples {
        sleep(REST).await;
        starts.push(submit_to_running(rig).await?);
    }
    let mut figures = spread("grant", "From an ask to its grant", grants, [Some(3.0), None, None]);
    figures.extend(spread("submit", "From a submit to the master's process running", starts, [Some(30.0), None, None]));

    sleep(SETTLE).await;
    for (kind, name, most) in [("server", rig.leader().await?, 40.0), ("node", "node-1".into(), 20.0)] {
        let resident = resident_mb(&rig.process(&name).await?)?;
        let figure = Figure::new(
            format!("{kind}_memory_mb"),
            format!("Memory of an idle {kind}, after all that"),
            resident,
            "MiB",
        );
        figures.push(figure.aiming(Target::AtMost(most)));
    }
    Ok(figures)
}

pub(crate) async fn one_grant(master: &mut Master, key: AskKey) -> Result<ContainerId> {
    master.ask(key, 1);
    loop {
        for event in master.exchange(Duration::from_secs(1)).await?.events {
            if let Event::Granted(container) = event {
                return Ok(container.id);
            }
        }
    }
}

/// The master is `date`, so the process itself says when it ran.
async fn submit_to_running(rig: &Rig) -> Result<Duration> {
    let launch = LaunchSpec::command(["date", "+%s%N"]);
    let master = MasterSpec {
        shape: Resources::new(128, 1).into(),
        launch,
        max_attempts: 1,
        keep_containers: false,
        failure_window: None,
    };
    let submitted = SystemTime::now();
    let application = rig.client.submit(Submission { master: Some(master), ..Default::default() }).await?.id;
    rig.client.wait(application).await?;
    let query = LogQuery {
        application,
        container: None,
        masters: true,
        outputs: vec![Output::Stdout],
        tail_lines: None,
        follow: false,
    };
    let (mut logs, mut printed) = (rig.client.logs(query).await?, Vec::new());
    while let Some(event) = logs.next().await? {
        if let LogEvent::Data { bytes, .. } = event {
            printed.extend(bytes);
        }
    }
    let nanos = String::from_utf8(printed)?.trim().parse().context("`date +%s%N` printed no time")?;
    Ok((UNIX_EPOCH + Duration::from_nanos(nanos)).duration_since(submitted)?)
}
