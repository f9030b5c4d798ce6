//! The executor in which the kernel holds a container to its memory, its CPU and its number of processes.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hawser_api::stored;
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, Signal};

use super::{Bounds, Enclosure, Interventions, Outputs, Reading, spawn_on_host};
use crate::local::entries;
use crate::machine::cgroups::set;
use crate::process::rights::as_agent;
use crate::process::{nodes_fault, tree};

/// The kernel's usual one.
const PERIODS_PER_SECOND: u64 = 10;
const LEAST_QUOTA_US: u64 = 1000;

pub(super) struct Cgroup {
    place: stored::Cgroup,
    bounds: Bounds,
    alarm: Option<OwnedFd>,
}

impl Cgroup {
    pub fn new(place: stored::Cgroup, bounds: Bounds) -> Self {
        Self { place, bounds, alarm: None }
    }

    pub fn runc_path(&self) -> &str {
        &self.place.runc_path
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        self.place.hierarchies.iter().map(|it| Path::new(&it.folder))
    }

    fn folder(&self, controller: &str) -> &Path {
        let found = self.place.hierarchies.iter().find(|it| it.controllers.iter().any(|name| name == controller));
        Path::new(&found.expect("the agent has found every controller").folder)
    }

    /// The name that something has in version 1, or the one in version 2.
    fn either<T>(&self, first: T, second: T) -> T {
        if self.place.is_unified { second } else { first }
    }

    /// The sum of the lines with these keys. A file that holds only a number has the key "".
    fn count(&self, controller: &str, file: &str, keys: &[&str]) -> Option<u64> {
        let text = as_agent(|| fs::read_to_string(self.folder(controller).join(file))).ok()?;
        let pairs = text.lines().map(|line| line.split_once(' ').unwrap_or(("", line)));
        pairs.filter(|(key, _)| keys.contains(key)).map(|(_, number)| number.parse::<u64>().ok()).sum()
    }

    /// It needs the agent's rights.
    pub fn create(&mut self) -> io::Result<()> {
        for folder in self.folders() {
            let named = |error: io::Error| io::Error::other(format!("cannot make {}: {error}", folder.display()));
            fs::create_dir(folder).map_err(named)?;
        }
        let memory = self.folder("memory");
        // Swapping would let it pass its limit, at everyone's cost. A kernel without swap has no such file.
        match set(memory, self.either("memory.swappiness", "memory.swap.max"), 0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result?,
        }
        if self.place.is_unified {
            set(memory, "memory.oom.group", 1)?;
        } else {
            // Version 1 kills one process only, and the supervisor must hear of it to end the rest.
            let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let control = File::open(memory.join("memory.oom_control"))?;
            set(memory, "cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
            self.alarm = Some(alarm);
        }
        set(self.folder("pids"), "pids.max", self.bounds.limits.processes)?;
        self.limit_cpu().and(self.limit_memory())
    }

    fn limit_memory(&self) -> io::Result<()> {
        set(self.folder("memory"), self.either("memory.limit_in_bytes", "memory.max"), self.bounds.memory_bytes)
    }

    fn limit_cpu(&self) -> io::Result<()> {
        let (cpu, Bounds { vcores, limits, .. }) = (self.folder("cpu"), self.bounds);
        // One that asked for no vcore, as a master that only talks does, counts as a quarter of one.
        let of_vcores = |each: u64| each.saturating_mul(vcores).max(each / 4);
        let (file, each, most) = self.either(("cpu.shares", 1024, 1 << 18), ("cpu.weight", 100, 10_000));
        set(cpu, file, of_vcores(each).min(most))?;
        if limits.cpu_us_per_vcore == 0 {
            return Ok(());
        }
        let quota = (of_vcores(limits.cpu_us_per_vcore) / PERIODS_PER_SECOND).max(LEAST_QUOTA_US);
        set(cpu, self.either("cpu.cfs_quota_us", "cpu.max"), quota)
    }

    /// Moving one thread, as version 1 can, takes no lock that the whole machine shares.
    fn enter(&self, folder: &str) -> io::Result<()> {
        set(Path::new(folder), self.either("tasks", "cgroup.procs"), 0)
    }

    /// Returns once they are gone.
    pub fn kill_all(&self) {
        while let Ok(members) = fs::read_to_string(self.folder("pids").join("cgroup.procs"))
            && !members.is_empty()
        {
            tree::signal_all(members.lines().filter_map(|pid| pid.parse().ok()), Signal::KILL);
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A container that runs as root may have made cgroups of its own.
fn remove_cgroup(folder: &Path) {
    if fs::remove_dir(folder).is_err() {
        entries(folder).unwrap_or_default().iter().filter(|it| it.is_dir()).for_each(|child| remove_cgroup(child));
        drop(fs::remove_dir(folder));
    }
}

impl Enclosure for Cgroup {
    /// The supervisor steps in, starts the command there, and steps out. So the command is never outside.
    fn spawn(&mut self, command: &mut Command, outputs: &Outputs) -> io::Result<Pid> {
        spawn_on_host(command, outputs, |spawn| {
            self.create().map_err(nodes_fault)?;
            let entered = self.place.hierarchies.iter().try_for_each(|it| self.enter(&it.folder));
            let first = entered.map_err(nodes_fault).and_then(|()| spawn());
            self.place.hierarchies.iter().try_for_each(|it| self.enter(&it.home)).map_err(nodes_fault)?;
            first
        })
    }

    /// Between runs there is no cgroup to write to. And version 1 refuses a limit below what is in use, which the
    /// supervisor then finds by reading.
    fn resize(&mut self, bounds: Bounds) {
        self.bounds = bounds;
        drop(as_agent(|| self.limit_cpu().and(self.limit_memory())));
    }

    fn read(&self) -> Reading {
        let keys = self.either(["total_rss", "total_shmem"], ["anon", "shmem"]);
        Reading { memory_bytes: self.count("memory", "memory.stat", &keys).unwrap_or(0), processes: 0 }
    }

    fn longest_rest(&self) -> Duration {
        Duration::from_secs(30)
    }

    fn interventions(&self) -> Interventions {
        let kills = self.count("memory", self.either("memory.oom_control", "memory.events"), &["oom_kill"]);
        // Before Linux 5.19, version 2 keeps no peak.
        let peak = || self.count("memory", self.either("memory.max_usage_in_bytes", "memory.peak"), &[""]);
        Interventions {
            killed_at_bytes: (kills > Some(0)).then(|| peak().unwrap_or(self.bounds.memory_bytes)),
            has_refused_a_process: self.count("pids", "pids.events", &["max"]) > Some(0),
        }
    }

    fn take_alarm(&mut self) -> Option<OwnedFd> {
        self.alarm.take()
    }

    fn forbid_forks(&self) {
        drop(as_agent(|| set(self.folder("pids"), "pids.max", 0)));
    }

    fn clean_up(&mut self) {
        as_agent(|| self.folders().for_each(remove_cgroup));
    }
}
