//! Whether each container was announced, started and ended once, and died only of what was done to its own node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hawser_model::{ApplicationId, AttemptId, ContainerId, ExitCode};

use crate::{Event, Record};

/// The spans of time, in milliseconds, in which each node's containers may rightly have died.
struct Harms<'a>(Vec<(&'a str, u64, u64)>);

impl Harms<'_> {
    fn explain(&self, node: Option<&str>, from: u64, to: u64) -> bool {
        self.0.iter().any(|&(harmed, start, end)| node.is_none_or(|node| node == harmed) && start <= to && from <= end)
    }
}

/// A container's mark may be recorded this much later than it was made.
const MARK_LAG_MS: u64 = 1000;

pub(super) fn check(records: &[Record]) -> Vec<String> {
    let harms = records.iter().filter_map(|record| match &record.event {
        Event::Harm { node, for_ms } => Some((node.as_str(), record.at_ms, record.at_ms + for_ms)),
        _ => None,
    });
    let harms = Harms(harms.collect());
    let agent_kills = records.iter().filter_map(|record| match &record.event {
        Event::AgentKilled { node } => Some((node.as_str(), record.at_ms, record.at_ms + MARK_LAG_MS)),
        _ => None,
    });
    let agent_kills = Harms(agent_kills.collect());
    let ever_started = records
        .iter()
        .filter_map(|it| if let Event::Started { container, .. } = it.event { Some(container) } else { None });
    let ever_started = BTreeSet::from_iter(ever_started);
    let may_die = |container: ContainerId, node, from, to| {
        harms.explain(node, from, to) || (!ever_started.contains(&container) && agent_kills.explain(node, from, to))
    };
    let gang_jobs = BTreeSet::from_iter(records.iter().filter_map(|it| match &it.event {
        Event::Submitted { id, key, .. } => key.starts_with(crate::workload::GANG_JOB).then_some(*id),
        _ => None,
    }));
    let mut violations = Vec::new();
    // For each master: when it asked for each container that it still wants, and the last number that it was granted.
    let mut masters: BTreeMap<ApplicationId, (VecDeque<u64>, u64)> = BTreeMap::new();
    let (mut live, mut released, mut started) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    let (mut last_runs, mut submitted, mut warned) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for &Record { at_ms, ref event } in records {
        let mut fail = |what: String| violations.push(format!("at {at_ms} ms, {what}"));
        match event {
            Event::Asked { id, more } => {
                let (wanted, _) = masters.entry(*id).or_insert((VecDeque::new(), ContainerId::MASTER_SEQUENCE));
                wanted.extend((0..*more).map(|_| at_ms));
            }
            Event::Granted { container, node } => {
                let (wanted, last) = masters.entry(container.application()).or_default();
                if container.sequence() != *last + 1 {
                    fail(format!("a master heard of {container} right after number {last}"));
                }
                if wanted.is_empty() {
                    fail(format!("{container} was not asked for"));
                }
                *last = container.sequence();
                // From its ask, as it may have been granted long before its master heard.
                live.insert(*container, (node.as_str(), wanted.pop_front().unwrap_or(at_ms)));
            }
            Event::Released { container } => drop(released.insert(*container)),
            Event::Warned { container } => drop(warned.insert(*container)),
            Event::Completed { container, exit_code } => match live.remove(container) {
                None => fail(format!("a master heard of the end of {container} twice, or before its grant")),
                Some(_) if ExitCode(*exit_code) == ExitCode::SUCCESS || released.remove(container) => {}
                Some(_) if ExitCode(*exit_code) == ExitCode::PREEMPTED && warned.remove(container) => {}
                Some((node, asked)) if may_die(*container, Some(node), asked, at_ms) => {}
                Some((node, _)) => {
                    fail(format!("{container} died with {exit_code}, though nothing was done to {node}"))
                }
            },
            Event::Started { container, node, task } => {
                if !started.insert(*container) {
                    fail(format!("{container} started twice"));
                }
                let before =
                    task.and_then(|task| last_runs.insert((container.application(), task), (container, node, at_ms)));
                // The one that was given up may start last, on a node that was frozen and has yet to hear.
                if let Some((other, its_node, since)) = before
                    && let node = if other < container { its_node } else { node }
                    && let from = since.saturating_sub(MARK_LAG_MS)
                    && !harms.explain(Some(node), from, at_ms)
                    && !(gang_jobs.contains(&container.application())
                        && (harms.explain(None, from, at_ms) || agent_kills.explain(None, from, at_ms)))
                {
                    fail(format!("one task ran in both {other} and {container}, though nothing was done to {node}"));
                }
            }
            Event::Submitted { id, began, .. } => drop(submitted.insert(*id, records[began.saturating_sub(1)].at_ms)),
            Event::Read { id, seen: Some(seen), .. } if seen.attempts > 1 => {
                let first_master =
                    ContainerId::new(AttemptId { application: *id, number: 1 }, 0, ContainerId::MASTER_SEQUENCE);
                if submitted.remove(id).is_some_and(|since| !may_die(first_master, None, since, at_ms)) {
                    fail(format!("{id} lost its master, though nothing was done to any node"));
                }
            }
            _ => {}
        }
    }
    violations.extend(live.keys().map(|container| format!("its master never heard of the end of {container}")));
    violations
}
