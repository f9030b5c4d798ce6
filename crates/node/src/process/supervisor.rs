//! The small process that stands over one container.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use hawser_api::pb::Output;
use hawser_model::{Exit, ExitCode};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::capture::{self, Capture};
use super::command::Prepared;
use super::folder::{ContainerFolder, STOP};
use super::retry::Retries;
use super::tree;

/// A process may fork between the scan and the signal, so SIGKILL goes round until none is left.
const KILL_EVERY: Duration = Duration::from_millis(20);

/// Runs the container of `folder` to its end, and records how it ended. Standard input must be its control pipe.
pub fn supervise(folder: &Path) -> io::Result<()> {
    let folder = ContainerFolder(folder.to_owned());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit =
        runtime.block_on(run(&folder)).unwrap_or_else(|error| Exit::new(ExitCode::NOT_STARTED, error.to_string()));
    folder.write_exit(&exit)
}

async fn run(folder: &ContainerFolder) -> io::Result<Exit> {
    // Signals to the agent's terminal or process group must not reach its containers.
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let control = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut orders = Orders { control, terminate: signal(SignalKind::terminate())? };

    let supervision = folder.read_supervision()?;
    let logs = &Path::new(OsStr::from_bytes(&supervision.log_folder)).to_owned();
    let grace = Duration::from_millis(supervision.stop_grace_ms);
    let ((stdout, to_stdout), (stderr, to_stderr)) =
        (Capture::new(logs, Output::Stdout)?, Capture::new(logs, Output::Stderr)?);
    // Files can take any time to fetch. If the container is stopped meanwhile, the thread ends with this process.
    let (work, (done, prepared)) = (folder.work(), tokio::sync::oneshot::channel());
    std::thread::Builder::new()
        .spawn(move || drop(done.send(Prepared::new(&work, &supervision, to_stdout, to_stderr))))?;
    let mut command = tokio::select! {
        biased;
        exit = orders.until_stop(None) => return Ok(exit),
        prepared = prepared => prepared.map_err(io::Error::other)??,
    };
    let copying = async {
        tokio::join!(stdout.copy(), stderr.copy());
        std::future::pending().await
    };
    let end = tokio::select! {
        biased;
        end = live(&mut command, &mut orders, grace) => end?,
        never = copying => never,
    };
    [stdout, stderr].into_iter().for_each(Capture::finish);

    Ok(match end {
        End::Stopped(exit) => exit,
        End::Exited(status) if exit_code(status) == ExitCode::SUCCESS => Exit::new(ExitCode::SUCCESS, ""),
        End::Exited(status) => {
            let cause =
                status.and_then(WaitStatus::terminating_signal).map(|signal| format!("killed by signal {signal}"));
            Exit::new(exit_code(status), Vec::from_iter(cause.into_iter().chain(capture::last_errors(logs))).join("; "))
        }
    })
}

enum End {
    Stopped(Exit),
    Exited(Option<WaitStatus>),
}

fn exit_code(status: Option<WaitStatus>) -> ExitCode {
    let by_signal = || 128 + status.and_then(WaitStatus::terminating_signal).unwrap_or(0);
    ExitCode(status.and_then(WaitStatus::exit_status).unwrap_or_else(by_signal))
}

/// Runs the command, and again if it asks for that. Returns when no process is left.
async fn live(command: &mut Prepared, orders: &mut Orders, grace: Duration) -> io::Result<End> {
    let mut retries = Retries::new(command.launch.hadoop().and_then(|it| it.retry.clone()));
    loop {
        let exits = signal(SignalKind::child())?;
        let first = command.spawn()?;
        let mut family = Family { first, status: None, exits };
        let stopped = tokio::select! {
            biased;
            () = family.first_ends() => None,
            exit = orders.until_stop(Some(first)) => Some(exit),
        };
        family.end(grace).await;
        if let Some(exit) = stopped {
            return Ok(End::Stopped(exit));
        }
        let Some(pause) = retries.after(exit_code(family.status), Instant::now()) else {
            return Ok(End::Exited(family.status));
        };
        if let Ok(exit) = timeout(pause, orders.until_stop(None)).await {
            return Ok(End::Stopped(exit));
        }
    }
}

/// What the agent, or whoever manages this machine's services, tells the supervisor.
struct Orders {
    control: pipe::Receiver,
    terminate: tokio::signal::unix::Signal,
}

impl Orders {
    /// Meanwhile it passes signals on to `group`.
    async fn until_stop(&mut self, group: Option<Pid>) -> Exit {
        loop {
            let order = tokio::select! {
                biased;
                order = self.control.read_u8() => order.unwrap_or(STOP),
                _ = self.terminate.recv() => return Exit::new(ExitCode::ABORTED, "its supervisor was told to terminate"),
            };
            if order == STOP {
                return Exit::new(ExitCode::KILLED_BY_SERVER, "");
            }
            if let Some((group, signal)) = group.zip(Signal::from_named_raw(order.into())) {
                let _ = process::kill_process_group(group, signal);
            }
        }
    }
}

/// The container's first process, and all that have descended from it.
struct Family {
    first: Pid,
    status: Option<WaitStatus>,
    exits: tokio::signal::unix::Signal,
}

impl Family {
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

    async fn first_ends(&mut self) {
        while self.reap() && self.status.is_none() {
            self.exits.recv().await;
        }
    }

    async fn all_end(&mut self) {
        while self.reap() {
            self.exits.recv().await;
        }
    }

    async fn end(&mut self, grace: Duration) {
        let mut next = (Signal::TERM, grace);
        while self.reap() {
            tree::signal_descendants(next.0);
            drop(timeout(next.1, self.all_end()).await);
            next = (Signal::KILL, KILL_EVERY);
        }
    }
}
