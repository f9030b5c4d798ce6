//! The small process that stands over one container.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use hawser_api::pb::Output;
use hawser_api::{Convert, stored};
use hawser_model::{Exit, ExitCode, LaunchSpec, Program};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::capture::Capture;
use super::folder::ContainerFolder;
use super::localize::localize;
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
    let mut control = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let exits = signal(SignalKind::child())?;

    let supervision = folder.read_supervision()?;
    let (logs, grace) =
        (Path::new(OsStr::from_bytes(&supervision.log_folder)), Duration::from_millis(supervision.stop_grace_ms));
    let ((stdout, to_stdout), (stderr, to_stderr)) =
        (Capture::new(logs, Output::Stdout)?, Capture::new(logs, Output::Stderr)?);
    let mut family = Family { first: spawn(&folder.work(), &supervision, to_stdout, to_stderr)?, status: None, exits };
    let life = async {
        let stopped = tokio::select! {
            biased;
            () = family.first_ends() => None,
            _ = control.read_u8() => Some(Exit::new(ExitCode::KILLED_BY_SERVER, "")),
            _ = terminate.recv() => Some(Exit::new(ExitCode::ABORTED, "its supervisor was told to terminate")),
        };
        family.end(grace).await;
        stopped
    };
    let copying = async {
        tokio::join!(stdout.copy(), stderr.copy());
        std::future::pending().await
    };
    let stopped = tokio::select! {
        biased;
        stopped = life => stopped,
        never = copying => never,
    };
    let [_, stderr] = [stdout, stderr].map(Capture::finish);

    let status = family.status;
    let (code, cause) =
        match (status.and_then(WaitStatus::exit_status), status.and_then(WaitStatus::terminating_signal)) {
            (Some(code), _) => (code, None),
            (None, signal) => (128 + signal.unwrap_or(0), signal.map(|signal| format!("killed by signal {signal}"))),
        };
    let stderr = stderr.ok().filter(|tail| code != 0 && !tail.is_empty());
    let diagnostics: Vec<_> = cause.into_iter().chain(stderr.map(|tail| format!("stderr ends: {tail}"))).collect();
    Ok(stopped.unwrap_or_else(|| Exit::new(ExitCode(code), diagnostics.join("; "))))
}

fn spawn(work: &Path, supervision: &stored::Supervision, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pid> {
    let launch = LaunchSpec::from_wire(supervision.launch.clone()).map_err(io::Error::other)?;
    fs::create_dir(work)?;
    std::env::set_current_dir(work)?;
    for file in &launch.files {
        localize(file, work)
            .map_err(|error| io::Error::other(format!("cannot fetch the file {:?}: {error}", file.name)))?;
    }
    let mut arguments = launch.arguments.iter().map(|argument| OsStr::from_bytes(argument));
    let (program, name) = match launch.program {
        Program::Named => arguments.next().map(|name| (name, name)).unwrap_or_default(),
        Program::Hawser => (OsStr::new("/proc/self/exe"), OsStr::from_bytes(&supervision.hawser_path)),
    };
    let mut command = Command::new(program);
    command
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(&launch.environment)
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(stderr);
    // In a group of its own, so that `kill 0` in a script spares the supervisor.
    let child = command.process_group(0).spawn();
    let unrunnable =
        |error| io::Error::other(format!("cannot run {name:?}: {}", why_unrunnable(Path::new(name), &launch, &error)));
    Ok(Pid::from_child(&child.map_err(unrunnable)?))
}

/// The kernel says "no such file" of a script that is there, when it is the script's interpreter that is not; and
/// "permission denied" of a program that is nowhere, when one folder on PATH cannot be searched.
fn why_unrunnable(name: &Path, launch: &LaunchSpec, error: &io::Error) -> String {
    let mut on_path =
        launch.environment.get("PATH").into_iter().flat_map(std::env::split_paths).map(|folder| folder.join(name));
    let program = match name.as_os_str().as_bytes().contains(&b'/') {
        true => name.to_owned(),
        false => match on_path.find(|path| path.is_file()) {
            Some(found) => found,
            None if name.is_file() => {
                return format!("it is not on PATH; the file of that name is ./{}", name.display());
            }
            None => return "No such file on the node's PATH".into(),
        },
    };
    let mut start = Vec::new();
    if !program.is_file() || File::open(program).and_then(|file| file.take(256).read_to_end(&mut start)).is_err() {
        return error.to_string();
    }
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match (Errno::from_io_error(error), first_line.strip_prefix(b"#!")) {
        (Some(Errno::NOENT), Some([.., b'\r'])) => "its lines end in CRLF, as on Windows; save it with LF".into(),
        (Some(Errno::NOENT), Some(interpreter)) => {
            format!("its interpreter, {}, is not on this node", interpreter.trim_ascii().escape_ascii())
        }
        (Some(Errno::NOEXEC), None) => "it is not a program for this machine, and does not begin with #!".into(),
        _ => error.to_string(),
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
