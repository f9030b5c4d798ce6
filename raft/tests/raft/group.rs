//! Replicas of a list of commands, in a simulated world, so that times in tests are exact.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_raft::*;
use hawser_world::{Disk, Link, Process, World};
use parking_lot::Mutex;
use tokio::time::sleep;

/// Keeps every command in memory, and the last three in the history as well.
pub struct List {
    pub commands: Mutex<Vec<Bytes>>,
    pub history: History,
}

impl List {
    pub fn new(store: &Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { commands: Mutex::default(), history: History::new(store.clone()) })
    }
}

impl StateMachine for List {
    fn apply(&self, _: u64, command: Bytes) -> io::Result<Outcome> {
        let mut commands = self.commands.lock();
        let key = |position: usize| position.to_string().into_bytes();
        let dropped = commands.len().checked_sub(3).map(|oldest| Change::Remove(key(oldest)));
        self.history.write([Change::Put(key(commands.len()), command.clone())].into_iter().chain(dropped))?;
        commands.push(command);
        Ok(Box::new(commands.len()))
    }

    fn checkpoint(&self) -> Checkpoint {
        let chunk = |commands: &[Bytes]| Chunk { section: "list".into(), data: commands.join(&b',').into() };
        Box::new(Vec::from_iter(self.commands.lock().chunks(100).map(chunk)).into_iter())
    }

    fn restore(&self, chunks: &mut dyn Iterator<Item = io::Result<Chunk>>) -> io::Result<()> {
        let chunks: Vec<_> = chunks.collect::<io::Result<_>>()?;
        let commands = chunks.iter().flat_map(|chunk| chunk.data.split(|&byte| byte == b','));
        *self.commands.lock() = commands.map(Bytes::copy_from_slice).collect();
        Ok(())
    }
}

pub struct Running {
    pub process: Process,
    pub replica: Arc<Replica>,
    pub list: Arc<List>,
}

pub struct Group {
    pub world: World,
    pub disks: Vec<Disk>,
    pub running: BTreeMap<usize, Running>,
}

pub fn machine(server: usize) -> String {
    format!("s{server}")
}

pub fn identity(server: usize) -> Identity {
    Identity { cluster: 7, server: ServerId(server as u64), secret: [1; 32] }
}

/// Runs a story on several seeds.
pub fn tell<F: Future<Output = ()> + Send + 'static>(servers: usize, story: fn(Group) -> F) {
    for seed in 0..5 {
        let run = World::run(seed, |world| async move {
            let group = Group::found(world, servers).await;
            tokio::time::timeout(Duration::from_secs(60), story(group)).await
        });
        assert!(matches!(run.result, Ok(Ok(()))), "seed {seed}: {:?}\n{}", run.result, run.trace);
    }
}

impl Group {
    async fn found(world: World, servers: usize) -> Self {
        let member = |server| Member { name: machine(server), address: format!("{}:1", machine(server)) };
        let members: BTreeMap<_, _> = (0..servers).map(|server| (identity(server).server, member(server))).collect();
        let mut group = Self { world, disks: Vec::new(), running: BTreeMap::new() };
        for server in 0..servers {
            group.disks.push(Disk::default());
            let store = group.disks[server].mount(&group.world.process("outside", "init"));
            found(store, members.clone(), Box::new(std::iter::empty())).await.unwrap();
            group.start(server).await;
        }
        group.write("first").await;
        sleep(Duration::from_secs(1)).await;
        group
    }

    pub async fn start(&mut self, server: usize) {
        self.start_as(server, identity(server)).await.unwrap();
    }

    pub async fn start_as(&mut self, server: usize, identity: Identity) -> io::Result<()> {
        let process = self.world.process(&machine(server), &machine(server));
        let (host, store) = (process.host(), self.disks[server].mount(&process));
        let list = List::new(&store);
        let replica = Arc::new(Replica::start(host.clone(), identity, store, list.clone(), 50).await?);
        host.detach(host.clone().serve(host.listen(&format!("{}:1", machine(server))).await?, replica.routes()));
        self.running.insert(server, Running { process, replica, list });
        Ok(())
    }

    pub fn kill(&mut self, server: usize) {
        self.running.remove(&server).unwrap().process.kill();
    }

    pub fn set_links(&self, a: usize, b: usize, link: Link) {
        self.world.network().impose(&machine(a), &machine(b), link);
        self.world.network().impose(&machine(b), &machine(a), link);
    }

    /// The server that says that it leads in the latest term.
    pub fn leader(&self) -> Option<(Term, usize)> {
        let awake = self.running.iter().filter(|(_, it)| !it.process.is_paused());
        let views = awake.map(|(&server, it)| (it.replica.view().borrow().clone(), server));
        views
            .filter(|(view, server)| view.leader == Some(ServerId(*server as u64)))
            .map(|(view, server)| (view.term, server))
            .max()
    }

    pub fn followers(&self) -> Vec<usize> {
        self.running.keys().copied().filter(|&server| server != self.leader().unwrap().1).collect()
    }

    /// Tries until the command is committed. Gives how long that took.
    pub async fn write(&self, command: impl Into<Bytes>) -> Duration {
        let (command, start) = (command.into(), self.world.elapsed());
        loop {
            if let Some((term, leader)) = self.leader()
                && self.running[&leader].replica.propose(term, command.clone()).await.is_ok()
            {
                return self.world.elapsed() - start;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub fn commands(&self, server: usize) -> Vec<Bytes> {
        self.running[&server].list.commands.lock().clone()
    }
}
