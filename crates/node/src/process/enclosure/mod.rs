//! What holds a container to its limits: a watch over its processes, a cgroup, or a cgroup and an image.

mod cgroup;
mod mounts;
mod oci;
mod runc_config;
mod watched;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use hawser_api::stored::{Limits, Supervision};
use rustix::process::Pid;

use super::rights::as_agent;

/// The kernel itself needs a part of this to start a process.
const LEAST_MEMORY_MB: u64 = 8;

/// The container's ends of its stdout and stderr.
pub(super) type Outputs = [OwnedFd; 2];

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub memory_bytes: u64,
    pub vcores: u64,
    pub limits: Limits,
}

impl Bounds {
    pub fn new(limits: Limits, memory_mb: u64, vcores: u64) -> Self {
        let memory_mb = memory_mb.max(LEAST_MEMORY_MB).next_multiple_of(limits.memory_step_mb.max(1));
        Self { memory_bytes: memory_mb.saturating_mul(1 << 20), vcores, limits }
    }

    pub fn at_start(supervision: &Supervision) -> Self {
        let size = supervision.size.clone().unwrap_or_default();
        Self::new(supervision.limits.unwrap_or_default(), size.memory_mb, size.vcores)
    }
}

#[derive(Default)]
pub(super) struct Reading {
    /// What the kernel cannot take back, so without cached files.
    pub memory_bytes: u64,
    /// With their threads. It is 0 where the kernel holds them to their limit.
    pub processes: u64,
}

/// What the kernel has done to hold a container in.
#[derive(Default)]
pub(super) struct Interventions {
    /// Set if it has killed a process for memory: the most that the container had.
    pub killed_at_bytes: Option<u64>,
    pub has_refused_a_process: bool,
}

/// One of the three executors, as it is for one container. Its supervisor calls it with the account's rights.
pub(super) trait Enclosure: Send {
    /// Starts the command as a child of this process, and as the leader of a process group.
    fn spawn(&mut self, command: &mut Command, outputs: &Outputs) -> io::Result<Pid>;

    /// It may come at any time, before the first run too.
    fn resize(&mut self, bounds: Bounds);

    fn read(&self) -> Reading;

    /// How long a container whose memory is steady may go unread.
    fn longest_rest(&self) -> Duration;

    fn interventions(&self) -> Interventions {
        Interventions::default()
    }

    /// An eventfd that is raised when the kernel is about to intervene. There is one for each run.
    fn take_alarm(&mut self) -> Option<OwnedFd> {
        None
    }

    /// For a container that is being killed, whose processes could otherwise fork faster than they are found.
    fn forbid_forks(&self) {}

    /// After each run, when no process is left, and after a spawn that failed.
    fn clean_up(&mut self) {}
}

/// For a supervisor that has no other thread yet, and the agent's rights.
pub(super) fn set_apart(supervision: &Supervision) -> io::Result<()> {
    if supervision.image.is_some() || !supervision.hidden_gpus.is_empty() {
        mounts::make_own()?;
    }
    supervision.hidden_gpus.iter().try_for_each(|device| mounts::hide(device))
}

/// It can take long, as an image may have to be fetched.
pub(super) fn choose(supervision: &Supervision) -> io::Result<Box<dyn Enclosure>> {
    let bounds = Bounds::at_start(supervision);
    Ok(match (supervision.cgroup.clone().map(|it| cgroup::Cgroup::new(it, bounds)), supervision.image.clone()) {
        (Some(cgroup), Some(image)) => Box::new(oci::Oci::new(cgroup, image, supervision.gpus.clone())?),
        (Some(cgroup), None) => Box::new(cgroup),
        (None, _) => Box::new(watched::Watched::new(bounds)),
    })
}

/// Clears away what a supervisor that was killed has left, its processes included.
pub(super) fn abandon(supervision: &Supervision) -> Interventions {
    let Some(place) = supervision.cgroup.clone() else { return Interventions::default() };
    let mut cgroup = cgroup::Cgroup::new(place, Bounds::at_start(supervision));
    let interventions = cgroup.interventions();
    cgroup.forbid_forks();
    cgroup.kill_all();
    supervision.image.iter().for_each(oci::delete);
    cgroup.clean_up();
    interventions
}

fn connect<'a>(command: &'a mut Command, [stdout, stderr]: &Outputs) -> io::Result<&'a mut Command> {
    // In a group of its own, so that `kill 0` in a script spares the supervisor.
    Ok(command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0))
}

/// `around` has the agent's rights, and is given the spawning to do.
fn spawn_on_host(
    command: &mut Command,
    outputs: &Outputs,
    around: impl FnOnce(&mut dyn FnMut() -> io::Result<Pid>) -> io::Result<Pid>,
) -> io::Result<Pid> {
    let (account, command) = (rustix::process::geteuid(), connect(command, outputs)?);
    as_agent(|| around(&mut || super::rights::spawn_as(account, command).map(|child| Pid::from_child(&child))))
}
