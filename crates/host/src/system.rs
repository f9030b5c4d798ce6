//! The real machine.

use std::io;
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};

use crate::{Listener, Platform, Socket};

pub(crate) struct System;

#[async_trait]
impl Platform for System {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the kernel supplies random bytes");
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        let stream = TcpStream::connect(address).await?;
        // Dialling a closed local port often enough makes the kernel pick that very port as the source, and the
        // socket then talks to itself, and keeps the server from starting again.
        if stream.local_addr()? == stream.peer_addr()? {
            stream.set_zero_linger()?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind(address).await?))
    }
}

#[async_trait]
impl Listener for TcpListener {
    async fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        let (stream, _) = TcpListener::accept(self).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

impl Socket for TcpStream {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}
