//! Connections between machines, and what can go wrong with them. An address is `machine:port`.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use hawser_host::{Listener, Socket};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::World;
use crate::socket::{Connection, End};

/// How soon a connection that got no answer is tried again.
const SYN_RETRY: Duration = Duration::from_millis(200);
/// How many closed connections are kept to be repeated.
const REMEMBERED: usize = 64;

/// How what one machine sends reaches another, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    #[default]
    Healthy,
    /// Each write takes up to this long.
    Slow(Duration),
    /// As by a firewall: new connections are refused.
    Refusing,
    /// Nothing arrives until it is mended, and then everything does, however late.
    Cut,
}

/// What a process sent on one connection.
pub(crate) struct Recording {
    pub machine: Arc<str>,
    pub process: Arc<str>,
    pub address: String,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct State {
    listeners: BTreeMap<String, mpsc::UnboundedSender<End>>,
    /// The faults in force on each link.
    links: BTreeMap<Arc<str>, BTreeMap<Arc<str>, Vec<Link>>>,
    connections: Vec<Weak<Mutex<Connection>>>,
    recordings: VecDeque<Arc<Mutex<Recording>>>,
}

pub struct Network<'a>(pub(crate) &'a World);

impl Network<'_> {
    fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.0.0.network.lock()
    }

    /// The worst of the faults in force.
    pub fn link(&self, from: &str, to: &str) -> Link {
        self.state().links.get(from).and_then(|links| links.get(to)?.iter().max()).copied().unwrap_or_default()
    }

    /// Adds a fault, in one direction only.
    pub fn impose(&self, from: &str, to: &str, fault: Link) {
        self.state().links.entry(from.into()).or_default().entry(to.into()).or_default().push(fault);
    }

    /// Takes away one fault that was imposed, and leaves any others.
    pub fn lift(&self, from: &str, to: &str, fault: Link) {
        if let Some(faults) = self.state().links.get_mut(from).and_then(|links| links.get_mut(to))
            && let Some(position) = faults.iter().position(|it| *it == fault)
        {
            faults.remove(position);
        }
        self.connections().iter().for_each(|connection| connection.lock().wake());
    }

    pub fn mend_all(&self) {
        self.state().links.clear();
        self.connections().iter().for_each(|connection| connection.lock().wake());
    }

    /// Breaks the connections between the machines that `is_broken` picks, and loses what is in flight on them.
    pub fn reset_where(&self, is_broken: impl Fn(&str, &str) -> bool) {
        for connection in self.connections() {
            let mut connection = connection.lock();
            if is_broken(&connection.machines[0], &connection.machines[1]) {
                connection.reset();
            }
        }
    }

    /// Sends again, on a new connection, how one of the recent connections of a process that `may_repeat` picks began.
    /// Its receiver gets every request in it a second time.
    pub async fn repeat_one(&self, may_repeat: impl Fn(&str) -> bool) -> io::Result<()> {
        let recordings = self.state().recordings.clone();
        let Some(recording) = self.0.pick(recordings.iter().filter(|it| may_repeat(&it.lock().process))) else {
            return Ok(());
        };
        let (machine, address, bytes) = {
            let recording = recording.lock();
            (recording.machine.clone(), recording.address.clone(), recording.bytes.clone())
        };
        let mut socket = self.connect(machine, "echo".into(), &address).await?;
        socket.write_all(&bytes).await?;
        sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    fn connections(&self) -> Vec<Arc<Mutex<Connection>>> {
        self.state().connections.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn latency(&self, from: &str, to: &str) -> Duration {
        match self.link(from, to) {
            Link::Slow(most) => self.0.millis(0..=most.as_millis() as u64),
            Link::Healthy | Link::Cut | Link::Refusing => Duration::from_millis(self.0.chance(30).into()),
        }
    }

    pub(crate) async fn connect(&self, from: Arc<str>, process: Arc<str>, address: &str) -> io::Result<End> {
        let to: Arc<str> = address.split(':').next().unwrap_or(address).into();
        while self.link(&from, &to) == Link::Cut || self.link(&to, &from) == Link::Cut {
            sleep(SYN_RETRY).await;
        }
        sleep(self.latency(&from, &to) + self.latency(&to, &from)).await;
        let is_refused = self.link(&from, &to) == Link::Refusing;
        let mut state = self.state();
        let listener = state.listeners.get(address).filter(|listener| !listener.is_closed() && !is_refused).cloned();
        let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
        let recording = Arc::new(Mutex::new(Recording {
            machine: from.clone(),
            process,
            address: address.into(),
            bytes: Vec::new(),
        }));
        let connection = Arc::new(Mutex::new(Connection::new([from, to], recording.clone())));
        state.connections.retain(|connection| connection.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        state.recordings.push_back(recording);
        if state.recordings.len() > REMEMBERED {
            state.recordings.pop_front();
        }
        drop(state);
        drop(listener.send(End::new(self.0.clone(), connection.clone(), 1)));
        Ok(End::new(self.0.clone(), connection, 0))
    }

    pub(crate) fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let mut state = self.state();
        if state.listeners.get(address).is_some_and(|listener| !listener.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (arrivals, backlog) = mpsc::unbounded_channel();
        state.listeners.insert(address.into(), arrivals);
        Ok(Box::new(Backlog(backlog)))
    }
}

struct Backlog(mpsc::UnboundedReceiver<End>);

#[async_trait]
impl Listener for Backlog {
    async fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.recv().await.ok_or(io::ErrorKind::NotConnected)?))
    }
}
