//! The server's side of one connection.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

use super::{
    Call, Endpoint, FRAME_BYTES, NO_CALL, PING, PROTOBUF_ENGINE, STRANGERS_FRAME_BYTES, VERSION, frame, handshake,
    take_message, take_part,
};
use crate::pb::reply_header::{Fault, Outcome};
use crate::{Class, Exception, pb};

/// For the whole handshake, and for a reply to be taken.
const PATIENCE: Duration = Duration::from_secs(30);
/// Without a whole frame. A client pings each minute while it waits, and leaves after 10 idle seconds.
const SILENCE: Duration = Duration::from_secs(300);
/// Past this many unanswered calls, a connection is not read.
const CALLS_AT_ONCE: usize = 64;
/// How long what a refused caller still sends is thrown away.
const DRAIN: Duration = Duration::from_secs(2);

/// Why a connection is over.
pub(super) enum End {
    Closed,
    Fatal(Fault, Exception),
}

impl End {
    pub fn not_allowed(exception: Exception) -> Self {
        Self::Fatal(Fault::NotAllowed, exception)
    }
}

impl From<Exception> for End {
    fn from(exception: Exception) -> Self {
        Self::Fatal(Fault::BadBody, exception)
    }
}

pub(super) struct Wire<S> {
    pub frames: FramedRead<S, LengthDelimitedCodec>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    /// A frame over the limit is refused by its length, before any of it is kept.
    pub async fn next(&mut self) -> Result<(pb::CallHeader, Bytes), End> {
        match self.frames.next().await {
            Some(Ok(frame)) => {
                let mut frame = frame.freeze();
                Ok((take_message(&mut frame)?, frame))
            }
            Some(Err(error)) if error.get_ref().is_some_and(|it| it.is::<LengthDelimitedCodecError>()) => {
                let limit = self.frames.decoder().max_frame_length();
                Err(Class::IllegalArgument.with(format_args!("a frame is over the size limit of {limit} bytes")).into())
            }
            Some(Err(_)) | None => Err(End::Closed),
        }
    }

    async fn send(&mut self, frame: &[u8]) -> Result<(), End> {
        timeout(PATIENCE, self.frames.get_mut().write_all(frame)).await.ok().and_then(Result::ok).ok_or(End::Closed)
    }

    pub async fn reply_with(&mut self, to: &pb::CallHeader, message: &impl Message) -> Result<(), End> {
        self.send(&reply(to, Ok(message.encode_to_vec()))).await
    }
}

fn header_for(to: &pb::CallHeader, failure: Option<(Outcome, Fault, Exception)>) -> Vec<u8> {
    let mut header = pb::ReplyHeader {
        call: to.call as u32,
        version: VERSION.into(),
        client: to.client.clone(),
        retries: to.retries,
        ..Default::default()
    };
    if let Some((outcome, fault, Exception { class, message })) = failure {
        (header.outcome, header.fault) = (outcome.into(), Some(fault.into()));
        (header.class, header.message) = (Some(class), Some(message));
    }
    header.encode_to_vec()
}

fn reply(to: &pb::CallHeader, result: Result<Vec<u8>, Exception>) -> Vec<u8> {
    match result {
        Ok(body) => frame(&[&header_for(to, None), &body]),
        Err(exception) => frame(&[&header_for(to, Some((Outcome::CallFailed, Fault::Thrown, exception)))]),
    }
}

/// Serves a connection to its end. `random` must be new for each.
pub async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, endpoint: &impl Endpoint, random: [u8; 24]) {
    let codec = LengthDelimitedCodec::builder().max_frame_length(STRANGERS_FRAME_BYTES).new_codec();
    let mut wire = Wire { frames: FramedRead::new(socket, codec) };
    let Err(End::Fatal(fault, exception)) = converse(&mut wire, endpoint, random).await else { return };
    let nobody = pb::CallHeader { call: NO_CALL, ..Default::default() };
    if wire.send(&frame(&[&header_for(&nobody, Some((Outcome::ConnectionFailed, fault, exception)))])).await.is_ok() {
        // Closing with bytes unread sends a reset, which the client would take for a fault of the network, and retry.
        let mut unread = wire.frames.into_inner().take(FRAME_BYTES as u64 * 4);
        drop(timeout(DRAIN, tokio::io::copy(&mut unread, &mut tokio::io::sink())).await);
    }
}

async fn converse<S: AsyncRead + AsyncWrite + Unpin>(
    wire: &mut Wire<S>,
    endpoint: &impl Endpoint,
    random: [u8; 24],
) -> Result<(), End> {
    let (caller, only) =
        timeout(PATIENCE, handshake::identify(wire, endpoint, random)).await.map_err(|_| End::Closed)??;
    wire.frames.decoder_mut().set_max_frame_length(FRAME_BYTES);
    let (mut calls, mut deadline) = (FuturesUnordered::new(), Instant::now() + SILENCE);
    loop {
        tokio::select! {
            biased;
            Some(reply) = calls.next() => wire.send(Vec::as_slice(&reply)).await?,
            next = wire.next(), if calls.len() < CALLS_AT_ONCE => {
                deadline = Instant::now() + SILENCE;
                let (header, rest) = next?;
                if header.call == PING {
                    continue;
                }
                let call = read_call(&header, rest)?;
                if only.as_ref().is_some_and(|protocol| *protocol != call.protocol) {
                    return Err(End::not_allowed(Class::AccessControl.with("this connection is for another protocol")));
                }
                let answer = endpoint.answer(&caller, call);
                calls.push(async move { reply(&header, answer.await) });
            }
            () = sleep_until(deadline) => return Ok(()),
        }
    }
}

fn read_call(header: &pb::CallHeader, mut rest: Bytes) -> Result<Call, End> {
    if header.call < 0 || (header.engine, header.operation) != (PROTOBUF_ENGINE, 0) {
        return Err(End::Fatal(
            Fault::BadHeader,
            Class::Unsupported.with("only whole calls in protobuf are supported"),
        ));
    }
    let pb::MethodHeader { method, protocol, .. } = take_message(&mut rest)?;
    Ok(Call { protocol, method, body: take_part(&mut rest)? })
}
