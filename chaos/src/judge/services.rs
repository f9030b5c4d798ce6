//! Whether a service kept its instances, and enough of them ready, unless something was done to their nodes.

use crate::{Event, Record};

/// A drain moves instances even if it has no deadline, and may be committed long after it was asked for.
const DRAIN_LAG_MS: u64 = 30_000;
/// An agent that is killed loses what it has just accepted.
const ACCEPTANCE_LAG_MS: u64 = 1000;

/// The node whose instances may rightly have gone, and until when.
fn upset(record: &Record) -> Option<(&str, u64)> {
    match &record.event {
        Event::Harm { node, for_ms } => Some((node, record.at_ms + for_ms)),
        Event::AgentKilled { node } => Some((node, record.at_ms + ACCEPTANCE_LAG_MS)),
        Event::Fault { kind, target, for_ms } if kind == "drain-node" => {
            Some((target, record.at_ms + for_ms + DRAIN_LAG_MS))
        }
        _ => None,
    }
}

pub(super) fn check(records: &[Record]) -> Vec<String> {
    let violation = |(position, record): (usize, &Record)| {
        let (began, node, what) = match &record.event {
            Event::TooFewReady { began, ready, least } => (
                began,
                None,
                format!("{ready} instances were ready, and not {least}, though nothing was done to any node"),
            ),
            Event::InstanceLost { began, container, node } => {
                (began, Some(node), format!("an instance lost {container}, though nothing was done to {node}"))
            }
            _ => return None,
        };
        let since = records[began.saturating_sub(1)].at_ms;
        let explains = |(upset, until): (&str, u64)| node.is_none_or(|node| node == upset) && since <= until;
        (!records[..position].iter().filter_map(upset).any(explains)).then(|| format!("at {} ms, {what}", record.at_ms))
    };
    records.iter().enumerate().filter_map(violation).collect()
}
