//! `hawser simulate`.

use std::path::Path;

use anyhow::Result;
use hawser_simulate::Outcome;
use serde_json::{Value, json};

use crate::{Common, output};

pub fn run(file: &Path, common: &Common) -> Result<()> {
    let played = hawser_simulate::play(file)?;
    super::queue_file::warn_of(&played.ignored);
    if common.json {
        let outcome = |(name, outcome): (String, Outcome)| match outcome {
            Outcome::Live { queue, running, .. } => (name, json!({"running": running, "queue": queue})),
            Outcome::Rejected(_) => (name, json!({"rejected": true})),
        };
        let all = played.settlements.into_iter().map(|it| it.into_iter().map(outcome).collect::<Value>());
        return Ok(output::json(all.collect::<Value>())?);
    }
    let rows = (1..).zip(played.settlements).flat_map(|(number, outcomes): (u32, _)| {
        outcomes.into_iter().map(move |(name, outcome)| match outcome {
            Outcome::Live { queue, running, waiting_on } => {
                [number.to_string(), name, queue, running.to_string(), waiting_on]
            }
            Outcome::Rejected(cause) => [number.to_string(), name, String::new(), "rejected".into(), cause],
        })
    });
    Ok(output::table(
        ["SETTLE", "APPLICATION", "QUEUE", "RUNNING", "WAITING ON"],
        rows,
        "No application was there at a settle.",
    )?)
}
