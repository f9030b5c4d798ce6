//! The leader's loop: plan, gather what has arrived, commit it all as one entry, and begin again.
//!
//! One entry is in flight at a time. Whatever arrives meanwhile joins the next, so batches grow with the load by
//! themselves, and the planner always sees the whole committed state.

use std::time::Duration;

use hawser_api::{Convert, stored};
use hawser_model::UnixMs;
use hawser_raft::NotLeader;
use hawser_scheduler::{Conditions, Scheduler};
use hawser_state::Command;
use hawser_state::command::{Acknowledge, SetHosts, TrimHistory};
use prost::Message;
use tokio::time::{Instant, sleep_until};

use super::clock::Clock;
use super::liveness::SWEEP_EVERY;
use super::proposals::Inbox;
use super::{Leader, deadlines};
use crate::machine::Results;
use crate::service::Service;

/// An entry takes no more commands once it is this large.
const ENTRY_BYTES: usize = 1 << 20;

pub(super) async fn run(service: &Service, leader: &Leader, mut inbox: Inbox) -> Result<(), NotLeader> {
    let mut next_sweep = Instant::now();
    let (mut first, mut woken) = (None, false);
    let mut clock = Clock::new(service.machine.cluster().facts().time, UnixMs(service.host.unix_ms()), Instant::now());
    loop {
        let (now, time) = (Instant::now(), UnixMs(service.host.unix_ms()));
        if let Some(jump) = clock.jump(time, now) {
            tracing::warn!(from = jump.from.0, to = time.0, "the wall clock has jumped");
            *leader.scheduler.lock() = Scheduler::default();
            let entry = stored::Batch { time_ms: time.0, commands: vec![Command::from(jump).to_wire()] };
            service.replica.propose(leader.term, entry.encode_to_vec().into()).await?;
            continue;
        }
        let sweeps = now >= next_sweep;
        if sweeps {
            next_sweep = now + SWEEP_EVERY;
        }
        let plan_waiters = std::mem::take(&mut *leader.plan_waiters.lock());
        let (mut own, plan_again_in) = decide(service, leader, sweeps.then_some(now), time);

        let (mut requested, mut waiting, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < ENTRY_BYTES
            && let Some(proposal) = first.take().or_else(|| inbox.try_recv().ok())
        {
            bytes += proposal.bytes;
            requested.push(proposal.command);
            waiting.push((proposal.done, proposal.room));
        }
        // Those who wait for a plan need not wait for the commit of others' commands.
        let _plan_waiters = (!own.is_empty()).then_some(plan_waiters);
        let is_needed = woken || !own.is_empty() || !requested.is_empty();
        woken = false;
        if is_needed || sweeps {
            own.extend(take_cursors(leader));
        }
        if own.is_empty() && requested.is_empty() {
            tokio::select! {
                biased;
                proposal = inbox.recv() => first = proposal,
                () = leader.wake.notified() => woken = true,
                () = sleep_until(plan_again_in.map_or(next_sweep, |delay| next_sweep.min(now + delay))) => {}
            }
            continue;
        }

        // The plan goes first, so that it meets the very state that it was made from.
        let mut commands: Vec<stored::Command> = own.to_wire();
        commands.extend(requested);
        let entry = stored::Batch { time_ms: time.0, commands }.encode_to_vec();
        let outcome = service.replica.propose(leader.term, entry.into()).await?;
        let results = *outcome.downcast::<Results>().expect("the machine's outcome is its results");
        for ((done, _room), result) in waiting.into_iter().zip(results.into_iter().skip(own.len())) {
            done(result);
        }
    }
}

/// The leader's own commands: its plan, and its verdicts. Also gives when the planner wants to run again.
fn decide(
    service: &Service,
    leader: &Leader,
    sweep_at: Option<Instant>,
    now: UnixMs,
) -> (Vec<Command>, Option<Duration>) {
    let cluster = service.machine.cluster();
    let mut liveness = leader.liveness.lock();
    let mut verdicts = Vec::new();
    if let Some(at) = sweep_at {
        verdicts = liveness.sweep(&cluster, at);
        verdicts.extend(deadlines::due(&cluster, service.settings.hadoop.master_token_interval, now));
    }
    if let (None, Some(lists)) = (&cluster.facts().administration.hosts, &service.first_hosts) {
        // Before any plan, which could use a node that they bar.
        return (vec![SetHosts { lists: lists.clone(), within: service.settings.drain_deadline }.into()], None);
    }
    let plan = leader.scheduler.lock().plan(&cluster, Conditions { now, silent: liveness.silent() });
    let keep = service.settings.max_finished_applications;
    let trim = (cluster.facts().archive.len() > keep as usize).then(|| TrimHistory { keep }.into());
    let again_in = plan.again_in;
    (plan.into_commands().chain(verdicts).chain(trim).collect(), again_in)
}

fn take_cursors(leader: &Leader) -> impl Iterator<Item = Command> {
    std::mem::take(&mut *leader.cursors.lock())
        .into_iter()
        .map(|(attempt, cursor)| Acknowledge { attempt, cursor }.into())
}
