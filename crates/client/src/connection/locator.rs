//! Keeps track of who leads.
//!
//! It asks every server until one that does not lead names the leader, and then goes on watching that one alone. So a
//! new leader is known as soon as it is elected, whatever became of the old one, for the price of one idle stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use hawser_api::pb;
use hawser_api::pb::directory_client::DirectoryClient;
use hawser_host::{Host, KeepAlive, root_cause};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{Backoff, Bearer, Memory};
use crate::Error;

/// Only finds a watched server that has frozen, well before a node that watched it could be lost. A frozen leader is
/// found by its peers, in under a second.
const KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(2));
/// How long all servers are watched after a doubt. The first to answer may have been removed, and not know it yet.
const DOUBT_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub name: String,
    pub address: String,
    pub epoch: u32,
    pub term: u64,
}

impl Leader {
    fn succeeds(&self, other: &Self) -> bool {
        (self.epoch, self.term) > (other.epoch, other.term)
    }
}

#[derive(Clone)]
enum Known {
    Nothing,
    /// The latest that any server has named. It may be gone.
    Leader(Leader),
    /// Every server that answers says this of the token.
    Refused(String),
}

#[derive(Default)]
struct Server {
    channel: Option<Channel>,
    answer: Option<String>,
    refuses_token: bool,
    took_token: bool,
}

pub(super) struct Locator {
    pub host: Host,
    bearer: Bearer,
    servers: Mutex<BTreeMap<String, Server>>,
    known: watch::Sender<Known>,
    doubt: Notify,
    memory: Option<Mutex<Memory>>,
}

impl Locator {
    pub fn new(host: Host, servers: impl Iterator<Item = String>, memory: Option<Memory>, bearer: Bearer) -> Self {
        let servers = servers.chain(memory.iter().flat_map(|it| it.further.clone()));
        let servers = Mutex::new(servers.map(|address| (address, Server::default())).collect());
        Self {
            host,
            bearer,
            servers,
            known: watch::Sender::new(Known::Nothing),
            doubt: Notify::new(),
            memory: memory.map(Mutex::new),
        }
    }

    /// A server without a leader may be one that was removed long ago.
    pub fn remember(&self, view: &pb::View) {
        if let Some(memory) = self.memory.as_ref().filter(|_| view.leader.is_some()) {
            memory.lock().keep(view.members.iter().map(|member| member.address.clone()));
        }
    }

    pub fn servers(&self) -> Vec<String> {
        self.servers.lock().keys().cloned().collect()
    }

    pub fn channel(&self, address: &str) -> Channel {
        let mut servers = self.servers.lock();
        let server = servers.entry(address.to_owned()).or_default();
        server.channel.get_or_insert_with(|| self.host.channel(address, KEEP_ALIVE)).clone()
    }

    pub fn note(&self, address: &str, answer: String) {
        self.servers.lock().entry(address.to_owned()).or_default().answer = Some(answer);
    }

    /// The leader keeps failing calls, and the watched server has not named another.
    pub fn doubt(&self) {
        self.doubt.notify_waiters();
    }

    pub async fn leader(&self) -> Result<Leader, Error> {
        let mut known = self.known.subscribe();
        loop {
            match known.borrow_and_update().clone() {
                Known::Leader(leader) => return Ok(leader),
                Known::Refused(message) => return Err(Error::Refused { code: Code::Unauthenticated, message }),
                Known::Nothing => {}
            }
            drop(known.changed().await);
        }
    }

    pub async fn replaced(&self, leader: &Leader) {
        drop(
            self.known.subscribe().wait_for(|known| matches!(known, Known::Leader(now) if now.succeeds(leader))).await,
        );
    }

    pub fn give_up(&self, sent: bool) -> Error {
        let servers = self.servers.lock();
        let refusal = servers.values().find(|server| server.refuses_token).and_then(|server| server.answer.clone());
        if let Some(message) = refusal.filter(|_| !servers.values().any(|server| server.took_token)) {
            return Error::Refused { code: Code::Unauthenticated, message };
        }
        let answers = servers
            .iter()
            .map(|(address, it)| (address.clone(), it.answer.clone().unwrap_or_else(|| "no answer".into())));
        Error::Unavailable { sent, answers: answers.collect() }
    }

