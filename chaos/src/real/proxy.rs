//! A TCP proxy before each server, which can hold or delay what passes, with no need of root.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use hawser_dev::{Kind, Layout};
use hawser_host::{FolderLock, Host, Task};
use procfs::process::{FDTarget, Process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, watch};
use tokio::time::sleep;

/// How often a server that is down is looked for.
const LOOK_EVERY: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub(super) enum Rule {
    /// Holds what `one` sends to the `others`, or what they send to it, until it is lifted.
    Cut { one: String, others: Vec<String>, outward: bool, inward: bool },
    /// Delays all that goes to and from a server.
    Delay { server: String, by: Duration },
}

impl Rule {
    fn holds(&self, from: &str, to: &str) -> bool {
        let Self::Cut { one, others, outward, inward } = self else { return false };
        let joins = |a: &str, b: &str| a == one && others.iter().any(|other| other == b);
        (*outward && joins(from, to)) || (*inward && joins(to, from))
    }
}

type Rules = watch::Sender<BTreeMap<u64, Rule>>;

pub(super) struct Proxies {
    layout: Arc<Layout>,
    rules: Rules,
    doors: Vec<Task<io::Result<()>>>,
}

/// A rule holds until this is dropped.
pub(super) struct InForce(Rules, u64);

impl Drop for InForce {
    fn drop(&mut self) {
        self.0.send_modify(|rules| drop(rules.remove(&self.1)));
    }
}

impl Proxies {
    pub fn new(layout: Layout) -> Self {
        Self { layout: Arc::new(layout), rules: Rules::default(), doors: Vec::new() }
    }

    pub fn open(&mut self, server: &str, public: SocketAddrV4, hidden: SocketAddrV4) {
        let door =
            Door { server: server.into(), public, hidden, layout: self.layout.clone(), rules: self.rules.clone() };
        self.doors.push(Host::system().spawn(Arc::new(door).keep()));
    }

    pub fn impose(&self, rule: Rule) -> InForce {
        let number = Host::system().random_u64();
        self.rules.send_modify(|rules| drop(rules.insert(number, rule)));
        InForce(self.rules.clone(), number)
    }
}

struct Door {
    server: String,
    public: SocketAddrV4,
    hidden: SocketAddrV4,
    layout: Arc<Layout>,
    rules: Rules,
}

impl Door {
    /// It listens only while its server does, since a port that refuses is how the others learn of a crash.
    async fn keep(self: Arc<Self>) -> io::Result<()> {
        loop {
            while TcpStream::connect(self.hidden).await.is_err() {
                sleep(LOOK_EVERY).await;
            }
            let listener = TcpListener::bind(self.public).await?;
            while let (outside, _) = listener.accept().await?
                && let Ok(inside) = TcpStream::connect(self.hidden).await
            {
                tokio::spawn(self.clone().join(outside, inside));
            }
        }
    }

    async fn join(self: Arc<Self>, mut outside: TcpStream, mut inside: TcpStream) -> io::Result<()> {
        outside.set_nodelay(true).and(inside.set_nodelay(true))?;
        let caller = Caller { address: outside.peer_addr()?, name: OnceCell::new() };
        let ((from_caller, to_caller), (from_server, to_server)) = (outside.split(), inside.split());
        tokio::select! {
            biased;
            result = self.pump(&caller, true, from_caller, to_server) => result,
            result = self.pump(&caller, false, from_server, to_caller) => result,
        }
    }

    async fn pump(
        &self,
        caller: &Caller,
        is_inbound: bool,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (mut buffer, mut rules) = (vec![0; 32 << 10], self.rules.subscribe());
        loop {
            // Even the end of the connection is held.
            let read = from.read(&mut buffer).await.unwrap_or(0);
            if !rules.borrow().is_empty() {
                let caller = caller.name(self).await;
                let (sender, receiver) = if is_inbound { (caller, &*self.server) } else { (&*self.server, caller) };
                let delay = rules
                    .wait_for(|rules| !rules.values().any(|rule| rule.holds(sender, receiver)))
                    .await
                    .ok()
                    .and_then(|rules| {
                        rules.values().find_map(|rule| match rule {
                            Rule::Delay { server, by } if server == sender || server == receiver => Some(*by),
                            _ => None,
                        })
                    });
                sleep(delay.unwrap_or_default()).await;
            }
            if read == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..read]).await?;
        }
    }
}

struct Caller {
    address: SocketAddr,
    name: OnceCell<String>,
}

impl Caller {
    /// The server or node whose socket this is, or nothing for a client or a master.
    async fn name(&self, door: &Door) -> &str {
        let (layout, ends) = (door.layout.clone(), (self.address, SocketAddr::V4(door.public)));
        let find = move || {
            let socket =
                procfs::net::tcp().ok()?.into_iter().find(|it| (it.local_address, it.remote_address) == ends)?;
            let owns = |name: &String| {
                let mut files = Process::new(FolderLock::holder(&layout.data(name)).ok()??).ok()?.fd().ok()?.flatten();
                files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inode == socket.inode)).then_some(())
            };
            layout.names(Kind::Server).chain(layout.names(Kind::Node)).find(|name| owns(name).is_some())
        };
        self.name.get_or_init(async || tokio::task::spawn_blocking(find).await.ok().flatten().unwrap_or_default()).await
    }
}
