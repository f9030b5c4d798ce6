//! New addresses that a stopped server has been told of. When all servers move at once no quorum can log the change,
//! so each goes by these until a leader has.

use std::io;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use prost::Message;

use crate::store::{self, Change, Store};
use crate::types::{Member, Raft, ServerId, StoredMembership};
use crate::wire::pb;

const KEY: &[u8] = b"m-moves";

/// Each holds only for as long as the log has the member at its former address.
#[derive(Default)]
pub(crate) struct Moves(Mutex<Vec<pb::moves::Move>>);

impl Moves {
    pub fn read(store: &dyn Store) -> io::Result<Self> {
        Ok(Self(Mutex::new(pb::Moves::decode(store.get(KEY)?.unwrap_or_default())?.moves)))
    }

    pub async fn write(store: &dyn Store, moves: Vec<pb::moves::Move>) -> io::Result<()> {
        store::commit(store, vec![Change::Put(KEY.into(), pb::Moves { moves }.encode_to_vec().into())]).await
    }

    pub fn locate(&self, id: ServerId, member: &Member) -> Member {
        let moves = self.0.lock();
        let moved = moves.iter().find(|it| it.id == id.0 && it.from == member.address);
        Member { address: moved.map_or(&member.address, |it| &it.to).clone(), name: member.name.clone() }
    }

    /// Or a server that went back to its former address would be looked for at the other again.
    pub async fn forget_once_logged(self: Arc<Self>, raft: Raft, store: Arc<dyn Store>) {
        let lags = |it: &StoredMembership| it.nodes().any(|(&id, member)| self.locate(id, member) != *member);
        let mut metrics = raft.server_metrics();
        while !self.0.lock().is_empty() {
            let now = metrics.borrow_watched().clone();
            if !lags(&now.membership_config) && !lags(&now.committed_membership_config) {
                self.0.lock().clear();
                // A failure also fails the next append, which stops the replica.
                drop(Self::write(&*store, Vec::new()).await);
            } else if metrics.changed().await.is_err() {
                return;
            }
        }
    }
}
