//! A node that fails every launch at once would otherwise draw in, and fail, all that the cluster has to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use super::{Check, Problems};

const FAILURES_IN_A_ROW: u32 = 10;

pub(crate) struct Launches {
    problems: Problems,
    pause: Duration,
    failures: AtomicU32,
    set_aside: Notify,
}

impl Launches {
    pub(super) fn new(problems: Problems, pause: Duration) -> Self {
        Self { problems, pause, failures: AtomicU32::new(0), set_aside: Notify::new() }
    }

    /// Only for the node's own faults. A user's mistakes must not take a node from everyone else.
    pub fn note_failure(&self, cause: &str) {
        if self.failures.fetch_add(1, Ordering::Relaxed) + 1 == FAILURES_IN_A_ROW {
            self.problems.set(Check::Launches, Some(format!("its launches keep failing: {cause}")));
            self.set_aside.notify_one();
        }
    }

    pub fn note_success(&self) {
        self.failures.store(0, Ordering::Relaxed);
    }

    /// Only a launch can show that the fault is over.
    pub(super) async fn pardon_regularly(self: Arc<Self>) {
        loop {
            self.set_aside.notified().await;
            tokio::time::sleep(self.pause).await;
            self.problems.set(Check::Launches, None);
            self.failures.store(0, Ordering::Relaxed);
        }
    }
}
