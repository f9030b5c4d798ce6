//! `hawser node`.

use anyhow::Result;
use clap::Subcommand;
use hawser_model::Mebibytes;
use serde_json::Value;

use crate::output::{self, or_empty};
use crate::{Common, json};

#[derive(Subcommand)]
pub enum Node {
    /// List the nodes, and what is in use on each
    List,
    /// Run a node in the foreground. Its containers outlive it, and it adopts them when it starts again
    Start(super::daemon::Start),
}

pub async fn list(common: &Common) -> Result<()> {
    let nodes = common.client()?.nodes().await?;
    if common.json {
        return Ok(output::json(nodes.iter().map(json::node).collect::<Value>())?);
    }
    let rows = nodes.iter().map(|node| {
        let (spec, used) = (&node.spec, &node.used);
        [
            spec.name.to_string(),
            format!("{}{}", node.state, if node.silent { " (silent)" } else { "" }),
            spec.address.clone(),
            spec.rack.to_string(),
            or_empty(spec.partition.as_ref()),
            format!("{} of {}", Mebibytes(used.memory_mb), Mebibytes(spec.capacity.memory_mb)),
            format!("{} of {}", used.vcores, spec.capacity.vcores),
            node.containers.to_string(),
        ]
    });
    Ok(output::table(
        ["NAME", "STATE", "ADDRESS", "RACK", "LABEL", "MEMORY", "VCORES", "CONTAINERS"],
        rows,
        "No node has joined.",
    )?)
}
