//! The one-time making of a cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use hawser_api::token;
use hawser_host::Host;
use hawser_model::{ClusterId, Principal, QueueTree};
use hawser_raft::{Identity, Member, ServerId, Store};
use hawser_state::{Facts, SigningKey};

use crate::JoinKey;
use crate::machine::checkpoint_of;

/// A new cluster's ids, keys and first state, before they are written to its servers.
pub struct Founding {
    pub facts: Facts,
    secret: [u8; 32],
    members: Vec<(ServerId, Member)>,
}

impl Founding {
    /// Takes each server's name and address.
    pub fn new(host: &Host, servers: impl IntoIterator<Item = (String, String)>, queues: QueueTree) -> Self {
        let identity = hawser_state::Identity {
            cluster: ClusterId(u128::from_le_bytes(host.random())),
            timestamp: host.unix_ms(),
            epoch: 0,
            key: SigningKey { lasting: host.random(), passing: host.random() },
        };
        let members =
            servers.into_iter().map(|(name, address)| (ServerId(host.random_u64()), Member { name, address }));
        Self { facts: Facts::new(identity, queues), members: members.collect(), secret: host.random() }
    }

    pub fn cluster(&self) -> ClusterId {
        self.facts.identity.cluster
    }

    pub fn join_key(&self) -> JoinKey {
        JoinKey { cluster: self.cluster(), secret: self.secret }
    }

    pub fn token(&self, principal: &Principal) -> String {
        token::issue(&self.facts.identity.key, principal)
    }

    /// Fills the empty store of one server, counted in the order in which they were given.
    pub async fn seed(&self, server: usize, store: Arc<dyn Store>) -> io::Result<Identity> {
        hawser_raft::found(store, BTreeMap::from_iter(self.members.clone()), checkpoint_of(self.facts.clone())).await?;
        Ok(Identity { cluster: self.cluster().0, server: self.members[server].0, secret: self.secret })
    }
}
