//! Hadoop RPC. After a preamble, each frame is a length in four bytes, and then messages that each follow their length.

mod client;
mod handshake;
mod server;

use std::future::Future;

use bytes::Bytes;
use prost::Message;

pub use client::{Connection, Error};
pub use server::serve;

use crate::Exception;

/// How every connection begins.
pub const GREETING: [u8; 4] = *b"hrpc";
const VERSION: u8 = 9;
const PROTOBUF_ENGINE: i32 = 2;
/// In the preamble, and as the id of the calls that carry it.
const SASL: i32 = -33;
const INTRODUCTION: i32 = -3;
const PING: i32 = -4;
/// The id of a reply that is to no call.
const NO_CALL: i32 = -1;
const TOKEN_METHOD: &str = "TOKEN";
const SIMPLE_METHOD: &str = "SIMPLE";

/// The most that is read from a caller that has not been let in.
pub const STRANGERS_FRAME_BYTES: usize = 16 << 10;
/// It is far above every limit of the model, so that what passes one of those is refused in that limit's own words.
pub const FRAME_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Call {
    pub protocol: String,
    pub method: String,
    pub body: Bytes,
}

impl Call {
    pub fn request<M: Message + Default>(&self) -> Result<M, Exception> {
        Ok(M::decode(&self.body[..])?)
    }
}

/// What stands behind a port.
pub trait Endpoint: Send + Sync {
    type Caller: Send + Sync;

    /// Who a token's identifier names, and the password that goes with it.
    fn recognise(&self, identifier: &[u8]) -> Result<(Self::Caller, Vec<u8>), Exception>;

    /// Lets in, for one protocol, a caller that has shown no token, or says why not.
    fn admit_stranger(&self, protocol: &str) -> Result<Self::Caller, Exception>;

    /// Gives the encoded reply.
    fn answer(&self, caller: &Self::Caller, call: Call) -> impl Future<Output = Result<Vec<u8>, Exception>> + Send;
}

fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(4 + parts.iter().map(|part| part.len() + 5).sum::<usize>());
    frame.extend([0; 4]);
    for part in parts {
        prost::encode_length_delimiter(part.len(), &mut frame).expect("a vector grows as needed");
        frame.extend(*part);
    }
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

/// The next part of a frame, not decoded.
fn take_part(frame: &mut Bytes) -> Result<Bytes, Exception> {
    match prost::decode_length_delimiter(&mut *frame)? {
        length if length <= frame.len() => Ok(frame.split_to(length)),
        _ => Err(crate::Class::IllegalArgument.with("a message is longer than its frame")),
    }
}

fn take_message<M: Message + Default>(frame: &mut Bytes) -> Result<M, Exception> {
    Ok(M::decode(take_part(frame)?)?)
}
