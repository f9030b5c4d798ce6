//! Hawser's credentials in the dress of Hadoop's tokens.
//!
//! A client's or a master's token is a native credential taken apart: its claim goes in the identifier, and its
//! signature is the password. So anyone who holds the one can make the other. Tokens for nodes are signed as YARN
//! signs them, since stock NodeManagers check them too.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;

use hawser_model::{AttemptId, Invalid, MasterAccess, User};
use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use sha1::Sha1;

use crate::{Credentials, pb};

const SIGNATURE_BYTES: usize = 32;
const CLIENT_KIND: &str = "RM_DELEGATION_TOKEN";
const MASTER_KIND: &str = "YARN_AM_RM_TOKEN";
/// The same for people and for masters. A container's own file is read last, so if its settings name its user's too,
/// and it can read that, the container's token replaces the user's.
const CLIENT_ALIAS: &str = "hawser";

fn from_credential(sealed: &[u8], kind: &str, identifier: impl Message, is_personal: bool) -> pb::Token {
    let (claim, signature) = sealed.split_at(sealed.len().saturating_sub(SIGNATURE_BYTES));
    let claim = pb::Claim { credential: Some(claim.to_vec()), is_personal: is_personal.then_some(true) };
    let identifier = [identifier.encode_to_vec(), claim.encode_to_vec()].concat();
    pb::Token { identifier, password: signature.to_vec(), kind: kind.into(), service: String::new() }
}

/// The claim in the identifier of a client's or a master's token, if it is one of Hawser's.
pub fn claim(identifier: &[u8]) -> Option<Vec<u8>> {
    pb::Claim::decode(identifier).ok()?.credential
}

/// A client picks a token whose service contains the address that it dials, as a number or as a name. It looks names
/// up, so it may block.
pub fn service_for(addresses: &[String]) -> String {
    let mut spellings = BTreeSet::from_iter(addresses.iter().cloned());
    for number in addresses.iter().flat_map(|address| address.to_socket_addrs().into_iter().flatten()) {
        spellings.insert(format!("{}:{}", number.ip(), number.port()));
        spellings.extend(number.ip().is_loopback().then(|| format!("localhost:{}", number.port())));
    }
    Vec::from_iter(spellings).join(",")
}

pub fn client_token(sealed: &[u8], user: &User, service: String, is_personal: bool) -> pb::Token {
    let identifier = pb::ClientIdentifier { owner: user.to_string(), valid_until: i64::MAX };
    pb::Token { service, ..from_credential(sealed, CLIENT_KIND, identifier, is_personal) }
}

/// It has no service, which the client fills in.
pub fn master_token(sealed: &[u8], attempt: AttemptId, generation: u32) -> pb::Token {
    let identifier = pb::MasterIdentifier { attempt: attempt.into(), key: generation as i32 };
    from_credential(sealed, MASTER_KIND, identifier, false)
}

impl Credentials {
    /// The file of a person.
    pub fn personal(sealed: &[u8], user: &User, service: String) -> Self {
        Self { tokens: vec![(CLIENT_ALIAS.into(), client_token(sealed, user, service, true))], secrets: Vec::new() }
    }

    /// MapReduce and Spark copy all that their submitter holds. A master is given tokens of its own, and hands none but
    /// those on, so only `for_master` are those of applications removed too.
    pub fn remove_ours(&mut self, for_master: bool) {
        self.tokens.retain(|(_, token)| {
            let claim = pb::Claim::decode(&token.identifier[..]).unwrap_or_default();
            let is_ours = [CLIENT_KIND, MASTER_KIND].contains(&token.kind.as_str()) && claim.credential.is_some();
            !(is_ours && (for_master || claim.is_personal()))
        });
    }

    /// Adds a master's own tokens to those that it was submitted with. It may block, as [`service_for`] does.
    pub fn of_master(
        submitted: &[u8],
        access: &MasterAccess,
        attempt: AttemptId,
        user: &User,
    ) -> Result<Self, Invalid> {
        let mut all = Self::read(submitted)?;
        // Under no alias, which is where the client puts a renewed one.
        all.insert("", master_token(&access.token, attempt, 0));
        all.insert(CLIENT_ALIAS, client_token(&access.delegate, user, service_for(&access.servers), false));
        Ok(all)
    }
}

/// Signs one kind of token for one node.
#[derive(Clone)]
pub struct Key(pub [u8; 32]);

impl Key {
    /// Differs between keys, which is how a NodeManager tells that it has been given another.
    pub fn id(&self) -> i32 {
        let [a, b, c, d, ..] = sign(&self.0, b"id");
        i32::from_be_bytes([a, b, c, d]) & i32::MAX
    }

    pub fn password(&self, identifier: &[u8]) -> Vec<u8> {
        sign(&self.0, identifier).into()
    }

    pub fn node_token(&self, identifier: &pb::NodeIdentifier) -> pb::Token {
        self.token("NMToken", identifier, format!("{}:{}", identifier.node.host, identifier.node.port))
    }

    pub fn container_token(&self, identifier: &pb::ContainerIdentifier) -> pb::Token {
        self.token("ContainerToken", identifier, identifier.address.clone())
    }

    fn token(&self, kind: &str, identifier: &impl Message, service: String) -> pb::Token {
        let identifier = identifier.encode_to_vec();
        pb::Token { password: self.password(&identifier), identifier, kind: kind.into(), service }
    }

    pub fn open_container_token(&self, token: &pb::Token) -> Option<pb::ContainerIdentifier> {
        let is_signed = constant_time_eq::constant_time_eq(&self.password(&token.identifier), &token.password);
        is_signed.then(|| Message::decode(&token.identifier[..]).ok())?
    }
}

pub(crate) fn sign(key: &[u8], message: &[u8]) -> [u8; 20] {
    let mac = Hmac::<Sha1>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

#[cfg(test)]
mod tests {
    use hawser_model::{ApplicationId, UnixMs};

    use super::*;

    #[test]
    fn a_persons_token_is_removed_from_every_launch_and_others_tokens_from_none() {
        let (user, attempt) = (
            "etl".parse().unwrap(),
            AttemptId { application: ApplicationId { cluster_timestamp: 1, number: 1 }, number: 1 },
        );
        let mut submitted = Credentials::personal(&[7; 40], &user, "a:1".into());
        submitted.insert("hdfs", pb::Token { kind: "HDFS_DELEGATION_TOKEN".into(), ..Default::default() });
        submitted.remove_ours(false);
        let aliases =
            |all: &Credentials| Vec::from_iter(all.tokens.iter().map(|it| String::from_utf8(it.0.clone()).unwrap()));
        assert_eq!(aliases(&submitted), ["hdfs"]);

        let access = MasterAccess {
            token: vec![1; 40].into(),
            delegate: vec![2; 40].into(),
            servers: vec!["127.0.0.1:7".into()],
            submitted_at: UnixMs(0),
        };
        let mut master = Credentials::of_master(&submitted.write(), &access, attempt, &user).unwrap();
        master.remove_ours(false);
        assert_eq!(aliases(&master), ["hdfs", "", "hawser"]);
        let delegate = &master.tokens[2].1;
        assert_eq!((claim(&delegate.identifier), &*delegate.service), (Some(vec![2; 8]), "127.0.0.1:7,localhost:7"));
        master.remove_ours(true);
        assert_eq!(aliases(&master), ["hdfs"]);
    }
}
