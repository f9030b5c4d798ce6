//! A simulated process: a set of tasks that can be killed or frozen together, with a wall clock of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hawser_host::{Host, Listener, Platform, Socket};
use parking_lot::Mutex;

use crate::World;

/// When every world begins, in milliseconds since 1970.
const EPOCH_MS: i64 = 1_800_000_000_000;

/// Clones are handles to the same process.
#[derive(Clone)]
pub struct Process(Arc<State>);

struct State {
    world: World,
    machine: Arc<str>,
    name: Arc<str>,
    is_dead: AtomicBool,
    is_paused: AtomicBool,
    clock_shift_ms: AtomicI64,
    observer: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Process {
    pub(crate) fn new(world: World, machine: &str, name: &str) -> Self {
        let (is_dead, is_paused, clock_shift_ms, observer) = Default::default();
        Self(Arc::new(State {
            world,
            machine: machine.into(),
            name: name.into(),
            is_dead,
            is_paused,
            clock_shift_ms,
            observer,
        }))
    }

    pub fn host(&self) -> Host {
        Host::new(Arc::new(self.clone()))
    }

    pub fn world(&self) -> &World {
        &self.0.world
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn shared_name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub fn is_alive(&self) -> bool {
        !self.0.is_dead.load(Relaxed)
    }

    pub fn is_paused(&self) -> bool {
        self.0.is_paused.load(Relaxed)
    }

    /// As `kill -9`: no task runs again, and its sockets close.
    pub fn kill(&self) {
        self.0.is_dead.store(true, Relaxed);
        let _observer = self.0.observer.lock().take();
        self.0.world.0.executor.end_where(|process| process == self);
    }

    /// As SIGSTOP and SIGCONT. Its ports go on accepting connections.
    pub fn set_paused(&self, is_paused: bool) {
        if self.0.is_paused.swap(is_paused, Relaxed) && !is_paused {
            self.0.world.0.executor.wake_all(self);
        }
    }

    /// Sets how far its wall clock is from the true time.
    pub fn shift_clock(&self, milliseconds: i64) {
        self.0.clock_shift_ms.store(milliseconds, Relaxed);
    }

    /// Calls `observer` after each step of any of its tasks, until it is killed.
    pub fn observe_with(&self, observer: impl FnMut() + Send + 'static) {
        *self.0.observer.lock() = Some(Box::new(observer));
    }

    pub(crate) fn observe(&self) {
        self.0.observer.lock().iter_mut().for_each(|observer| observer());
    }
}

#[async_trait]
impl Platform for Process {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        if self.is_alive() {
            self.0.world.0.executor.spawn(self.clone(), task);
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let world = &self.0.world;
        // Now and then slow enough for other things to overtake it.
        let delay = world.millis(if world.chance(5) { 0..=200 } else { 0..=2 });
        self.spawn(Box::pin(async move {
            tokio::time::sleep(delay).await;
            work();
        }));
    }

    fn wall_time(&self) -> SystemTime {
        let now = EPOCH_MS + self.0.world.elapsed().as_millis() as i64 + self.0.clock_shift_ms.load(Relaxed);
        SystemTime::UNIX_EPOCH + Duration::from_millis(now.max(0) as u64)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.world.fill_random(bytes);
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.world.network().connect(self.0.machine.clone(), self.0.name.clone(), address).await?))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        self.0.world.network().listen(address)
    }
}
