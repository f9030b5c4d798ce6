//! Serves the output of maps to reducers. The kernel copies it from the file to the socket.

mod outputs;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use hawser_hadoop_wire::shuffle::{Fetch, Refusal, Segment};
use hawser_host::{Host, Socket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::set_tcp_cork;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::local::Local;
use outputs::{Outputs, SoundIndexes};

/// Each takes a thread, as reading a disk blocks. Further fetchers are told to come back.
const FETCHES_AT_ONCE: usize = 128;
/// For a request to come. Fetchers keep an idle connection for 5 seconds.
const REQUEST_WAIT: Duration = Duration::from_secs(10);
/// For a fetcher to take more. It stops reading while it merges what it has.
const SEND_WAIT: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };

#[derive(Clone)]
pub(crate) struct Shuffle {
    host: Host,
    local: Local,
    /// As reducers know it, for it is part of what they sign.
    port: u16,
    fetches: Arc<Semaphore>,
    indexes: Arc<SoundIndexes>,
}

impl Shuffle {
    pub fn new(host: Host, local: Local, port: u16) -> Self {
        Self { host, local, port, fetches: Arc::new(Semaphore::new(FETCHES_AT_ONCE)), indexes: Arc::default() }
    }

    /// `received` is what has been read of the first request already.
    pub async fn serve(self, mut received: Vec<u8>, mut socket: Box<dyn Socket>) {
        let (refusal, cause) = loop {
            let fetch = match timeout(REQUEST_WAIT, next_request(&mut socket, &mut received)).await {
                Ok(Ok(Some(fetch))) => fetch,
                Ok(Err(invalid)) => break (Refusal::Malformed, invalid.0),
                Ok(Ok(None)) | Err(_) => return,
            };
            let Ok(_turn) = self.fetches.try_acquire() else {
                break (Refusal::Busy, "too many fetches at once".into());
            };
            let Some(Ok(out)) = socket.tcp().map(|tcp| tcp.as_fd().try_clone_to_owned()) else { return };
            let (shuffle, keep_alive) = (self.clone(), fetch.keep_alive);
            match self.host.blocking(move || shuffle.answer(&fetch, &out)).await {
                Ok(Ok(())) if keep_alive => {}
                Ok(Ok(())) => return,
                Ok(Err(refusal)) => break refusal,
                Err(error) => return tracing::debug!(%error, "a fetch broke off"),
            }
        };
        drop(timeout(REQUEST_WAIT, socket.write_all(&refusal.reply(&cause))).await);
    }

    /// The outer error is one that came once the reply had begun.
    fn answer(&self, fetch: &Fetch, out: &OwnedFd) -> io::Result<Result<(), (Refusal, String)>> {
        let access = self.local.shuffle_access(fetch.application).filter(|it| fetch.is_signed_with(&it.key, self.port));
        let Some(access) = access else {
            return Ok(Err((
                Refusal::NotSigned,
                "the request is not signed with the key of a job on this node".into(),
            )));
        };
        let homes = self.local.homes(&access.user.parse().map_err(io::Error::other)?, fetch.application)?;
        let (outputs, mut parts, mut length) = (Outputs::open(&homes), Vec::new(), 0u64);
        for map in &fetch.maps {
            match outputs.find(map, fetch.partition, &self.indexes) {
                Ok((file, segment)) => parts.push((segment.header(map, fetch.partition), file, segment)),
                Err(error) => return Ok(Err((Refusal::Unreadable, format!("the output of {map}: {error}")))),
            }
        }
        parts.iter().for_each(|(header, _, it)| length = length.saturating_add(header.len() as u64 + it.stored_length));

        // So that headers and small parts share their packets.
        set_tcp_cork(out, true)?;
        let mut pending = fetch.reply_head(&access.key, length);
        for (header, file, Segment { mut offset, stored_length, .. }) in parts {
            pending.extend(header);
            send_all(out, pending.len() as u64, |left| rustix::io::write(out, &pending[pending.len() - left..]))?;
            send_all(out, stored_length, |left| rustix::fs::sendfile(out, &file, Some(&mut offset), left))?;
            pending.clear();
        }
        Ok(Ok(set_tcp_cork(out, false)?))
    }
}

/// `None` when the fetcher has hung up.
async fn next_request(
    socket: &mut Box<dyn Socket>,
    received: &mut Vec<u8>,
) -> Result<Option<Fetch>, hawser_model::Invalid> {
    loop {
        if let Some((fetch, length)) = Fetch::parse(received)? {
            received.drain(..length);
            return Ok(Some(fetch));
        }
        let mut block = [0; 2048];
        match socket.read(&mut block).await {
            Ok(read @ 1..) => received.extend(&block[..read]),
            Ok(0) | Err(_) => return Ok(None),
        }
    }
}

/// `send` is given how much is left. The socket does not block, since it is the agent's own.
fn send_all(out: &OwnedFd, mut left: u64, mut send: impl FnMut(usize) -> rustix::io::Result<usize>) -> io::Result<()> {
    while left > 0 {
        match send(left.min(1 << 30) as usize) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(sent) => left -= sent as u64,
            Err(Errno::AGAIN) if poll(&mut [PollFd::new(out, PollFlags::OUT)], Some(&SEND_WAIT)) == Ok(0) => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
