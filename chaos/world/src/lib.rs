//! A world for real code to run in: processes, a network and disks, on one thread and on simulated time.
//! One seed decides everything, down to the order in which tasks run. Knows nothing of applications.

mod disk;
mod executor;
mod network;
mod process;
mod socket;
mod trace;

use std::future::Future;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use rustc_hash::FxHasher;
use tokio::time::Instant;

pub use disk::{Disk, DiskFault};
use executor::Executor;
pub use executor::Stuck;
pub use network::{Link, Network};
pub use process::Process;
pub use trace::trace_of_this_thread;

/// Clones are handles to the same world.
#[derive(Clone)]
pub struct World(Arc<Shared>);

struct Shared {
    began: Instant,
    random: Mutex<Xoshiro256PlusPlus>,
    fingerprint: Mutex<FxHasher>,
    executor: Executor,
    network: Mutex<network::State>,
}

/// How a run went.
pub struct Run<T> {
    pub result: Result<T, Stuck>,
    pub elapsed: Duration,
    /// Of every task that was polled, when, and every byte that was sent. Equal for equal seeds.
    pub fingerprint: u64,
    /// What every process logged, in order.
    pub trace: String,
}

impl World {
    /// Runs `story` in a new world, as a process on the machine `outside`, until it returns.
    pub fn run<T, F>(seed: u64, story: impl FnOnce(World) -> F) -> Run<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing of the system");
        let _entered = runtime.enter();
        let world = Self(Arc::new(Shared {
            began: Instant::now(),
            random: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            fingerprint: Mutex::default(),
            executor: Executor::default(),
            network: Mutex::default(),
        }));
        let (result, trace) = trace::record(|| {
            let story = world.process("outside", "outside").host().spawn(story(world.clone()));
            // tokio's budget would count all the world's tasks as one, and starve them together.
            runtime.block_on(tokio::task::unconstrained(world.0.executor.drive(&world, story)))
        });
        let run = Run { result, elapsed: world.elapsed(), fingerprint: world.0.fingerprint.lock().finish(), trace };
        // Tasks and sockets hold the world, and it holds them.
        world.0.executor.end_where(|_| true);
        drop(std::mem::take(&mut *world.0.network.lock()));
        run
    }

    /// Starts a process, with no tasks yet. Faults of the network are between machines.
    pub fn process(&self, machine: &str, name: &str) -> Process {
        Process::new(self.clone(), machine, name)
    }

    pub fn network(&self) -> Network<'_> {
        Network(self)
    }

    pub fn elapsed(&self) -> Duration {
        self.0.began.elapsed()
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.random.lock().random_range(range)
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.number(0..=99) < percent
    }

    pub fn pick<T>(&self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        let last = choices.len().checked_sub(1)?;
        Some(choices.swap_remove(self.number(0..=last as u64) as usize))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.random.lock().fill_bytes(bytes);
    }

    fn witness(&self, what: impl Hash) {
        what.hash(&mut *self.0.fingerprint.lock());
    }
}
