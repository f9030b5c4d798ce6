//! The executor that needs no privilege: nothing holds the container in, and its whole tree is measured often.

use std::io;
use std::process::Command;
use std::time::Duration;

use procfs::process::Process;
use rustix::process::Pid;

use super::{Bounds, Enclosure, Outputs, Reading, spawn_on_host};
use crate::process::rights::as_agent;
use crate::process::tree;

pub(super) struct Watched {
    bounds: Bounds,
}

impl Watched {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds }
    }
}

/// The process's part of the pages that it shares, as it does with its parent after a fork. It is slow to find.
fn proportional_bytes(pid: i32) -> Option<u64> {
    let rollup = Process::new(pid).ok()?.smaps_rollup().ok()?;
    let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
    Some(sizes.get("Pss_Anon")? + sizes.get("Pss_Shmem")?)
}

impl Enclosure for Watched {
    fn spawn(&mut self, command: &mut Command, outputs: &Outputs) -> io::Result<Pid> {
        spawn_on_host(command, outputs, |spawn| spawn())
    }

    fn resize(&mut self, bounds: Bounds) {
        self.bounds = bounds;
    }

    fn read(&self) -> Reading {
        let all = tree::descendants().into_iter().filter_map(|pid| Process::new(pid).ok()?.status().ok());
        let all = Vec::from_iter(
            all.map(|it| (it.pid, (it.rssanon.unwrap_or(0) + it.rssshmem.unwrap_or(0)) << 10, it.threads)),
        );
        let mut memory_bytes = all.iter().map(|(_, resident, _)| resident).sum();
        if memory_bytes > self.bounds.memory_bytes {
            memory_bytes =
                as_agent(|| all.iter().map(|&(pid, resident, _)| proportional_bytes(pid).unwrap_or(resident)).sum());
        }
        Reading { memory_bytes, processes: all.iter().map(|(.., threads)| threads).sum() }
    }

    fn longest_rest(&self) -> Duration {
        Duration::from_secs(1)
    }
}
