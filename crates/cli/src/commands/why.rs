//! `hawser app why`.

use anyhow::Result;
use hawser_client::Details;
use hawser_model::{Shape, Why};
use serde_json::json;

use crate::{Common, output};

pub fn show(Details { report, why, .. }: &Details, common: &Common) -> Result<()> {
    match (why, common.json) {
        (Some(why), true) => output::json(as_json(why))?,
        (None, true) => output::json(json!({"pending": 0, "reason": null}))?,
        (Some(why), false) => as_text(why)?,
        (None, false) if report.state.has_ended() => output::line(format_args!("{} has ended.", report.id))?,
        (None, false) => output::line(format_args!("{} is waiting for nothing.", report.id))?,
    }
    Ok(())
}

fn as_json(why: &Why) -> serde_json::Value {
    let shape = why.shape.as_ref();
    json!({
        "pending": why.pending,
        "memory_mb": shape.map(|it| it.size.memory_mb),
        "vcores": shape.map(|it| it.size.vcores),
        "label": shape.and_then(|it| it.partition.as_ref()).map(|it| it.as_str()),
        "since": output::timestamp(why.since),
        "reason": why.reason,
        "waiting_on": why.summary,
        "queue": why.queue.as_str(),
        "rejected": why.rejected,
        "nearest": why.nearest.as_ref().map(|node| json!({"node": node.as_str(), "free_mb": why.nearest_free.memory_mb})),
        "expected_at": why.expected_at.map(output::timestamp),
        "next": why.advice,
    })
}

fn as_text(why: &Why) -> std::io::Result<()> {
    if let Some(Shape { size, partition }) = &why.shape {
        let (plural, each) = if why.pending == 1 { ("", "of") } else { ("s", "each") };
        let label = output::or_empty(partition.as_ref().map(|label| format!(", label {label}")));
        output::line(format_args!(
            "{} container{plural} pending for {}, {each} {size}{label}",
            why.pending,
            output::age(why.since)
        ))?;
    }
    let nearest = why.nearest.as_ref().map(|node| ("nearest", format!("{node}, with {} free", why.nearest_free)));
    let queue = format!("{} holds {} of at most {}", why.queue, why.queue_used, why.queue_maximum);
    let rows = [("queue", queue), ("cause", why.summary.clone())].into_iter().chain(nearest);
    let rows = rows
        .chain(why.expected_at.map(|at| ("expected", format!("by {}, going by time limits", output::timestamp(at)))));
    output::table(["", ""], rows.map(|(name, text)| [format!("  {name}"), text]), "")?;
    output::line(format_args!("Next: {}", why.advice))
}
