//! Verdicts that go by the wall clock, since their times are in the state and outlast any leader.

use std::time::Duration;

use hawser_model::{NodeId, UnixMs};
use hawser_state::command::{Kill, RenewToken, Vacate};
use hawser_state::{Application, Cluster, Command, Node, Phase, Stage};

pub(super) fn due(cluster: &Cluster, token_interval: Duration, now: UnixMs) -> impl Iterator<Item = Command> {
    let live = cluster.facts().applications.values().filter(|application| application.ending.is_none());
    live.filter_map(move |application| overdue(application, now).or_else(|| renewal(application, token_interval, now)))
        .chain(
            (0..).map(NodeId).zip(&cluster.facts().nodes).filter_map(move |(id, node)| drain(cluster, id, node, now)),
        )
}

fn drain(cluster: &Cluster, id: NodeId, node: &Node, now: UnixMs) -> Option<Command> {
    let is_late = node.drain.as_ref().filter(|drain| !drain.is_over)?.deadline <= now;
    let mut held = cluster.containers_on(id).peekable();
    let is_due = match held.peek() {
        None => is_late || cluster.readers_of(id).next().is_none(),
        Some(_) => is_late && held.any(|it| !matches!(it.phase, Phase::Stopping { .. })),
    };
    is_due.then_some(Vacate { node: id }.into())
}

fn overdue(application: &Application, now: UnixMs) -> Option<Command> {
    let diagnostics = || "killed because it outlived its lifetime".into();
    (application.deadline? <= now).then(|| Kill { application: application.id, diagnostics: diagnostics() }.into())
}

fn renewal(application: &Application, interval: Duration, now: UnixMs) -> Option<Command> {
    let attempt = &application.attempt;
    let is_due = application.submission.is_hadoop
        && attempt.stage == Stage::Registered
        && attempt.oldest_token() == attempt.renewal.generation
        && u128::from(now.0.abs_diff(attempt.renewal.at.0)) >= interval.as_millis();
    is_due.then_some(RenewToken { attempt: attempt.id, generation: attempt.renewal.generation.checked_add(1)? }.into())
}
