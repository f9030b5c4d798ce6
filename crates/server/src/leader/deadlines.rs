//! Verdicts that go by the wall clock, since their times are in the state and outlast any leader.

use std::time::Duration;

use hawser_model::UnixMs;
use hawser_state::command::{Kill, RenewToken};
use hawser_state::{Application, Cluster, Command, Stage};

pub(super) fn due(cluster: &Cluster, token_interval: Duration, now: UnixMs) -> impl Iterator<Item = Command> {
    let live = cluster.facts().applications.values().filter(|application| application.ending.is_none());
    live.filter_map(move |application| overdue(application, now).or_else(|| renewal(application, token_interval, now)))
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
