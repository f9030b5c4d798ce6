//! One daemon of a local cluster. It is found by the lock on its data folder, so no stale id is ever signalled.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hawser_host::FolderLock;
use procfs::net::TcpState;
use procfs::process::FDTarget;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

use crate::{Error, Layout, Lifetime, Site};

/// The flag that makes a daemon end, with its containers, when its standard input closes.
pub const UNTIL_STDIN_CLOSES: &str = "until-stdin-closes";
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(5);
/// How long a daemon has to heed SIGTERM.
const TERM_GRACE: Duration = Duration::from_secs(5);
/// How long one has to stop its containers too.
const EXIT_GRACE: Duration = Duration::from_secs(30);

/// Whether the process has been dealt a SIGKILL, and is only not gone yet.
fn is_dying(pid: i32) -> bool {
    const KILL_BIT: u64 = 1 << (Signal::KILL.as_raw() - 1);
    let status = procfs::process::Process::new(pid).and_then(|process| process.status());
    status.is_ok_and(|status| (status.sigpnd | status.shdpnd) & KILL_BIT != 0)
}

/// The process that runs on `data`. One that is dying is waited out, so that a restart right after a kill works.
pub(crate) async fn running(data: &Path) -> io::Result<Option<i32>> {
    loop {
        match FolderLock::holder(data)? {
            Some(pid) if is_dying(pid) => sleep(Duration::from_millis(1)).await,
            holder => return Ok(holder),
        }
    }
}

pub(crate) fn send(pid: i32, signal: Signal) -> io::Result<()> {
    match Pid::from_raw(pid).map(|pid| kill_process(pid, signal)) {
        None | Some(Ok(()) | Err(rustix::io::Errno::SRCH)) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    }
}

/// Tells the process to end, and waits until it has.
pub(crate) async fn stop(data: &Path) -> io::Result<()> {
    let deadline = Instant::now() + TERM_GRACE;
    // A frozen process must be thawed to hear SIGTERM.
    let mut signals = vec![Signal::CONT, Signal::TERM];
    while let Some(pid) = running(data).await? {
        if Instant::now() >= deadline {
            signals.push(Signal::KILL);
        }
        signals.drain(..).rev().try_for_each(|signal| send(pid, signal))?;
        sleep(POLL_EVERY).await;
    }
    Ok(())
}

pub(crate) struct Daemon {
    pub name: String,
    pub child: Child,
}

impl Daemon {
    pub fn spawn(mut command: Command, layout: &Layout, site: &Site, lifetime: Lifetime) -> io::Result<Self> {
        let log = File::options().create(true).append(true).open(layout.log(&site.name))?;
        command.args([site.kind.word(), "start"]).arg(layout.config(&site.name)).current_dir("/");
        match lifetime {
            Lifetime::Detached => command.stdin(Stdio::null()),
            Lifetime::Tied => command.arg(format!("--{UNTIL_STDIN_CLOSES}")).stdin(Stdio::piped()),
        };
        // A group of its own keeps the terminal's Ctrl-C and hangup from it.
        let child = command.stdout(log.try_clone()?).stderr(log).process_group(0).spawn()?;
        Ok(Self { name: site.name.clone(), child })
    }

    /// For one that is ending. If it hangs it is killed, or its parent would hang with it.
    pub fn reap(&mut self) {
        let deadline = std::time::Instant::now() + EXIT_GRACE;
        while matches!(self.child.try_wait(), Ok(None)) {
            if std::time::Instant::now() >= deadline {
                return drop(self.child.kill().and_then(|()| self.child.wait()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// An error if it has exited.
    pub fn check(&mut self, layout: &Layout) -> Result<(), Error> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = fs::read(layout.log(&self.name))?;
        let log = String::from_utf8_lossy(&log);
        let last_line = log.lines().last().map(|line| line.trim_start_matches("error: ").to_owned());
        Err(Error::Exited {
            name: self.name.clone(),
            code: status.code(),
            last_words: last_line.unwrap_or_else(|| status.to_string()),
        })
    }
}

/// Whether the process has a listening socket.
pub(crate) fn listens(pid: i32) -> bool {
    let look = || -> procfs::ProcResult<bool> {
        let process = procfs::process::Process::new(pid)?;
        let sockets = process.tcp()?.into_iter().filter(|socket| socket.state == TcpState::Listen);
        let listening: Vec<_> = sockets.map(|socket| socket.inode).collect();
        Ok(process
            .fd()?
            .flatten()
            .any(|file| matches!(file.target, FDTarget::Socket(inode) if listening.contains(&inode))))
    };
    look().unwrap_or(false)
}
