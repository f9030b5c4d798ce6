//! One connection: bytes arrive in order, late or never, as they do over TCP.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::network::Recording;
use crate::{Link, World};

/// How much of a connection's beginning is kept to be repeated.
const RECORDED_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Pipe {
    /// With when each arrives. An empty one is the end.
    writes: VecDeque<(Instant, Bytes)>,
    reader: Option<Waker>,
}

pub(crate) struct Connection {
    /// The caller's, then the listener's.
    pub machines: [Arc<str>; 2],
    /// What each side has written.
    pipes: [Pipe; 2],
    is_reset: bool,
    recording: Arc<Mutex<Recording>>,
}

impl Connection {
    pub fn new(machines: [Arc<str>; 2], recording: Arc<Mutex<Recording>>) -> Self {
        Self { machines, pipes: Default::default(), is_reset: false, recording }
    }

    pub fn wake(&mut self) {
        self.pipes.iter_mut().filter_map(|pipe| pipe.reader.take()).for_each(Waker::wake);
    }

    pub fn reset(&mut self) {
        self.is_reset = true;
        self.wake();
    }
}

pub(crate) struct End {
    world: World,
    connection: Arc<Mutex<Connection>>,
    side: usize,
    arrival: Pin<Box<Sleep>>,
}

impl hawser_host::Socket for End {
    fn tcp(&self) -> Option<&tokio::net::TcpStream> {
        None
    }
}

impl End {
    pub fn new(world: World, connection: Arc<Mutex<Connection>>, side: usize) -> Self {
        Self { world, connection, side, arrival: Box::pin(sleep_until(Instant::now())) }
    }

    fn send(&self, bytes: &[u8]) {
        let mut connection = self.connection.lock();
        let latency =
            self.world.network().latency(&connection.machines[self.side], &connection.machines[1 - self.side]);
        self.world.witness(bytes);
        if self.side == 0 {
            let recorded = &mut connection.recording.lock().bytes;
            recorded.extend(&bytes[..bytes.len().min(RECORDED_BYTES - recorded.len())]);
        }
        let pipe = &mut connection.pipes[self.side];
        pipe.writes.push_back((Instant::now() + latency, Bytes::copy_from_slice(bytes)));
        pipe.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { world, connection, side, arrival } = self.get_mut();
        let mut connection = connection.lock();
        let is_cut = world.network().link(&connection.machines[1 - *side], &connection.machines[*side]) == Link::Cut;
        if connection.is_reset && !is_cut {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        let pipe = &mut connection.pipes[1 - *side];
        let Some((arrives, bytes)) = pipe.writes.front_mut().filter(|_| !is_cut) else {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        if *arrives > Instant::now() {
            arrival.as_mut().reset(*arrives);
            ready!(arrival.as_mut().poll(context));
        }
        if !bytes.is_empty() {
            buffer.put_slice(&bytes.split_to(bytes.len().min(buffer.remaining())));
            pipe.writes.pop_front_if(|(_, rest)| rest.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.send(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(&[]);
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.send(&[]);
    }
}
