//! Carries out the change of servers that the state records, from wherever a former leader left it, and raises the
//! cluster's level once every member allows.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_model::MemberChange;
use hawser_raft::{Member, NotLeader, Reseat, Seat, ServerId};
use hawser_state::LEVEL;
use hawser_state::command::{EndMemberChange, RaiseLevel};
use tokio::time::{Instant, sleep, timeout};

use super::Leader;
use crate::peers::Unfit;
use crate::service::Service;
use crate::uploads::Lack;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// A change that has been unable to go on for this long is undone, so that it holds up no other.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same for one that is sending the state, or files.
const PATIENCE_WHILE_SENDING: Duration = Duration::from_secs(30 * 60);

enum Step {
    Done,
    GoingOn,
    /// It can still be undone.
    Blocked(String),
    Sending(String),
    Hopeless(String),
}

pub(super) async fn run(service: &Service, leader: &Leader) -> Result<(), NotLeader> {
    let (mut last_progress, mut last_answer) = (Instant::now(), Instant::now());
    let mut has_warned = false;
    loop {
        let moved = service.seats().into_iter().filter(Seat::is_moved).map(|seat| (seat.id, seat.member));
        if let moved = std::collections::BTreeMap::from_iter(moved)
            && !moved.is_empty()
        {
            service.replica.reseat(leader.term, Reseat::Move(moved)).await?;
        }
        let administration = service.cluster().facts().administration.clone();
        let Some(change) = administration.member_change else {
            if administration.level < LEVEL
                && let Some(level) = service.common_level().await.filter(|level| *level > administration.level)
            {
                drop(leader.proposals.commit(RaiseLevel { level }).await?);
                tracing::info!(level, "every server now understands this level");
            }
            if timeout(LOOK_EVERY, leader.members_changing.notified()).await.is_err() {
                excuse_nodes_if_out_of_reach(service, leader, &mut has_warned).await;
            }
            (last_progress, last_answer) = (Instant::now(), Instant::now());
            continue;
        };
        let undone = match advance(service, leader, &change).await? {
            Step::Done => None,
            Step::Blocked(_) if last_answer.elapsed() < PATIENCE => {
                sleep(RETRY_AFTER).await;
                continue;
            }
            Step::Sending(_) if last_progress.elapsed() < PATIENCE_WHILE_SENDING => {
                last_answer = Instant::now();
                continue;
            }
            Step::GoingOn => {
                (last_progress, last_answer) = (Instant::now(), Instant::now());
                continue;
            }
            Step::Blocked(cause) | Step::Sending(cause) | Step::Hopeless(cause) => {
                let voters = ids(service.seats().iter().filter(|seat| seat.votes));
                let dropped = change.joiner.as_ref().map(|it| ServerId(it.store));
                service.replica.reseat(leader.term, Reseat::SetVoters { voters, dropped }).await?;
                Some(cause)
            }
        };
        tracing::info!(user = %change.by, what = %change, undone, "audit");
        // It is refused only if the change has been called off.
        drop(leader.proposals.commit(EndMemberChange { number: administration.member_changes, undone }).await?);
    }
}

fn ids<'a>(seats: impl Iterator<Item = &'a Seat>) -> BTreeSet<ServerId> {
    seats.map(|seat| seat.id).collect()
}

async fn advance(service: &Service, leader: &Leader, change: &MemberChange) -> Result<Step, NotLeader> {
    let [joiner, leaver] = [&change.joiner, &change.leaver].map(|it| it.as_ref().map(|peer| ServerId(peer.store)));
    let (view, reseat) = (service.view().borrow().clone(), |it| service.replica.reseat(leader.term, it));
    let seat = |id: Option<ServerId>| view.seats.iter().find(|seat| Some(seat.id) == id);
    // Once the voters have begun to change, the only way is forward.
    let has_begun = view.is_joint || joiner.map_or(seat(leaver).is_none(), |_| seat(joiner).is_some_and(|it| it.votes));

    if let Some((id, peer)) = joiner.zip(change.joiner.as_ref()).filter(|_| !has_begun) {
        if seat(joiner).is_none() {
            reseat(Reseat::AddLearner(id, Member { name: peer.name.clone(), address: peer.address.clone() })).await?;
            return Ok(Step::GoingOn);
        }
        match service.fitness(id, &peer.address).await {
            Ok(()) => {}
            Err(Unfit::Behind(_)) => return Ok(Step::Sending(format!("{} did not catch up", peer.name))),
            Err(cause @ Unfit::Silent(_)) => return Ok(Step::Blocked(format!("{} {cause}", peer.name))),
            Err(Unfit::Replaced) => {
                return Ok(Step::Hopeless(format!("{} was restarted before it had any data", peer.name)));
            }
        }
    }
    let staying = view.seats.iter().filter(|it| (it.votes || Some(it.id) == joiner) && Some(it.id) != leaver);
    let staying = Vec::from_iter(staying.cloned());
    if !has_begun
        && let unfit = service.unfit(&staying).await
        && unfit.len() * 2 >= staying.len()
    {
        let causes = Vec::from_iter(unfit.into_iter().map(|(_, cause)| cause)).join("; ");
        return Ok(Step::Blocked(format!("it would have left no quorum: {causes}")));
    }
    if !has_begun && let Err(lack) = service.secure_all().await {
        return Ok(match lack {
            Lack::Fetching | Lack::Lost => Step::Sending("the files of jobs could not be copied in time".into()),
            Lack::Silence(cause) | Lack::Refusal(cause) => {
                Step::Blocked(format!("a job's file could be lost: {cause}"))
            }
        });
    }
    if leaver != Some(service.id()) {
        reseat(Reseat::SetVoters { voters: ids(staying.iter()), dropped: leaver }).await?;
        return Ok(Step::Done);
    }
    let has_gone_on = match service.successor().await {
        Some(successor) => service.replica.hand_over(successor.id).await,
        // It is alone, so its replacement must be given a vote first.
        None if staying.iter().all(|seat| !seat.votes) => {
            reseat(Reseat::SetVoters { voters: ids(view.seats.iter()), dropped: None }).await.map(|()| true)?
        }
        None => false,
    };
    if !has_gone_on && !has_begun {
        return Ok(Step::Blocked("no other server would take the lead".into()));
    }
    sleep(RETRY_AFTER).await;
    Ok(Step::GoingOn)
}

/// A server that has moved can win an election, as it calls the others, while nodes look for it where it was. Their
/// silence is then no fault of theirs.
async fn excuse_nodes_if_out_of_reach(service: &Service, leader: &Leader, has_warned: &mut bool) {
    let expects_nodes = service.cluster().facts().nodes.iter().any(|node| !node.is_lost);
    let own = service.seats().into_iter().find(|seat| seat.id == service.id());
    let Some(Seat { id, member, .. }) = own.filter(|_| expects_nodes && leader.links.is_empty()) else { return };
    if !service.replica.prober().ask(&member.address).await.is_ok_and(|it| it.id == id) {
        leader.liveness.lock().begin_again(Instant::now());
        if !std::mem::replace(has_warned, true) {
            let address = member.address;
            tracing::warn!(
                address,
                "this server leads, and is not at its address; stop it, and run `hawser member readdress`"
            );
        }
    }
}
