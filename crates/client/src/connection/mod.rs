//! Sends calls to whichever server leads.

mod locator;
mod memory;

use std::future::Future;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hawser_config::ClientConfig;
use hawser_host::{Host, Task, root_cause};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

pub use locator::Leader;
use locator::Locator;
use memory::Memory;

use crate::{Error, Result};

/// A channel whose calls carry a token.
pub type Authorized = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    pub(crate) fn new(token: &hawser_config::Token) -> Self {
        Self(format!("Bearer {}", token.reveal()).parse().expect("a token is visible ASCII"))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// Pauses between tries, which double up to a quarter of a second.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    const LONGEST: Duration = Duration::from_millis(250);

    pub async fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(4), Self::LONGEST);
        sleep(self.0).await;
    }

    /// For longer than a failover takes.
    fn has_lasted(&self) -> bool {
        self.0 >= Duration::from_millis(16)
    }
}

/// Clones share their sockets, and their knowledge of the leader.
#[derive(Clone)]
pub struct Connection {
    locator: Arc<Locator>,
    bearer: Bearer,
    /// How long a call goes on trying. `None` is for ever.
    patience: Option<Duration>,
    _search: Arc<Task>,
}

impl Connection {
    /// Far longer than an election, and short enough for a person who is waiting.
    pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);

    /// Begins to look for the leader, and returns at once.
    pub fn open(host: Host, config: &ClientConfig) -> Self {
        Self::open_remembering(host, config, None)
    }

    /// Keeps in `file` the servers that it hears of, so that it can be opened again when all of `config`'s have gone.
    pub fn open_remembering(host: Host, config: &ClientConfig, file: Option<PathBuf>) -> Self {
        let (bearer, memory) = (Bearer::new(&config.token), file.map(|file| Memory::open(file, &config.servers)));
        let servers = config.servers.iter().map(ToString::to_string);
        let locator = Arc::new(Locator::new(host.clone(), servers, memory, bearer.clone()));
        let search = host.spawn(locator.clone().follow());
        Self { locator, bearer, patience: Some(Self::DEFAULT_PATIENCE), _search: Arc::new(search) }
    }

    /// How long calls go on trying without an answer. `None` is for ever.
    #[must_use]
    pub fn with_patience(&self, patience: Option<Duration>) -> Self {
        Self { patience, ..self.clone() }
    }

    #[must_use]
    pub fn with_token(&self, token: &hawser_config::Token) -> Self {
        Self { bearer: Bearer::new(token), ..self.clone() }
    }

    pub(crate) fn is_patient_for_ever(&self) -> bool {
        self.patience.is_none()
    }

    pub fn host(&self) -> &Host {
        &self.locator.host
    }

    /// Every server that was configured or has been heard of.
    pub fn servers(&self) -> Vec<String> {
        self.locator.servers()
    }

    pub(crate) fn remember(&self, view: &hawser_api::pb::View) {
        self.locator.remember(view);
    }

    pub fn channel(&self, address: &str) -> Authorized {
        InterceptedService::new(self.locator.channel(address), self.bearer.clone())
    }

    /// Makes a call on the leader, and again on each new leader, until it is answered. `hold` is how long the server
    /// may keep it on purpose.
    pub async fn call<T, F>(&self, hold: Duration, mut call: impl FnMut(Authorized) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        let far = Duration::from_secs(100 * 365 * 86_400);
        let deadline = Instant::now() + self.patience.unwrap_or(far);
        let (mut backoff, mut sent) = (Backoff::default(), false);
        loop {
            let Ok(leader) = timeout_at(deadline, self.leader()).await else { return Err(self.locator.give_up(sent)) };
            let leader = leader?;
            sent = true;
            let failure = tokio::select! {
                biased;
                answer = timeout_at(deadline + hold, call(self.channel(&leader.address))) => match answer {
                    Ok(Ok(response)) => return Ok(response.into_inner()),
                    Ok(Err(status)) => status,
                    Err(_) => Status::unavailable("no answer"),
                },
                // A frozen leader fails no call, so its successor's word is what ends the wait.
                () = self.replaced(&leader) => continue,
            };
            self.recover(&leader, &failure, &mut backoff).await?;
            if Instant::now() >= deadline + hold {
                return Err(self.locator.give_up(sent));
            }
        }
    }

    /// Waits until a leader is known. Fails only if the servers refuse the token.
    pub async fn leader(&self) -> Result<Leader> {
        self.locator.leader().await
    }

    /// Waits until a later leader than `leader` is known.
    pub async fn replaced(&self, leader: &Leader) {
        self.locator.replaced(leader).await;
    }

    /// After `leader` failed a call: gives the error if it was a refusal, and otherwise waits until another try makes
    /// sense.
    pub async fn recover(&self, leader: &Leader, failure: &Status, backoff: &mut Backoff) -> Result<()> {
        if let Some(refusal) = Error::refusal(failure) {
            return Err(refusal);
        }
        self.locator.note(&leader.address, root_cause(failure));
        if backoff.has_lasted() {
            self.locator.doubt();
        }
        tokio::select! {
            biased;
            () = self.replaced(leader) => *backoff = Backoff::default(),
            () = backoff.pause() => {}
        }
        Ok(())
    }
}
