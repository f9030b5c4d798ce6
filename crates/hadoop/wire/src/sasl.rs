//! DIGEST-MD5 (RFC 2831), as Hadoop uses it: each side proves that it knows a token's password, and nothing after that
//! is signed.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use constant_time_eq::constant_time_eq;
use hawser_model::{Invalid, require};
use md5::{Digest as _, Md5};

pub const MECHANISM: &str = "DIGEST-MD5";
pub const REALM: &str = "default";
/// No session is ever resumed, so every answer is the first to its challenge.
const COUNT: &str = "00000001";

/// The values of `name=value` and `name="value"`, between commas.
fn directives(text: &[u8]) -> Result<BTreeMap<String, String>, Invalid> {
    let malformed = || Invalid("the digest is malformed".into());
    let (mut rest, mut all) = (std::str::from_utf8(text).map_err(|_| malformed())?, BTreeMap::new());
    loop {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        if rest.is_empty() {
            return Ok(all);
        }
        let (name, after) = rest.split_once('=').ok_or_else(malformed)?;
        // Hadoop's values are base64 and plain words, so no quote is ever escaped.
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or_else(malformed)?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        require!(all.insert(name.trim().to_ascii_lowercase(), value.trim().to_owned()).is_none(), "{}", malformed());
    }
}

/// What both sides hash.
struct Exchange {
    user: String,
    realm: String,
    nonce: String,
    client_nonce: String,
    uri: String,
}

impl Exchange {
    fn proof(&self, password: &[u8], verb: &str) -> String {
        let Self { user, realm, nonce, client_nonce, uri } = self;
        let secret = Md5::digest(format!("{user}:{realm}:{}", STANDARD.encode(password)));
        let session = Md5::new().chain_update(secret).chain_update(format!(":{nonce}:{client_nonce}")).finalize();
        let (session, target) = (hex::encode(session), hex::encode(Md5::digest(format!("{verb}:{uri}"))));
        hex::encode(Md5::digest(format!("{session}:{nonce}:{COUNT}:{client_nonce}:auth:{target}")))
    }

    fn client_proof(&self, password: &[u8]) -> String {
        self.proof(password, "AUTHENTICATE")
    }

    fn server_proof(&self, password: &[u8]) -> Vec<u8> {
        format!("rspauth={}", self.proof(password, "")).into()
    }
}

/// The server's side.
pub struct Challenge {
    nonce: String,
}

/// A client's answer, which is yet to be checked.
pub struct Answer {
    pub identifier: Vec<u8>,
    exchange: Exchange,
    proof: String,
}

impl Challenge {
    pub fn new(random: [u8; 24]) -> Self {
        Self { nonce: STANDARD.encode(random) }
    }

    pub fn text(&self) -> Vec<u8> {
        format!("realm=\"{REALM}\",nonce=\"{}\",qop=\"auth\",charset=utf-8,algorithm=md5-sess", self.nonce).into()
    }

    /// The nonce, the count and the protection are ours and not the answer's, so an answer to anything else fails.
    pub fn read(&self, answer: &[u8]) -> Result<Answer, Invalid> {
        let mut given = directives(answer)?;
        let mut take = |name| given.remove(name).ok_or_else(|| Invalid(format!("the digest lacks its {name}")));
        let (user, client_nonce, uri) = (take("username")?, take("cnonce")?, take("digest-uri")?);
        Ok(Answer {
            identifier: STANDARD.decode(&user).map_err(|_| Invalid("the digest's user is not base64".into()))?,
            proof: take("response")?,
            exchange: Exchange { user, realm: REALM.into(), nonce: self.nonce.clone(), client_nonce, uri },
        })
    }
}

impl Answer {
    /// If the client knows the password, gives the proof that the server does too.
    pub fn check(&self, password: &[u8]) -> Option<Vec<u8>> {
        constant_time_eq(self.exchange.client_proof(password).as_bytes(), self.proof.as_bytes())
            .then(|| self.exchange.server_proof(password))
    }
}

/// The client's side. Gives its answer, and the proof that it must get back.
pub fn answer(
    challenge: &[u8],
    identifier: &[u8],
    password: &[u8],
    random: [u8; 24],
) -> Result<(Vec<u8>, Vec<u8>), Invalid> {
    let mut given = directives(challenge)?;
    require!(
        given.get("qop").is_none_or(|offered| offered.split(',').any(|it| it.trim() == "auth")),
        "the server signs or encrypts its calls, which is not supported"
    );
    let exchange = Exchange {
        user: STANDARD.encode(identifier),
        realm: given.remove("realm").unwrap_or_default(),
        nonce: given.remove("nonce").ok_or_else(|| Invalid("the challenge lacks its nonce".into()))?,
        client_nonce: STANDARD.encode(random),
        uri: format!("/{REALM}"),
    };
    let Exchange { user, realm, nonce, client_nonce, uri } = &exchange;
    let text = format!(
        "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc={COUNT},cnonce=\"{client_nonce}\",\
         digest-uri=\"{uri}\",response={},qop=auth",
        exchange.client_proof(password)
    );
    Ok((text.into(), exchange.server_proof(password)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_only_with_its_password_and_for_its_challenge() {
        let challenge = Challenge::new([1; 24]);
        let (text, expected) = answer(&challenge.text(), b"who", b"secret", [2; 24]).unwrap();
        let read = challenge.read(&text).unwrap();
        assert_eq!(
            (&read.identifier[..], read.check(b"secret"), read.check(b"other")),
            (&b"who"[..], Some(expected), None)
        );
        assert_eq!(Challenge::new([3; 24]).read(&text).unwrap().check(b"secret"), None);
    }
}
