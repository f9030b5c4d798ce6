//! Polls the tasks of every process, in an order drawn from the seed.
//!
//! The order in which tasks are *woken* is not used, since tokio draws it at random where several wait together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::{Process, World, trace};

/// So many polls at one instant mean that some task never waits.
const POLLS_AT_ONE_INSTANT: u64 = 1_000_000;

/// The run could not go on, because time could not.
#[derive(Clone, Debug)]
pub struct Stuck {
    pub process: String,
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} spins without waiting", self.process)
    }
}

type TaskId = u64;

struct Task {
    future: BoxFuture<'static, ()>,
    process: Process,
    waker: Waker,
}

#[derive(Default)]
struct Ready {
    tasks: BTreeSet<TaskId>,
    driver: Option<Waker>,
}

struct TaskWaker(TaskId, Arc<Mutex<Ready>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut ready = self.1.lock();
        ready.tasks.insert(self.0);
        if let Some(driver) = ready.driver.take() {
            driver.wake();
        }
    }
}

#[derive(Default)]
pub(crate) struct Executor {
    tasks: Mutex<(BTreeMap<TaskId, Task>, TaskId)>,
    ready: Arc<Mutex<Ready>>,
}

impl Executor {
    pub fn spawn(&self, process: Process, future: BoxFuture<'static, ()>) {
        let (tasks, next) = &mut *self.tasks.lock();
        *next += 1;
        let waker = Waker::from(Arc::new(TaskWaker(*next, self.ready.clone())));
        waker.wake_by_ref();
        tasks.insert(*next, Task { future, process, waker });
    }

    pub fn wake_all(&self, process: &Process) {
        self.tasks.lock().0.values().filter(|task| task.process == *process).for_each(|task| task.waker.wake_by_ref());
    }

    /// Drops tasks without polling them again, and any that their destructors spawn.
    pub fn end_where(&self, is_doomed: impl Fn(&Process) -> bool) {
        loop {
            let doomed: Vec<_> = self.tasks.lock().0.extract_if(.., |_, task| is_doomed(&task.process)).collect();
            if doomed.is_empty() {
                return;
            }
        }
    }

    fn next_ready(&self, world: &World, driver: &Waker) -> Option<TaskId> {
        let mut ready = self.ready.lock();
        let choice = match ready.tasks.len() {
            0 => {
                ready.driver = Some(driver.clone());
                return None;
            }
            1 => 0,
            count => world.number(0..=count as u64 - 1) as usize,
        };
        let id = *ready.tasks.iter().nth(choice)?;
        ready.tasks.take(&id)
    }

    pub async fn drive<T>(&self, world: &World, mut story: impl Future<Output = T> + Unpin) -> Result<T, Stuck> {
        let (mut instant, mut polls) = (world.elapsed(), 0);
        std::future::poll_fn(|context| {
            if instant != world.elapsed() {
                (instant, polls) = (world.elapsed(), 0);
            }
            while let Some(id) = self.next_ready(world, context.waker()) {
                let Some(mut task) = self.tasks.lock().0.remove(&id) else { continue };
                let process = task.process.clone();
                polls += 1;
                if polls > POLLS_AT_ONE_INSTANT {
                    return Poll::Ready(Err(Stuck { process: process.name().to_owned() }));
                }
                // A paused process is woken whole when it resumes.
                let is_pending = process.is_paused() || {
                    world.witness((id, instant));
                    trace::enter(process.shared_name(), instant);
                    let is_pending = task.future.poll_unpin(&mut Context::from_waker(&task.waker)).is_pending();
                    process.observe();
                    is_pending
                };
                if is_pending && process.is_alive() {
                    self.tasks.lock().0.insert(id, task);
                }
            }
            story.poll_unpin(context).map(Ok)
        })
        .await
    }
}
