//! Reaps a container's processes, and ends them.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::enclosure::Enclosure;
use super::tree;

/// A process may fork between the scan and the signal, so SIGKILL goes round until none is left.
const KILL_EVERY: Duration = Duration::from_millis(20);

/// The container's first process, and all that have descended from it.
pub(super) struct Family {
    first: Pid,
    pub status: Option<WaitStatus>,
    exits: tokio::signal::unix::Signal,
}

impl Family {
    pub fn start(spawn: impl FnOnce() -> io::Result<Pid>) -> io::Result<Self> {
        let exits = signal(SignalKind::child())?;
        Ok(Self { first: spawn()?, status: None, exits })
    }

    pub fn group(&self) -> Pid {
        self.first
    }

    /// Reaps those that have ended. Returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.first => self.status = self.status.or(Some(status)),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    pub async fn first_ends(&mut self) {
        while self.reap() && self.status.is_none() {
            self.exits.recv().await;
        }
    }

    async fn all_end(&mut self) {
        while self.reap() {
            self.exits.recv().await;
        }
    }

    /// Without a grace, the first signal is SIGKILL.
    pub async fn end(&mut self, grace: Option<Duration>, enclosure: &mut dyn Enclosure) {
        let mut next = grace.map_or((Signal::KILL, KILL_EVERY), |grace| (Signal::TERM, grace));
        while self.reap() {
            if next.0 == Signal::KILL {
                enclosure.forbid_forks();
                // No fork escapes a signal to a whole group. Until its leader is reaped, the id can be no other's.
                if self.status.is_none() {
                    let _ = process::kill_process_group(self.first, Signal::KILL);
                }
            }
            tree::signal_descendants(next.0);
            drop(timeout(next.1, self.all_end()).await);
            next = (Signal::KILL, KILL_EVERY);
        }
    }
}
