//! Sends files to the servers, and fetches them back.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use hawser_api::pb::uploads_client::UploadsClient;
use hawser_api::{Convert, pb, token};
use hawser_config::Token;
use hawser_host::{Host, KeepAlive, root_cause};
use hawser_model::{Invalid, Principal, Upload};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::connection::{Authorized, Bearer};
use crate::{Backoff, Client, Error, Result};

const PIECE_BYTES: u64 = 1 << 20;
/// A sender that is silent for this long has been given up.
const SILENCE: Duration = Duration::from_secs(30);
/// Pings wait behind the pieces.
const KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(5));
/// The longest that a leader holds an offer.
const OFFER_HOLD: Duration = Duration::from_secs(10);
/// Each failover costs one.
const SENDINGS: usize = 10;

/// Passes bytes on, and works out which upload they are.
pub struct Digester<W> {
    pub inner: W,
    hasher: blake3::Hasher,
}

impl<W> Digester<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: blake3::Hasher::new() }
    }

    pub fn upload(&self) -> Upload {
        Upload { digest: self.hasher.finalize().into(), bytes: self.hasher.count() }
    }
}

impl<W: Write> Write for Digester<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&written| _ = self.hasher.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The upload that a token reads. Its signature is not checked.
pub fn named_by(token: &str) -> Option<Upload> {
    if let (Principal::Download(it), _) = token::unwrap(token)? { Some(it.upload) } else { None }
}

/// Reads a file a piece at a time. If it turns out not to be `upload`, an `InvalidData` error takes the last piece's place.
pub fn pieces(
    host: Host,
    upload: Upload,
    file: impl Read + Send + 'static,
) -> impl Stream<Item = io::Result<pb::Piece>> + Send {
    async_stream::try_stream! {
        let (mut reading, mut is_last) = ((file, Digester::new(io::sink())), false);
        while !is_last {
            let (data, rest) = host.blocking(move || {
                let mut data = Vec::with_capacity(PIECE_BYTES.min(upload.bytes) as usize);
                (&mut reading.0).take(PIECE_BYTES).read_to_end(&mut data)?;
                reading.1.write_all(&data).map(|()| (data, reading))
            }).await?;
            reading = rest;
            is_last = data.is_empty() || reading.1.hasher.count() >= upload.bytes;
            if is_last && reading.1.upload() != upload {
                Err(io::Error::new(io::ErrorKind::InvalidData, "its content has changed"))?;
            }
            yield pb::Piece { upload: upload.to_wire(), data };
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotReceived {
    #[error("{}", root_cause(.0))]
    Sender(#[from] Status),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// Writes the pieces to `file`, and gives it back if they were `upload`.
pub async fn receive<W: Write + Send + 'static>(
    host: &Host,
    upload: Upload,
    pieces: impl Stream<Item = std::result::Result<pb::Piece, Status>>,
    file: W,
) -> std::result::Result<W, NotReceived> {
    let (mut pieces, mut file) = (std::pin::pin!(pieces), Digester::new(file));
    while let Some(piece) = timeout(SILENCE, pieces.next()).await.map_err(|_| Status::unavailable("it stalled"))? {
        let data = piece?.data;
        if file.hasher.count() + data.len() as u64 > upload.bytes {
            return Err(Status::invalid_argument("the file is longer than was said").into());
        }
        file = host.blocking(move || file.write_all(&data).map(|()| file)).await?;
    }
    match file.upload() == upload {
        true => Ok(file.inner),
        false => Err(Status::invalid_argument("the file does not match its hash").into()),
    }
}

/// On a connection of its own, so that no other call waits behind a file.
pub fn dial(host: &Host, address: &str, token: &Token) -> UploadsClient<Authorized> {
    UploadsClient::new(Authorized::new(host.channel(address, KEEP_ALIVE), Bearer::new(token)))
}

/// Inside the error of a [`download`] that no server could serve.
#[derive(Debug, Default, thiserror::Error)]
#[error("no server gives it ({})", .answers.join("; "))]
pub struct Missing {
    /// The servers that said that they lack it.
    pub lacking: Vec<String>,
    answers: Vec<String>,
}

/// Fetches what `token` names from the first of `servers` that has it whole, into what `create` makes for each try.
/// It fails with `NotFound` if all of them say that they lack it, and with `NotConnected` if any may yet have it.
pub async fn download<W: Write + Send + 'static>(
    host: &Host,
    servers: &[String],
    token: &Token,
    create: impl Fn() -> io::Result<W>,
) -> io::Result<W> {
    let upload = named_by(token.reveal()).ok_or_else(|| io::Error::other("its token is not a file's"))?;
    let mut missing = Missing::default();
    for server in servers {
        let attempt = async {
            let pieces = dial(host, server, token).download(pb::DownloadRequest {}).await?;
            receive(host, upload, pieces.into_inner(), create()?).await
        };
        match attempt.await {
            Ok(file) => return Ok(file),
            Err(NotReceived::Disk(error)) => return Err(error),
            Err(NotReceived::Sender(status)) => {
                missing.lacking.extend(Error::refusal(&status).map(|_| server.clone()));
                missing.answers.push(format!("{server}: {}", root_cause(&status)));
            }
        }
    }
    let kind =
        if missing.lacking.len() == servers.len() { io::ErrorKind::NotFound } else { io::ErrorKind::NotConnected };
    Err(io::Error::new(kind, missing))
}

impl Client {
    /// Has a majority of the servers keep a file, and gives the token that reads it. `open` is called only if they lack
    /// it, and again after a failover. They keep it for as long as it is among an application's `uploads`.
    pub async fn upload<R: Read + Send + 'static>(
        &self,
        upload: Upload,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<String> {
        let (connection, mut backoff, mut causes) = (&self.connection, Backoff::default(), Vec::new());
        let unreadable = |error: io::Error| Error::from(Invalid(error.to_string()));
        while causes.len() < SENDINGS || connection.is_patient_for_ever() {
            let offer = |channel| async move {
                UploadsClient::new(channel).offer(Convert::<pb::Upload>::to_wire(&upload)).await
            };
            match connection.call(OFFER_HOLD, offer).await? {
                pb::OfferReply { token: Some(token), .. } => return Ok(token),
                pb::OfferReply { is_wanted: false, .. } => continue,
                pb::OfferReply { is_wanted: true, .. } => {}
            }
            let (leader, failure) = (connection.leader().await?, Arc::new(Mutex::new(None)));
            let pieces = pieces(connection.host().clone(), upload, open().map_err(unreadable)?).filter_map({
                let failure = failure.clone();
                move |piece| std::future::ready(piece.map_err(|error| *failure.lock() = Some(error)).ok())
            });
            let mut server = UploadsClient::new(connection.channel(&leader.address));
            let refusal = tokio::select! {
                biased;
                answer = server.put(pieces) => answer.err(),
                () = connection.replaced(&leader) => Some(Status::new(Code::Unavailable, "it lost the lead")),
            };
            failure.lock().take().map_or(Ok(()), |error| Err(unreadable(error)))?;
            if let Some(status) = refusal {
                connection.recover(&leader, &status, &mut backoff).await?;
                causes.push((leader.address, root_cause(&status)));
            }
        }
        Err(Error::Unavailable { sent: false, answers: causes })
    }
}
