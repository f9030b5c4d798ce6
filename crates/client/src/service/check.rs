//! Readiness checks, which a master makes over the network.

use std::io;
use std::time::Duration;

use hawser_host::Host;
use hawser_model::service::{Instance, InstanceState, Readiness};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

/// A ready instance stays so until it has failed this many checks in a row.
const MISSES: u32 = 3;
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_LINE_BYTES: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Ready,
    /// It was ready, and has failed its last check.
    Doubtful,
    Unready(String),
    /// It has not been ready for as long as it may.
    Failed(String),
}

/// The checks of one container.
pub(super) struct Checks {
    readiness: Readiness,
    address: Option<String>,
    /// `None` while it is ready.
    unready_since: Option<Instant>,
    passing_since: Option<Instant>,
    misses: u32,
    told: Option<Health>,
}

async fn get(host: &Host, address: &str, path: Option<&str>) -> io::Result<()> {
    let mut socket = host.connect(address).await?;
    let Some(path) = path else { return Ok(()) };
    socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes()).await?;
    let (mut socket, mut start) = (socket.take(STATUS_LINE_BYTES), Vec::new());
    while !start.contains(&b'\n') && socket.read_buf(&mut start).await? > 0 {}
    // Only the status matters, so the headers are given no room, and what is said of them is passed over.
    let mut response = httparse::Response::new(&mut []);
    let _ = response.parse(&start);
    match response.code {
        Some(200..400) => Ok(()),
        Some(code) => Err(io::Error::other(format!("GET gives the status {code}"))),
        None => Err(io::Error::other("the answer is not HTTP")),
    }
}

impl Checks {
    pub fn new(readiness: Readiness, instance: &Instance) -> Self {
        let address = readiness.port.as_ref().and_then(|port| instance.address(port));
        let unready_since = (instance.state != InstanceState::Ready).then(Instant::now);
        Self { readiness, address, unready_since, passing_since: None, misses: 0, told: None }
    }

    /// Waits until there is something new to say. Each check holds one of `sockets`.
    pub async fn next(&mut self, host: &Host, sockets: &Semaphore) -> Health {
        loop {
            match (&self.told, &self.address) {
                (None, _) => {}
                (Some(Health::Ready), None) => std::future::pending().await,
                (Some(_), None) => sleep(self.readiness.settle).await,
                (Some(Health::Unready(_)), Some(_)) => {
                    let left = self
                        .readiness
                        .within
                        .saturating_sub(self.unready_since.map_or(Duration::ZERO, |it| it.elapsed()));
                    sleep(self.readiness.interval.min(left)).await
                }
                (Some(_), Some(_)) => sleep(self.readiness.interval).await,
            }
            let _socket = sockets.acquire().await;
            let result = match &self.address {
                None => Ok(()),
                Some(address) => timeout(CHECK_TIMEOUT, get(host, address, self.readiness.path.as_deref()))
                    .await
                    .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())),
            };
            let health = self.judge(result, Instant::now());
            if self.told.replace(health.clone()).as_ref() != Some(&health) {
                return health;
            }
        }
    }

    fn judge(&mut self, result: io::Result<()>, now: Instant) -> Health {
        let cause = match result {
            Ok(()) => {
                self.misses = 0;
                let has_settled = now - *self.passing_since.get_or_insert(now) >= self.readiness.settle;
                if has_settled || self.unready_since.is_none() {
                    self.unready_since = None;
                    return Health::Ready;
                }
                "it has yet to pass for `ready-after`".into()
            }
            Err(error) => {
                (self.misses, self.passing_since) = (self.misses.saturating_add(1), None);
                if self.unready_since.is_none() && self.misses < MISSES {
                    return Health::Doubtful;
                }
                format!("at {}, {error}", self.address.as_deref().unwrap_or_default())
            }
        };
        match now - *self.unready_since.get_or_insert(now) >= self.readiness.within {
            true => Health::Failed(cause),
            false => Health::Unready(cause),
        }
    }
}
