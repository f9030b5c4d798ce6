//! `hawser status` and `hawser doctor`.

use anyhow::{Result, bail};
use hawser_client::{ClusterStatus, Severity};
use hawser_model::Mebibytes;
use serde_json::{Value, json};

use crate::failure::{Failure, Kind};
use crate::output::{self, or_empty};
use crate::{Common, json};

pub fn failures(count: usize) -> String {
    match count {
        0 => "no failure".into(),
        1 => "1 failure".into(),
        _ => format!("{count} failures"),
    }
}

pub fn table(status: &ClusterStatus) -> Result<()> {
    let rows = status.servers.iter().map(|it| {
        let own = it.own.as_ref().ok();
        let disk = own.and_then(|own| own.disk).map(|it| {
            let free = if it.free_bytes >> 30 > 0 { it.free_bytes >> 30 << 10 } else { it.free_bytes >> 20 };
            format!("{}, {} free", Mebibytes(it.used_bytes.div_ceil(1 << 20)), Mebibytes(free))
        });
        [
            it.name.clone(),
            it.role.to_string(),
            it.address.clone(),
            or_empty(own.map(|own| own.term)),
            or_empty(own.map(|own| own.applied_index)),
            or_empty(own.map(|own| own.lag)),
            or_empty(own.and_then(|own| Some(format!("{} ms ago", own.last_contact?.as_millis())))),
            or_empty(own.map(|own| &own.version)),
            or_empty(disk),
        ]
    });
    output::table(["NAME", "ROLE", "ADDRESS", "TERM", "APPLIED", "LAG", "CONTACT", "VERSION", "DISK"], rows, "")?;
    Ok(status.change.iter().try_for_each(|it| output::line(format_args!("\nUnder way, for {}: {it}", it.by)))?)
}

pub async fn run(common: &Common) -> Result<()> {
    let status = common.client()?.status().await?;
    if common.json {
        output::json(json::status(&status))?;
    } else {
        let standing = match (&status.leader, status.tolerates) {
            (Some(leader), Some(spare)) => format!("led by {leader}; it can take {}", failures(spare)),
            _ => "no quorum".into(),
        };
        output::line(format_args!("Cluster {}, term {}, {standing}\n", status.cluster, status.term))?;
        table(&status)?;
    }
    let causes = status.servers.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.own.as_ref().err()?)));
    let (causes, all) = (Vec::from_iter(causes), status.servers.len());
    if status.leader.is_none() {
        let (up, causes) = (all - causes.len(), String::from_iter(causes.iter().map(|it| format!("\n  {it}"))));
        bail!(Failure(Kind::Unavailable, format!("no quorum: {up} of {all} servers answer, and none leads{causes}")));
    }
    causes.iter().for_each(|cause| output::note(format_args!("warning: {cause}")));
    Ok(())
}

pub async fn doctor(common: &Common) -> Result<()> {
    let (status, findings) = common.client()?.doctor().await?;
    let rows =
        findings.iter().map(|it| [it.check.into(), format!("{:?}", it.severity).to_lowercase(), it.text.clone()]);
    if common.json {
        let findings =
            rows.map(|[check, result, finding]| json!({"check": check, "result": result, "finding": finding}));
        output::json(json!({"cluster_id": status.cluster.to_string(), "findings": findings.collect::<Value>()}))?;
    } else {
        output::table(["CHECK", "RESULT", "FINDING"], rows, "")?;
    }
    match findings.iter().filter(|it| it.severity == Severity::Problem).count() {
        0 => Ok(()),
        count => bail!(Failure(Kind::Failed, format!("problems found on cluster {}: {count}", status.cluster))),
    }
}
