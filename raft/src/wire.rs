//! Conversions between openraft's types and our messages.

use std::collections::BTreeMap;
use std::io;

use openraft::EntryPayload;
use openraft::impls::leader_id_std::LeaderId;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse};
use openraft::vote::RaftLeaderId;

use crate::types::{Entry, LogId, Member, Membership, Payload, ServerId, Types, Vote};

pub(crate) mod pb {
    tonic::include_proto!("hawser.raft.v1");
}

pub(crate) fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

pub(crate) fn required<T, U: From<T>>(field: Option<T>, name: &str) -> io::Result<U> {
    field.map(U::from).ok_or_else(|| damaged(format_args!("a message lacks its {name}")))
}

impl From<LogId> for pb::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<pb::LogId> for LogId {
    fn from(id: pb::LogId) -> Self {
        Self::new(LeaderId { term: id.term, voted_for: ServerId::default() }.to_committed(), id.index)
    }
}

impl From<Vote> for pb::Vote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, server: vote.leader_id.voted_for.0, committed: vote.committed }
    }
}

impl From<pb::Vote> for Vote {
    fn from(vote: pb::Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, voted_for: ServerId(vote.server) }, committed: vote.committed }
    }
}

impl From<&Membership> for pb::Membership {
    fn from(membership: &Membership) -> Self {
        let voters = membership.get_joint_config().iter();
        let members = membership.nodes();
        Self {
            voters: voters.map(|set| pb::Voters { ids: set.iter().map(|id| id.0).collect() }).collect(),
            members: members
                .map(|(id, member)| pb::Member { id: id.0, name: member.name.clone(), address: member.address.clone() })
                .collect(),
        }
    }
}

impl TryFrom<pb::Membership> for Membership {
    type Error = io::Error;

    fn try_from(membership: pb::Membership) -> io::Result<Self> {
        if membership == pb::Membership::default() {
            return Ok(Self::default());
        }
        let voters = membership.voters.into_iter().map(|set| set.ids.into_iter().map(ServerId).collect()).collect();
        let members = membership.members.into_iter();
        let members: BTreeMap<_, _> =
            members.map(|pb::Member { id, name, address }| (ServerId(id), Member { name, address })).collect();
        Self::new(voters, members).map_err(damaged)
    }
}

impl From<&Entry> for pb::Entry {
    fn from(entry: &Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(command) => Some(pb::entry::Payload::Command(command.0.clone())),
            EntryPayload::Membership(membership) => Some(pb::entry::Payload::Membership(membership.into())),
        };
        Self { id: Some(entry.log_id.into()), payload }
    }
}

impl TryFrom<pb::Entry> for Entry {
    type Error = io::Error;

    fn try_from(entry: pb::Entry) -> io::Result<Self> {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(pb::entry::Payload::Command(command)) => EntryPayload::Normal(Payload(command)),
            Some(pb::entry::Payload::Membership(membership)) => EntryPayload::Membership(membership.try_into()?),
        };
        Ok(Self { log_id: required(entry.id, "log id")?, payload })
    }
}

impl From<AppendEntriesRequest<Types>> for pb::AppendRequest {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl TryFrom<pb::AppendRequest> for AppendEntriesRequest<Types> {
    type Error = io::Error;

