//! Finds and signals the processes of one container.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::Duration;

use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, Signal, kill_process};

/// A process may end at any point of the scan, and is then left out.
fn living() -> impl Iterator<Item = (Process, Stat)> {
    let all = all_processes().into_iter().flatten().flatten();
    all.filter_map(|process| process.stat().ok().map(|stat| (process, stat)))
        // A process whose first thread has exited shows as a zombie, while its other threads run on.
        .filter(|(_, stat)| stat.state != 'Z' || stat.num_threads > 1)
}

fn with_descendants(mut found: Vec<i32>, all: &[Stat]) -> BTreeSet<i32> {
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    all.iter().for_each(|stat| children.entry(stat.ppid).or_default().push(stat.pid));
    let mut tree = BTreeSet::new();
    while let Some(pid) = found.pop() {
        tree.insert(pid);
        found.extend(children.remove(&pid).unwrap_or_default());
    }
    tree
}

pub(super) fn signal_all(pids: impl IntoIterator<Item = i32>, signal: Signal) {
    pids.into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
}

/// For a supervisor, which is a subreaper: whatever its container starts stays its descendant. The cost follows the
/// size of the container, and not of the machine.
pub(super) fn descendants() -> BTreeSet<i32> {
    let (mut found, mut parents) = (BTreeSet::new(), vec![std::process::id() as i32]);
    while let Some(parent) = parents.pop() {
        let threads = Process::new(parent).and_then(|it| it.tasks()).into_iter().flatten().flatten();
        let children = threads.flat_map(|thread| thread.children().unwrap_or_default()).map(|pid| pid as i32);
        parents.extend(children.filter(|&pid| found.insert(pid)));
    }
    found
}

/// Without this, [`descendants`] would find none.
pub(super) fn check_kernel() -> io::Result<()> {
    match Path::new("/proc/thread-self/children").exists() {
        true => Ok(()),
        false => Err(io::Error::other("this kernel does not list a process's children; it needs CONFIG_PROC_CHILDREN")),
    }
}

pub(super) fn signal_descendants(signal: Signal) {
    signal_all(descendants(), signal);
}

/// Kills what a dead supervisor has left: the processes that have `variable` set to `value`, and those that can only
/// have come from them, by descent or by sharing a session. Returns once they are gone.
pub(super) fn kill_marked(variable: &str, value: &Path) {
    let is_marked = |process: &Process| {
        process.environ().is_ok_and(|it| it.get(OsStr::new(variable)).is_some_and(|its| its == value))
    };
    // Not `getsid`: in a PID namespace the answer can be 0, which rustix's type cannot hold.
    let own_session = Process::myself().and_then(|me| me.stat()).map_or(0, |stat| stat.session);
    loop {
        let (marks, all): (Vec<_>, Vec<_>) = living().map(|(process, stat)| (is_marked(&process), stat)).unzip();
        let sessions: BTreeSet<_> =
            all.iter().zip(marks).filter(|(_, marked)| *marked).map(|(stat, _)| stat.session).collect();
        let members = all.iter().filter(|stat| sessions.contains(&stat.session) && stat.session != own_session);
        let doomed = with_descendants(members.map(|stat| stat.pid).collect(), &all);
        if doomed.is_empty() {
            return;
        }
        signal_all(doomed, Signal::KILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}
