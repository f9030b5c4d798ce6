//! What a server with an empty folder needs to be taken for one of a cluster's.

use std::str::FromStr;

use hawser_config::ServerConfig;
use hawser_host::Host;
use hawser_model::{ClusterId, Invalid};
use hawser_raft::{Identity, ServerId};

const PREFIX: &str = "hawser-join_";

#[derive(Clone)]
pub struct JoinKey {
    pub cluster: ClusterId,
    pub(crate) secret: [u8; 32],
}

impl JoinKey {
    pub(crate) fn of(identity: &Identity) -> Self {
        Self { cluster: ClusterId(identity.cluster), secret: identity.secret }
    }

    pub fn of_config(config: &ServerConfig) -> Result<Option<Self>, Invalid> {
        config.join_key.as_ref().map(|key| key.reveal().parse()).transpose()
    }

    /// Of a new server.
    pub fn identity(&self, host: &Host) -> Identity {
        Identity { cluster: self.cluster.0, server: ServerId(host.random_u64()), secret: self.secret }
    }

    pub fn reveal(&self) -> String {
        format!("{PREFIX}{}_{}", self.cluster, blake3::Hash::from_bytes(self.secret))
    }
}

impl FromStr for JoinKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (cluster, secret) = text.strip_prefix(PREFIX)?.split_once('_')?;
            let secret = blake3::Hash::from_hex(secret).ok()?.into();
            Some(Self { cluster: ClusterId(u128::from_str_radix(cluster, 16).ok()?), secret })
        };
        parse().ok_or_else(|| Invalid("the `join-key` is not one that `hawser member key` prints".into()))
    }
}