    fn try_from(request: pb::AppendRequest) -> io::Result<Self> {
        Ok(Self {
            vote: required(request.vote, "vote")?,
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(Entry::try_from).collect::<io::Result<_>>()?,
            leader_commit: request.committed.map(Into::into),
        })
    }
}

impl From<AppendResult<Types>> for pb::AppendReply {
    fn from(result: AppendResult<Types>) -> Self {
        use pb::append_reply::{Conflict, Matched, Result};
        let result = match result {
            Ok(last) => Result::Matched(Matched { last: last.map(Into::into) }),
            Err(AppendError::Conflict { log_id, hint }) => Result::Conflict(Conflict {
                at: Some(log_id.into()),
                hint: hint.into_iter().flat_map(|hint| hint.log_ids).map(Into::into).collect(),
            }),
            Err(AppendError::HigherVote(vote)) => Result::HigherVote(vote.into()),
        };
        Self { result: Some(result) }
    }
}

impl pb::AppendReply {
    pub(crate) fn into_result(self) -> io::Result<AppendResult<Types>> {
        use pb::append_reply::Result;
        Ok(match required(self.result, "result")? {
            Result::Matched(matched) => Ok(matched.last.map(Into::into)),
            Result::Conflict(conflict) => Err(AppendError::Conflict {
                log_id: required(conflict.at, "log id")?,
                hint: Some(ConflictHint::new(conflict.hint.into_iter().map(Into::into).collect()))
                    .filter(|hint| !hint.log_ids.is_empty()),
            }),
            Result::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        })
    }
}

impl From<VoteRequest<Types>> for pb::VoteRequest {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            transferred_from: request.leadership_transfer_from.map(Into::into),
        }
    }
}

impl TryFrom<pb::VoteRequest> for VoteRequest<Types> {
    type Error = io::Error;

    fn try_from(request: pb::VoteRequest) -> io::Result<Self> {
        Ok(Self {
            vote: required(request.vote, "vote")?,
            last_log_id: request.last.map(Into::into),
            leadership_transfer_from: request.transferred_from.map(Into::into),
        })
    }
}

impl From<VoteResponse<Types>> for pb::VoteReply {
    fn from(reply: VoteResponse<Types>) -> Self {
        Self { vote: Some(reply.vote.into()), granted: reply.vote_granted, last: reply.last_log_id.map(Into::into) }
    }
}

impl TryFrom<pb::VoteReply> for VoteResponse<Types> {
    type Error = io::Error;

    fn try_from(reply: pb::VoteReply) -> io::Result<Self> {
        Ok(Self {
            vote: required(reply.vote, "vote")?,
            vote_granted: reply.granted,
            last_log_id: reply.last.map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// How many of the message's prefixes and changes of one bit are taken, and how many refused.
    fn spoil<M: Message + Default, T>(message: &M, convert: impl Fn(M) -> io::Result<T>) -> (usize, usize) {
        let whole = message.encode_to_vec();
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let changed = (0..whole.len() * 8).map(|bit| {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        let (taken, refused): (Vec<_>, Vec<_>) =
            cut.chain(changed).partition(|bytes| M::decode(&bytes[..]).is_ok_and(|it| convert(it).is_ok()));
        (taken.len(), refused.len())
    }

    #[test]
    fn a_spoiled_message_from_a_peer_is_taken_or_refused_without_a_panic() {
        let (vote, id) =
            (Some(pb::Vote { term: 3, server: 1, committed: true }), Some(pb::LogId { term: 3, index: 9 }));
        let membership = pb::Membership {
            voters: vec![pb::Voters { ids: vec![1] }],
            members: vec![pb::Member { id: 1, name: "a".into(), address: "a:1".into() }],
        };
        let payloads = [pb::entry::Payload::Command("c".into()), pb::entry::Payload::Membership(membership)];
        let entries = payloads.map(|payload| pb::Entry { id, payload: Some(payload) }).into();
        let conflict = pb::append_reply::Conflict { at: id, hint: id.into_iter().collect() };
        let outcomes = [
            spoil(&pb::AppendRequest { vote, previous: id, entries, committed: id }, AppendEntriesRequest::try_from),
            spoil(&pb::AppendReply { result: Some(pb::append_reply::Result::Conflict(conflict)) }, |it| {
                it.into_result()
            }),
            spoil(&pb::VoteRequest { vote, last: id, transferred_from: vote }, VoteRequest::try_from),
            spoil(&pb::VoteReply { vote, granted: true, last: id }, VoteResponse::try_from),
        ];
        assert!(outcomes.iter().all(|&(taken, refused)| taken > 0 && refused > 0), "{outcomes:?}");
    }
}
