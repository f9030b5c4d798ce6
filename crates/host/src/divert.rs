//! Several protocols on one port, told apart by the first bytes that a caller sends.

use std::future::Future;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Host, Listener, Socket};

const GREETING_BYTES: usize = 4;

impl Host {
    /// A listener for the connections that do not begin with `greeting`. The others go to `serve`, each in a task of
    /// its own that lasts no longer than the listener.
    pub fn divert<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: Box<dyn Listener>,
        greeting: [u8; GREETING_BYTES],
        serve: impl Fn(Box<dyn Socket>) -> F + Send + 'static,
    ) -> Box<dyn Listener> {
        let (host, closed) = (self.clone(), CancellationToken::new());
        let _close = closed.clone().drop_guard();
        let serve = Box::new(move |socket| {
            let connection = closed.clone().run_until_cancelled_owned(serve(socket));
            host.detach(async move { _ = connection.await });
        });
        Box::new(Diverted { listener, greeting, serve, unheard: FuturesUnordered::new(), _close })
    }
}

struct Diverted {
    listener: Box<dyn Listener>,
    greeting: [u8; GREETING_BYTES],
    serve: Box<dyn Fn(Box<dyn Socket>) + Send>,
    unheard: FuturesUnordered<BoxFuture<'static, io::Result<Greeted>>>,
    _close: DropGuard,
}

#[async_trait]
impl Listener for Diverted {
    async fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        loop {
            tokio::select! {
                biased;
                Some(heard) = self.unheard.next() => match heard {
                    Ok(socket) if socket.greeting == self.greeting => (self.serve)(Box::new(socket)),
                    Ok(socket) => return Ok(Box::new(socket)),
                    Err(_) => {}
                },
                socket = self.listener.accept() => self.unheard.push(Box::pin(Greeted::hear(socket?))),
            }
        }
    }
}

/// A socket that gives its first bytes again.
struct Greeted {
    greeting: [u8; GREETING_BYTES],
    given: usize,
    socket: Box<dyn Socket>,
}

impl Greeted {
    async fn hear(mut socket: Box<dyn Socket>) -> io::Result<Self> {
        let mut greeting = [0; GREETING_BYTES];
        socket.read_exact(&mut greeting).await?;
        Ok(Self { greeting, given: 0, socket })
    }
}

impl Socket for Greeted {
    fn tcp(&self) -> Option<&TcpStream> {
        self.socket.tcp()
    }
}

impl AsyncRead for Greeted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.given == GREETING_BYTES {
            return Pin::new(&mut self.socket).poll_read(context, buffer);
        }
        let end = GREETING_BYTES.min(self.given + buffer.remaining());
        buffer.put_slice(&self.greeting[self.given..end]);
        self.given = end;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Greeted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
