//! Hadoop's token file, which is also what a launch carries.

use hawser_model::{Invalid, require};
use prost::Message;

use crate::pb;
use crate::writable::{put_bytes, put_number, take_bytes, take_number};

const MAGIC: &[u8] = b"HDTS";

/// Each token and secret has an alias. One of a later file replaces one with the same alias.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub tokens: Vec<(Vec<u8>, pb::Token)>,
    pub secrets: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(crate) fn take_token(input: &mut &[u8]) -> Result<pb::Token, Invalid> {
    let (identifier, password) = (take_bytes(input)?.to_vec(), take_bytes(input)?.to_vec());
    let mut text = || String::from_utf8(take_bytes(input)?.to_vec()).map_err(|_| Invalid("a name is not UTF-8".into()));
    Ok(pb::Token { identifier, password, kind: text()?, service: text()? })
}

pub(crate) fn put_token(out: &mut Vec<u8>, token: &pb::Token) {
    let parts = [&token.identifier[..], &token.password, token.kind.as_bytes(), token.service.as_bytes()];
    parts.into_iter().for_each(|part| put_bytes(out, part));
}

impl Credentials {
    /// No bytes at all hold nothing. Bytes past the end are passed over, since Spark pads.
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let read = match bytes.strip_prefix(MAGIC) {
            _ if bytes.is_empty() => Ok(Self::default()),
            Some([0, rest @ ..]) => Self::read_plain(rest),
            Some([1, rest @ ..]) => Self::read_protobuf(rest),
            Some(_) | None => Err(Invalid("they are not in one of Hadoop's formats".into())),
        };
        read.map_err(|cause| Invalid(format!("cannot read the tokens: {cause}")))
    }

    fn read_plain(mut input: &[u8]) -> Result<Self, Invalid> {
        let mut all = Self::default();
        for _ in 0..take_number(&mut input)? {
            all.tokens.push((take_bytes(&mut input)?.to_vec(), take_token(&mut input)?));
        }
        for _ in 0..take_number(&mut input)? {
            all.secrets.push((take_bytes(&mut input)?.to_vec(), take_bytes(&mut input)?.to_vec()));
        }
        Ok(all)
    }

    fn read_protobuf(input: &[u8]) -> Result<Self, Invalid> {
        let file = pb::TokenFile::decode_length_delimited(input).map_err(|error| Invalid(error.to_string()))?;
        require!(file.tokens.iter().all(|entry| entry.token.is_some()), "an alias has no token");
        Ok(Self {
            tokens: file.tokens.into_iter().filter_map(|entry| Some((entry.alias, entry.token?))).collect(),
            secrets: file.secrets.into_iter().map(|entry| (entry.alias, entry.secret.unwrap_or_default())).collect(),
        })
    }

    /// In the format that every version of Hadoop reads.
    pub fn write(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[0]].concat();
        put_number(&mut out, self.tokens.len() as u64);
        for (alias, token) in &self.tokens {
            put_bytes(&mut out, alias);
            put_token(&mut out, token);
        }
        put_number(&mut out, self.secrets.len() as u64);
        self.secrets.iter().flat_map(|(alias, secret)| [alias, secret]).for_each(|part| put_bytes(&mut out, part));
        out
    }

    pub fn insert(&mut self, alias: &str, token: pb::Token) {
        self.tokens.retain(|(its, _)| its != alias.as_bytes());
        self.tokens.push((alias.into(), token));
    }
}
