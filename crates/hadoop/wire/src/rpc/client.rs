//! The client's side of one connection, with one call at a time.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{FRAME_BYTES, GREETING, INTRODUCTION, PROTOBUF_ENGINE, SASL, TOKEN_METHOD, VERSION, frame, take_message};
use crate::pb::reply_header::Outcome;
use crate::pb::sasl::{Method, Step};
use crate::{Class, Exception, pb, sasl};

#[derive(Debug)]
pub enum Error {
    /// The call may or may not have been made, and the connection is of no more use.
    Broken(io::Error),
    Thrown(Exception),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Broken(error) => error.fmt(f),
            Self::Thrown(exception) => exception.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl From<Exception> for Error {
    fn from(exception: Exception) -> Self {
        Self::Thrown(exception)
    }
}

/// After a call that was dropped part of the way, drop the connection too.
pub struct Connection<S> {
    frames: FramedRead<S, LengthDelimitedCodec>,
    protocol: &'static str,
    client: Vec<u8>,
    next_call: i32,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// `random` must be new for each.
    pub async fn open(
        mut socket: S,
        protocol: &'static str,
        token: Option<&pb::Token>,
        random: [u8; 24],
    ) -> Result<Self, Error> {
        let authentication = if token.is_some() { SASL as u8 } else { 0 };
        socket.write_all(&[&GREETING[..], &[VERSION, 0, authentication]].concat()).await?;
        let codec = LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES).new_codec();
        let mut connection =
            Self { frames: FramedRead::new(socket, codec), protocol, client: random[..16].to_vec(), next_call: 0 };
        if let Some(token) = token {
            connection.authenticate(token, random).await?;
        }
        let introduction = pb::Introduction { caller: None, protocol: protocol.into() };
        connection.send(INTRODUCTION, &[&introduction.encode_to_vec()]).await?;
        Ok(connection)
    }

    async fn authenticate(&mut self, token: &pb::Token, random: [u8; 24]) -> Result<(), Error> {
        let refused = |cause: &dyn std::fmt::Display| Class::AccessControl.with(cause);
        self.send(SASL, &[&pb::Sasl { step: Step::Offer.into(), ..Default::default() }.encode_to_vec()]).await?;
        let offer: pb::Sasl = self.receive(SASL).await?;
        let method = offer.methods.into_iter().find(|it| it.name == TOKEN_METHOD && it.mechanism == sasl::MECHANISM);
        let method = method.ok_or_else(|| refused(&"the server takes no token by DIGEST-MD5"))?;
        let (answer, expected) =
            sasl::answer(method.challenge(), &token.identifier, &token.password, random).map_err(|it| refused(&it))?;
        let methods = vec![Method { challenge: None, ..method }];
        self.send(SASL, &[&pb::Sasl { step: Step::Choose.into(), proof: Some(answer), methods }.encode_to_vec()])
            .await?;
        match self.receive::<pb::Sasl>(SASL).await?.proof == Some(expected) {
            true => Ok(()),
            false => Err(refused(&"the server does not know the token's password").into()),
        }
    }

    pub async fn call<R: Message + Default>(&mut self, method: &str, request: &impl Message) -> Result<R, Error> {
        let call = self.next_call;
        self.next_call = call.checked_add(1).unwrap_or(0);
        let header = pb::MethodHeader { method: method.into(), protocol: self.protocol.into(), version: 1 };
        self.send(call, &[&header.encode_to_vec(), &request.encode_to_vec()]).await?;
        self.receive(call).await
    }

    async fn send(&mut self, call: i32, parts: &[&[u8]]) -> io::Result<()> {
        let header =
            pb::CallHeader { engine: PROTOBUF_ENGINE, call, client: self.client.clone(), ..Default::default() };
        self.frames.get_mut().write_all(&frame(&[&[&header.encode_to_vec()[..]], parts].concat())).await
    }

    async fn receive<R: Message + Default>(&mut self, call: i32) -> Result<R, Error> {
        let mut frame: Bytes = self.frames.next().await.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))??.freeze();
        let header: pb::ReplyHeader = take_message(&mut frame)?;
        match header.outcome() {
            Outcome::Done if header.call == call as u32 => Ok(take_message(&mut frame)?),
            Outcome::Done => Err(io::Error::other("the reply is to another call").into()),
            Outcome::CallFailed | Outcome::ConnectionFailed => {
                Err(Exception { class: header.class().into(), message: header.message().into() }.into())
            }
        }
    }
}
