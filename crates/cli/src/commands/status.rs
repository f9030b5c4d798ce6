//! `hawser status`.

use anyhow::{Result, bail};
use hawser_client::Role;

use crate::failure::{Failure, Kind};
use crate::output::{self, or_empty};
use crate::{Common, json};

pub async fn run(common: &Common) -> Result<()> {
    let status = common.client()?.status().await?;
    if common.json {
        output::json(json::status(&status))?;
    } else {
        let leader = status.leader.as_ref().map_or("no leader".into(), |leader| format!("led by {leader}"));
        output::line(format_args!("Cluster {}, term {}, {leader}\n", status.cluster, status.term))?;
        let rows = status.servers.iter().map(|it| {
            [
                it.name.clone(),
                it.role.to_string(),
                it.address.clone(),
                or_empty(it.applied_index),
                or_empty(it.version.as_ref()),
            ]
        });
        output::table(["NAME", "ROLE", "ADDRESS", "APPLIED", "VERSION"], rows, "")?;
    }
    if status.leader.is_none() {
        let up = status.servers.iter().filter(|server| server.role != Role::Unreachable).count();
        let causes = status.servers.iter().filter_map(|it| Some(format!("\n  {}: {}", it.name, it.error.as_ref()?)));
        let message = format!(
            "no quorum: {up} of {} servers answer, and none leads{}",
            status.servers.len(),
            String::from_iter(causes)
        );
        bail!(Failure(Kind::Unavailable, message));
    }
    Ok(())
}
