//! What can be done to the store of a server that is not running.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};

use crate::log::Log;
use crate::machine::{Checkpoint, StateMachine, write_checkpoint};
use crate::moves::Moves;
use crate::snapshot;
use crate::store::{self, Store};
use crate::types::{LogId, Member, Membership, ServerId, SnapshotMeta, StoredMembership, Term, Vote};
use crate::view::{Seat, seats_of};
use crate::wire::{damaged, pb};

/// Whether it has neither a snapshot nor a log, as a server that waits to be made a member has not.
pub fn is_blank(store: &Arc<dyn Store>) -> io::Result<bool> {
    Ok(store.open_snapshot()?.is_none() && Log::open(store.clone())?.last().is_none())
}

/// Makes the store that of a member of a new group, which starts from `state`. Every founder gets the same. Whatever log
/// the store had is dropped, and its history is kept.
pub async fn found(store: Arc<dyn Store>, members: BTreeMap<ServerId, Member>, state: Checkpoint) -> io::Result<()> {
    let founder = *members.keys().next().ok_or_else(|| io::Error::other("a cluster needs a server"))?;
    let mut log = Log::open(store.clone())?;
    let covered = store.open_snapshot()?.map(snapshot::read).transpose()?.and_then(|(meta, _)| meta.last_log_id);
    let term = log.read_vote().await?.map_or(0, |vote| vote.leader_id.term);
    let origin = LogId::from(pb::LogId { term, index: log.last().next_index().max(covered.next_index()) });
    let last_membership = StoredMembership::new(Some(origin), Membership::from(members));
    let (draft, _) = write_checkpoint(&*store, &SnapshotMeta { last_log_id: Some(origin), last_membership }, state)?;
    // The history first.
    store::commit(&*store, Vec::new()).await?;
    draft.publish()?;
    log.purge(origin).await?;
    log.save_vote(&Vote::new(term, founder)).await
}

/// What a store says of its group.
#[derive(Clone, Debug)]
pub struct Remains {
    pub seats: Vec<Seat>,
    /// The term and the index of its last entry.
    pub last: (Term, u64),
    /// The later entries may or may not have been committed.
    pub committed_index: u64,
}

/// Gives `machine`, if there is one, the snapshot and every entry after it, committed or not.
pub async fn replay(store: &Arc<dyn Store>, machine: Option<&dyn StateMachine>) -> io::Result<Remains> {
    let file = store.open_snapshot()?.ok_or_else(|| damaged("it holds no cluster's state"))?;
    let (SnapshotMeta { last_log_id, last_membership }, mut chunks) = snapshot::read(file)?;
    machine.map_or(Ok(()), |machine| machine.restore(&mut chunks))?;
    let (mut log, mut membership, mut last) =
        (Log::open(store.clone())?, last_membership.membership().clone(), last_log_id);
    for entry in log.try_get_log_entries(last.next_index()..).await? {
        if entry.log_id.index != last.next_index() {
            return Err(damaged("its log does not follow from its snapshot"));
        }
        last = Some(entry.log_id);
        match (entry.payload, machine) {
            (EntryPayload::Membership(later), _) => membership = later,
            (EntryPayload::Normal(command), Some(machine)) => drop(machine.apply(entry.log_id.index, command.0)?),
            (EntryPayload::Normal(_) | EntryPayload::Blank, _) => {}
        }
    }
    Ok(Remains {
        seats: seats_of(&membership, &Moves::read(&**store)?),
        last: last.map_or((Term(0), 0), |last| (Term(last.leader_id.term), last.index)),
        committed_index: log.read_committed().await?.max(last_log_id).index().unwrap_or(0),
    })
}

/// Has the server look for its peers at the addresses of `seats`, which are as [`replay`] gave them but for those.
pub async fn readdress(store: &dyn Store, seats: &[Seat]) -> io::Result<()> {
    let moved = seats.iter().filter(|seat| seat.is_moved());
    let moves =
        moved.map(|it| pb::moves::Move { id: it.id.0, from: it.logged_address.clone(), to: it.member.address.clone() });
    Moves::write(store, moves.collect()).await
}
