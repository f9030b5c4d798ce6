//! Deciding whether a change of servers is safe, and beginning it. The leader's steward does the rest.

use hawser_config::Address;
use hawser_model::{Invalid, MemberChange, Peer, Principal};
use hawser_raft::{Member, Reseat, Seat, ServerId};
use hawser_state::Refusal;
use hawser_state::command::BeginMemberChange;

use super::access::admin;
use super::{Error, Result, Service};
use crate::JoinKey;
use crate::peers::{peer, remark};

/// A change, as a person names it.
pub struct Wish {
    pub joiner: Option<(String, Address)>,
    pub leaver: Option<String>,
}

pub enum Outlook {
    /// It has not been begun, and is safe. The first two say how many failures the cluster can take.
    Ready {
        tolerates: u32,
        will_tolerate: u32,
        voters: Vec<String>,
        hands_over: bool,
    },
    UnderWay {
        joiner_index: Option<u64>,
        leader_index: u64,
    },
    Done,
}

fn unsafe_because(cause: String) -> Error {
    Refusal::Members(Invalid(cause)).into()
}

/// During a replacement two may have the name, and then it stands for the one that is joining.
fn named<'a>(seats: &'a [Seat], name: &str) -> Result<&'a Seat> {
    let names = || Vec::from_iter(seats.iter().map(|seat| seat.member.name.as_str())).join(", ");
    let seat = seats.iter().filter(|seat| seat.member.name == name).min_by_key(|seat| seat.votes);
    seat.ok_or_else(|| unsafe_because(format!("there is no server {name}; there are {}", names())))
}

impl Wish {
    fn is(&self, change: &MemberChange) -> bool {
        let joiner = change.joiner.as_ref().map(|it| (it.name.as_str(), it.address.as_str()));
        self.joiner.as_ref().map(|(name, address)| (name.as_str(), address.as_str())) == joiner
            && self.leaver.as_ref() == change.leaver.as_ref().map(|it| &it.name)
    }

    fn joined<'a>(&self, seats: &'a [Seat]) -> Option<&'a Seat> {
        let (name, address) = self.joiner.as_ref()?;
        seats.iter().find(|seat| seat.votes && seat.member.name == *name && seat.member.address == address.as_str())
    }

    /// Going by names and addresses alone.
    fn is_met_by(&self, seats: &[Seat]) -> bool {
        let joined = self.joined(seats);
        let stays = |seat: &Seat| Some(&seat.member.name) == self.leaver.as_ref() && Some(seat) != joined;
        joined.is_some() == self.joiner.is_some() && !seats.iter().any(stays)
    }
}

impl Service {
    /// Without `after` it only looks. It also gives the `after` with which to begin the change, and then to follow it.
    pub async fn change_members(&self, caller: &Principal, wish: &Wish, after: Option<u64>) -> Result<(u64, Outlook)> {
        let (user, leader) = (admin(caller, "change the servers")?, self.confirmed_leader().await?);
        let (administration, seats) = (self.cluster().facts().administration.clone(), self.seats());
        let (begun, current) = (administration.member_changes, administration.member_change.as_ref());
        let is_following = after.is_some_and(|after| after < begun);
        if let Some(change) = current.filter(|change| wish.is(change)) {
            return Ok((begun - 1, self.progress_of(change).await));
        }
        let leaver = wish.leaver.as_ref().map(|name| named(&seats, name));
        let calls_off = |change: &MemberChange| {
            let learner = leaver.as_ref().and_then(|it| it.as_ref().ok()).filter(|seat| !seat.votes);
            wish.joiner.is_none() && learner.is_some_and(|seat| Some(peer(seat)) == change.joiner)
        };
        match (current, &administration.undone) {
            (None, Some(cause)) if after.is_some_and(|after| after == begun.wrapping_sub(1)) => {
                return Err(unsafe_because(format!("the change was undone, as {cause}")));
            }
            _ if is_following && wish.is_met_by(&seats) => return Ok((begun, Outlook::Done)),
            (Some(change), _) if !calls_off(change) => return Err(Refusal::MembersChanging(change.to_string()).into()),
            _ if is_following => return Err(Refusal::MembersChanged.into()),
            _ => {}
        }
        let has_left = |name: &String| administration.departures.iter().any(|it| it.server.name == *name);
        if wish.is_met_by(&seats) && wish.leaver.as_ref().is_none_or(has_left) {
            let is_there = match wish.joined(&seats) {
                Some(seat) => self.fitness(seat.id, &seat.member.address).await.is_ok(),
                None => true,
            };
            if is_there {
                return Ok((begun, Outlook::Done));
            }
        }

        let leaver = leaver.transpose()?;
        let mut staying = Vec::from_iter(seats.iter().filter(|seat| Some(*seat) != leaver).cloned());
        let joiner = match &wish.joiner {
            Some((name, address)) => Some(self.vet(name, address, &staying).await?),
            None => None,
        };
        staying.retain(|seat| seat.votes);
        let voters = Vec::from_iter(seats.iter().filter(|seat| seat.votes).cloned());
        let mut unfit = self.unfit(&voters).await;
        let spare = |voters: usize, unfit: usize| (voters - unfit).checked_sub(voters / 2 + 1).map(|it| it as u32);
        let tolerates = spare(voters.len(), unfit.len()).unwrap_or(0);
        unfit.retain(|(id, _)| staying.iter().any(|seat| seat.id == *id));
        let names = staying.iter().map(|seat| seat.member.name.clone()).chain(joiner.iter().map(|it| it.name.clone()));
        let voters = Vec::from_iter(names);
        let Some(will_tolerate) = spare(voters.len(), unfit.len()) else {
            return Err(unsafe_because(match Vec::from_iter(unfit.into_iter().map(|(_, cause)| cause)).join("; ") {
                _ if voters.is_empty() => "a cluster's last server cannot be removed".into(),
                causes => format!(
                    "that would lose the quorum of {}: {causes}. Remove or replace those first",
                    voters.join(", ")
                ),
            }));
        };
        let hands_over = leaver.is_some_and(|seat| seat.id == self.id());
        let Some(after) = after else {
            return Ok((begun, Outlook::Ready { tolerates, will_tolerate, voters, hands_over }));
        };
        let change = MemberChange { by: user.clone(), joiner, leaver: leaver.map(peer) };
        if (&change.joiner, &change.leaver) == (&None, &None) {
            return Err(Invalid("no server is named".into()).into());
        }
        self.commit(BeginMemberChange { change, after }).await?;
        leader.members_changing.notify_one();
        Ok((after, Outlook::UnderWay { joiner_index: None, leader_index: self.replica.progress().applied_index }))
    }

