//! Serves the output of maps to reducers. The kernel copies it from the file to the socket.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use hawser_hadoop_wire::shuffle::{Fetch, Refusal, Segment};
use hawser_host::{Host, Socket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;
use rustix::net::SendFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::local::Local;

/// Each takes a thread, as reading a disk blocks. Further fetchers are told to come back.
const FETCHES_AT_ONCE: usize = 128;
/// For a request to come. Fetchers keep an idle connection for 5 seconds.
const REQUEST_WAIT: Duration = Duration::from_secs(10);
/// For a fetcher to take more. It stops reading while it merges what it has.
const SEND_WAIT: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };
/// Enough for two million reducers.
const INDEX_BYTES: u64 = 48 << 20;

#[derive(Clone)]
pub(crate) struct Shuffle {
    host: Host,
    local: Local,
    /// As reducers know it, for it is part of what they sign.
    port: u16,
    fetches: Arc<Semaphore>,
}

impl Shuffle {
    pub fn new(host: Host, local: Local, port: u16) -> Self {
        Self { host, local, port, fetches: Arc::new(Semaphore::new(FETCHES_AT_ONCE)) }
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
        // A map may have put each of its files on any disk.
        let open = |map: &str, name: &str| {
            let none = Err(io::ErrorKind::NotFound.into());
            homes
                .iter()
                .fold(none, |found, it| found.or_else(|_| open_beneath(&it.application, &["output", map, name])))
        };

        let (mut parts, mut length) = (Vec::new(), 0u64);
        for map in &fetch.maps {
            let locate = || {
                let mut index = Vec::new();
                open(map, "file.out.index")?.take(INDEX_BYTES).read_to_end(&mut index)?;
                let segment = Segment::find(&index, fetch.partition).map_err(io::Error::other)?;
                match segment.offset + segment.stored_length <= open(map, "file.out")?.metadata()?.len() {
                    true => Ok(segment),
                    false => Err(io::Error::other("it is shorter than its index says")),
                }
            };
            match locate() {
                Ok(segment) => parts.push((map, segment.header(map, fetch.partition), segment)),
                Err(error) => return Ok(Err((Refusal::Unreadable, format!("the output of {map}: {error}")))),
            }
        }
        parts.iter().for_each(|(_, header, it)| length = length.saturating_add(header.len() as u64 + it.stored_length));

        let mut pending = fetch.reply_head(&access.key, length);
        for (map, header, segment) in parts {
            pending.extend(header);
            let (file, mut offset) = (open(map, "file.out")?, segment.offset);
            // So that a header shares its packet with the bytes that follow it.
            let more = if segment.stored_length > 0 { SendFlags::MORE } else { SendFlags::empty() };
            send_all(out, pending.len() as u64, |left| rustix::net::send(out, &pending[pending.len() - left..], more))?;
            send_all(out, segment.stored_length, |left| rustix::fs::sendfile(out, &file, Some(&mut offset), left))?;
            pending.clear();
        }
        Ok(Ok(()))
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

/// The job owns these folders, and could otherwise link to any file that the agent can read.
fn open_beneath(folder: &std::path::Path, parts: &[&str]) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let top = rustix::fs::open(folder, flags, Mode::empty())?;
    let file = File::from(parts.iter().try_fold(top, |parent, part| openat(parent, *part, flags, Mode::empty()))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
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