    pub async fn follow(self: Arc<Self>) {
        let mut doubts_until = None;
        'afresh: loop {
            let (mut views, mut stops) = (stream::SelectAll::new(), BTreeMap::new());
            let (second, leader) = loop {
                for address in self.servers() {
                    stops.entry(address).or_insert_with_key(|address| {
                        let (stream, stop) = stream::abortable(self.clone().watch(address.clone()));
                        views.push(stream);
                        stop
                    });
                }
                let next = match doubts_until {
                    Some(until) => timeout_at(until, views.next()).await.ok().flatten(),
                    None => views.next().await,
                };
                let Some((address, view)) = next else {
                    match doubts_until.take() {
                        Some(_) => continue 'afresh,
                        None => return,
                    }
                };
                let leader = self.learn(&address, view);
                if let Some(leader) = leader.filter(|leader| *leader != address && doubts_until.is_none()) {
                    break (address, leader);
                }
            };
            stops.iter().filter(|(address, _)| **address != second).for_each(|(_, stop)| stop.abort());
            self.servers
                .lock()
                .iter_mut()
                .filter(|(it, _)| ![&second, &leader].contains(it))
                .for_each(|(_, it)| it.channel = None);
            loop {
                let (address, view) = tokio::select! {
                    biased;
                    Some(next) = views.next() => next,
                    () = self.doubt.notified() => break doubts_until = Some(Instant::now() + DOUBT_FOR),
                };
                if self.learn(&address, view).is_none_or(|leader| leader == address) {
                    break;
                }
            }
        }
    }

    /// One server's views, and its failures, for ever.
    fn watch(self: Arc<Self>, address: String) -> BoxStream<'static, (String, Result<pb::View, Status>)> {
        Box::pin(async_stream::stream! {
            let mut backoff = Backoff::default();
            loop {
                let mut directory = DirectoryClient::with_interceptor(self.channel(&address), self.bearer.clone());
                let failure = match directory.watch(pb::WatchRequest {}).await {
                    Err(failure) => failure,
                    Ok(mut views) => loop {
                        match views.get_mut().message().await {
                            Ok(Some(view)) => yield (address.clone(), Ok(view)),
                            Ok(None) => break Status::unavailable("it has stopped"),
                            Err(failure) => break failure,
                        }
                    },
                };
                yield (address.clone(), Err(failure));
                backoff.pause().await;
            }
        })
    }

    /// Takes in one server's answer. Gives the leader's address if that server knows the latest leader.
    fn learn(&self, address: &str, answer: Result<pb::View, Status>) -> Option<String> {
        let mut servers = self.servers.lock();
        let server = servers.entry(address.to_owned()).or_default();
        server.refuses_token = answer.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated);
        server.took_token |= answer.is_ok();
        server.answer = Some(match &answer {
            Ok(pb::View { leader: Some(leader), .. }) => format!("takes {} for the leader", leader.name),
            Ok(_) => "is up, but has no quorum".into(),
            Err(status) => root_cause(status),
        });
        let Ok(view) = answer else {
            // One refusal may come from another cluster that has a server's old address.
            let refusal = servers.values().find(|it| it.refuses_token).and_then(|it| it.answer.clone());
            if let Some(message) = refusal.filter(|_| servers.values().all(|it| it.answer.is_some() && !it.took_token))
            {
                let refuse =
                    |known: &mut Known| matches!(known, Known::Nothing).then(|| *known = Known::Refused(message));
                self.known.send_if_modified(|known| refuse(known).is_some());
            }
            return None;
        };
        self.remember(&view);
        view.members.into_iter().for_each(|member| _ = servers.entry(member.address).or_default());
        let pb::Member { name, address, .. } = view.leader?;
        let named = Leader { name, address, epoch: view.epoch, term: view.term };
        self.known.send_if_modified(|known| {
            let is_news = !matches!(known, Known::Leader(latest) if latest.succeeds(&named) || *latest == named);
            is_news.then(|| *known = Known::Leader(named.clone())).is_some()
        });
        matches!(&*self.known.borrow(), Known::Leader(latest) if *latest == named).then_some(named.address)
    }
}
