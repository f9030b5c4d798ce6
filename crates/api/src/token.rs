//! Tokens: a message, and a keyed hash that only the key's holders can make.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hawser_model::{ApplicationId, ContainerId, GrantSerial, Incarnation, NodeName, Principal, Resources, User};
use hawser_state::SigningKey;
use prost::Message;

use crate::convert::mirror;
use crate::{Convert, pb};

/// Lets people and secret scanners tell a token when they see one.
const PREFIX: &str = "hawser_";

/// Each use of a key hashes its own byte first, so that no token can pass for one of another kind.
#[derive(Clone, Copy)]
enum Purpose {
    Credential = 1,
    NodeKey = 2,
    Permit = 3,
    LogTicket = 4,
    Voucher = 5,
    HadoopKey = 6,
}

fn sign(key: &[u8; 32], purpose: Purpose, body: &[u8]) -> blake3::Hash {
    blake3::Hasher::new_keyed(key).update(&[purpose as u8]).update(body).finalize()
}

fn seal(key: &[u8; 32], purpose: Purpose, message: &impl Message) -> Vec<u8> {
    let mut token = Vec::with_capacity(message.encoded_len() + blake3::OUT_LEN);
    message.encode(&mut token).expect("a vector grows as needed");
    let signature = sign(key, purpose, &token);
    token.extend(signature.as_bytes());
    token
}

fn open<M: Message + Default, T: Convert<M>>(key: &[u8; 32], purpose: Purpose, token: &[u8]) -> Option<T> {
    let (body, signature) = token.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    // `Hash` compares in constant time.
    (sign(key, purpose, body) == *signature).then(|| T::from_wire(M::decode(body).ok()?).ok())?
}

fn key_for<'a>(key: &'a SigningKey, principal: &Principal) -> &'a [u8; 32] {
    match principal {
        Principal::Person { .. } | Principal::Node | Principal::Download(_) => &key.lasting,
        Principal::Master { .. } | Principal::Delegate(_) => &key.passing,
    }
}

/// The credential of a person, a master or a node: its claim, and then its signature.
pub fn seal_credential(key: &SigningKey, principal: &Principal) -> Vec<u8> {
    seal(key_for(key, principal), Purpose::Credential, &Convert::<pb::Credential>::to_wire(principal))
}

/// A credential as a bearer token.
pub fn issue(key: &SigningKey, principal: &Principal) -> String {
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(seal_credential(key, principal)))
}

/// The credential inside a bearer token, and who it claims to be. Nothing is checked.
pub fn unwrap(token: &str) -> Option<(Principal, Vec<u8>)> {
    let sealed = URL_SAFE_NO_PAD.decode(token.strip_prefix(PREFIX)?).ok()?;
    Some((claimant(sealed.split_last_chunk::<{ blake3::OUT_LEN }>()?.0)?, sealed))
}

fn claimant(claim: &[u8]) -> Option<Principal> {
    Principal::from_wire(pb::Credential::decode(claim).ok()?).ok()
}

pub fn verify(key: &SigningKey, token: &str) -> Option<Principal> {
    let (claimed, sealed) = unwrap(token)?;
    open::<pb::Credential, _>(key_for(key, &claimed), Purpose::Credential, &sealed)
}

/// Who a claim names, and the signature that its maker must prove to know.
pub fn challenge(key: &SigningKey, claim: &[u8]) -> Option<(Principal, [u8; 32])> {
    let claimed = claimant(claim)?;
    let signature = sign(key_for(key, &claimed), Purpose::Credential, claim);
    Some((claimed, signature.into()))
}

/// One server's word to another that a caller has proved who it is. Only servers can make one.
pub fn vouch(key: &SigningKey, principal: &Principal) -> Vec<u8> {
    seal(&key.lasting, Purpose::Voucher, &Convert::<pb::Credential>::to_wire(principal))
}

pub fn open_voucher(key: &SigningKey, voucher: &[u8]) -> Option<Principal> {
    open::<pb::Credential, _>(&key.lasting, Purpose::Voucher, voucher)
}

/// What a container's token allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    pub id: ContainerId,
    pub serial: GrantSerial,
    pub incarnation: Incarnation,
    pub size: Resources,
    pub user: User,
}

struct LogTicket {
    application: ApplicationId,
}

mirror! { pb:
    Permit { id, serial, incarnation, size, user }
    LogTicket { application }
}

/// Signs what one node will honour. A node knows only its own.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeKey(pub [u8; 32]);

impl fmt::Debug for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NodeKey(..)")
    }
}

impl NodeKey {
    pub fn derive(key: &SigningKey, node: &NodeName) -> Self {
        Self(sign(&key.passing, Purpose::NodeKey, node.as_str().as_bytes()).into())
    }

    /// For signing in another format, with a key of its own for each `purpose`.
    pub fn subkey(&self, purpose: &str) -> [u8; 32] {
        sign(&self.0, Purpose::HadoopKey, purpose.as_bytes()).into()
    }

    pub fn seal_permit(&self, permit: &Permit) -> Vec<u8> {
        seal(&self.0, Purpose::Permit, &Convert::<pb::Permit>::to_wire(permit))
    }

    pub fn open_permit(&self, token: &[u8]) -> Option<Permit> {
        open::<pb::Permit, _>(&self.0, Purpose::Permit, token)
    }

    pub fn seal_ticket(&self, application: ApplicationId) -> Vec<u8> {
        seal(&self.0, Purpose::LogTicket, &Convert::<pb::LogTicket>::to_wire(&LogTicket { application }))
    }

    pub fn open_ticket(&self, ticket: &[u8]) -> Option<ApplicationId> {
        open::<pb::LogTicket, LogTicket>(&self.0, Purpose::LogTicket, ticket).map(|ticket| ticket.application)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: SigningKey = SigningKey { lasting: [1; 32], passing: [3; 32] };

    #[test]
    fn a_credential_holds_only_under_its_key_and_unchanged() {
        let person = Principal::Person { user: "etl".parse().unwrap(), is_admin: false };
        let token = issue(&KEY, &person);
        assert_eq!(verify(&KEY, &token), Some(person));
        assert_eq!(verify(&SigningKey { lasting: [2; 32], ..KEY }, &token), None);
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "B" } else { "A" };
            assert_eq!(verify(&KEY, &format!("{}{other}{}", &token[..at], &token[at + 1..])), None);
            assert_eq!(verify(&KEY, &token[..at]), None);
        }
    }

    #[test]
    fn a_ticket_opens_on_its_own_node_and_starts_nothing() {
        let [here, there] = ["a", "b"].map(|name| NodeKey::derive(&KEY, &name.parse().unwrap()));
        let application = ApplicationId { cluster_timestamp: 1, number: 2 };
        let ticket = here.seal_ticket(application);
        assert_eq!(here.open_ticket(&ticket), Some(application));
        assert_eq!(there.open_ticket(&ticket), None);
        assert_eq!(here.open_permit(&ticket), None);
    }
}