    async fn progress_of(&self, change: &MemberChange) -> Outlook {
        let mut joiner_index = None;
        if let Some(joiner) = &change.joiner {
            joiner_index = self.replica.prober().ask(&joiner.address).await.ok().and_then(|it| it.applied_index);
        }
        Outlook::UnderWay { joiner_index, leader_index: self.replica.progress().applied_index }
    }

    /// The server at `address`, if it can join `others`.
    async fn vet(&self, name: &str, address: &Address, others: &[Seat]) -> Result<Peer> {
        Peer::check_name(name)?;
        if let Some(seat) = others.iter().find(|it| it.member.name == name || it.member.address == address.as_str()) {
            let Member { name: old, address: at } = &seat.member;
            return Err(unsafe_because(format!(
                "{old} at {at} is already a member. If it is down, start it; if it is gone, or has lost its data, run \
                 `hawser member replace {old} {name} {address}`"
            )));
        }
        let standing = self.reach(address).await?;
        let administration = self.cluster().facts().administration.clone();
        let has_been_here = administration.departures.iter().any(|it| it.server.store == standing.id.0);
        if standing.applied_index.is_some() || has_been_here {
            let cause =
                format!("the server at {address} is or was a member; only one started on an empty folder can join");
            return Err(unsafe_because(cause));
        } else if remark(&standing).level < administration.level {
            return Err(unsafe_because(format!(
                "the server at {address} is of an older version than the cluster; upgrade it"
            )));
        }
        Ok(Peer { store: standing.id.0, name: name.into(), address: address.to_string() })
    }

    async fn reach(&self, address: &Address) -> Result<hawser_raft::Standing> {
        if address.is_wildcard() {
            return Err(Invalid(format!("nobody can call {address}; give the address by which others reach it")).into());
        }
        let answer = self.replica.prober().ask(address.as_str()).await;
        answer.map_err(|cause| unsafe_because(format!("no server of this cluster answers at {address}: {cause}")))
    }

    /// The server must already answer there. Gives its former address.
    pub async fn move_member(
        &self,
        caller: &Principal,
        name: &str,
        address: &Address,
        is_dry_run: bool,
    ) -> Result<String> {
        let (user, leader) = (admin(caller, "change the servers")?, self.confirmed_leader().await?);
        if let Some(change) = &self.cluster().facts().administration.member_change {
            return Err(Refusal::MembersChanging(change.to_string()).into());
        }
        let Seat { id, member, .. } = named(&self.seats(), name)?.clone();
        if self.reach(address).await?.id != id {
            return Err(unsafe_because(format!("the server at {address} is not {name}; see `hawser member replace`")));
        }
        if !is_dry_run && member.address != address.as_str() {
            // First, or a failover could leave the move unrecorded.
            self.commit_audited(user, format!("move {name} from {} to {address}", member.address), None).await?;
            let moved = Member { address: address.to_string(), ..member.clone() };
            leader.during(self.replica.reseat(leader.term, Reseat::Move([(id, moved)].into()))).await??;
        }
        Ok(member.address)
    }

    /// To the server of that name, or any that is fit. Gives the names of this server and of that.
    pub async fn transfer(&self, caller: &Principal, to: Option<&str>, is_dry_run: bool) -> Result<(String, String)> {
        let (user, _) = (admin(caller, "hand over the lead")?, self.confirmed_leader().await?);
        let Seat { id, member: Member { name, address }, votes, .. } = match to {
            Some(name) => named(&self.seats(), name)?.clone(),
            None => self.successor().await.ok_or_else(|| unsafe_because("no other server is fit to lead".into()))?,
        };
        if !votes {
            return Err(unsafe_because(format!("{name} cannot lead, as it has no vote yet")));
        }
        self.fitness(id, &address)
            .await
            .map_err(|cause| unsafe_because(format!("{name} cannot lead, as it {cause}")))?;
        let own = self.name();
        if !is_dry_run && id != self.id() {
            self.commit_audited(user, format!("hand the lead from {own} to {name}"), None).await?;
            if !self.replica.hand_over(id).await {
                return Err(Error::NotYet(format!("{name} did not take the lead")));
            }
        }
        Ok((own, name))
    }

    pub async fn join_key(&self, caller: &Principal) -> Result<JoinKey> {
        self.commit_audited(admin(caller, "see the join key")?, "read the join key".into(), None).await?;
        Ok(self.join_key.clone())
    }

    /// For a server that is about to stop. It does nothing on a follower.
    pub(crate) async fn step_down(&self) {
        let leads = self.view().borrow().leader == Some(self.id());
        let successor: Option<ServerId> = if leads { self.successor().await.map(|seat| seat.id) } else { None };
        if let Some(successor) = successor {
            self.replica.hand_over(successor).await;
        }
    }
}
