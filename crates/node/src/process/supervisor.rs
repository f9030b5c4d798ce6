//! The small process that stands over one container.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_api::pb::Output;
use hawser_api::stored::Supervision;
use hawser_model::{Exit, ExitCode};
use rustix::process::{self, Pid, WaitStatus};
use tokio::time::{Instant, timeout};

use super::capture::{self, Capture};
use super::command::Prepared;
use super::enclosure::{self, Bounds, Enclosure, Outputs};
use super::family::Family;
use super::folder::ContainerFolder;
use super::guard::Guard;
use super::orders::{Order, Orders};
use super::retry::Retries;
use super::scratch::Scratch;
use super::{nodes_fault, not_started, rights};
use crate::logs::rotate_all;

/// Runs the container of `folder` to its end, and records how it ended.
pub(super) fn supervise(folder: &ContainerFolder, control: OwnedFd) -> io::Result<()> {
    let exit = settle_in(folder).map_err(nodes_fault).and_then(|(supervision, work)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(nodes_fault)?;
        runtime.block_on(run(folder, supervision, work, control.try_clone().map_err(nodes_fault)?))
    });
    // The agent takes the closing of `control` for the end, so that comes after this.
    rights::as_agent(|| folder.write_exit(&exit.unwrap_or_else(not_started)))
}

/// From here on, the process has the rights of the container's account.
fn settle_in(folder: &ContainerFolder) -> io::Result<(Supervision, PathBuf)> {
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"hawser-super")?;
    let (supervision, work) = (folder.read_supervision()?, folder.work()?);
    enclosure::set_apart(&supervision)?;
    if let Some(account) = &supervision.account {
        rustix::thread::set_no_new_privs(true)?;
        rights::assume(account)?;
    }
    Ok((supervision, work))
}

async fn run(folder: &ContainerFolder, supervision: Supervision, work: PathBuf, control: OwnedFd) -> io::Result<Exit> {
    let logs = &Path::new(OsStr::from_bytes(&supervision.log_folder)).to_owned();
    let bundle = supervision.image.as_ref().map(|it| it.bundle_folder.clone().into());
    let scratch = Scratch::new([work.clone(), logs.clone()].into_iter().chain(bundle).collect());
    let mut supervisor = Supervisor {
        orders: Orders::new(control).map_err(nodes_fault)?,
        guard: Guard::new(Bounds::at_start(&supervision), scratch),
        grace: Duration::from_millis(supervision.stop_grace_ms),
        logs: logs.clone(),
        log_bytes: supervision.log_bytes,
    };
    let capture = |output| Capture::new(logs, output, supervision.log_bytes).map_err(nodes_fault);
    let ((stdout, to_stdout), (stderr, to_stderr)) = (capture(Output::Stdout)?, capture(Output::Stderr)?);
    // Files can take any time to fetch. If the container is stopped meanwhile, the thread ends with this process.
    let (done, prepared) = tokio::sync::oneshot::channel();
    let prepare = move || io::Result::Ok((Prepared::new(&work, &supervision)?, enclosure::choose(&supervision)?));
    std::thread::Builder::new().spawn(move || drop(done.send(prepare()))).map_err(nodes_fault)?;
    let (mut command, mut enclosure) = tokio::select! {
        biased;
        exit = supervisor.until_stop() => return Ok(exit),
        prepared = prepared => prepared.map_err(io::Error::other)??,
    };
    rights::as_agent(|| folder.note_fetched()).map_err(nodes_fault)?;
    let copying = async {
        tokio::join!(stdout.copy(), stderr.copy());
        std::future::pending().await
    };
    let outputs = [to_stdout, to_stderr];
    let end = tokio::select! {
        biased;
        end = supervisor.live(&mut command, &mut *enclosure, &outputs) => end?,
        never = copying => never,
    };
    [stdout, stderr].into_iter().for_each(Capture::finish);
    rotate_all(logs, supervisor.log_bytes);

    let exit = match end {
        End::Stopped(exit) | End::Killed(exit) => exit,
        End::Exited(status, _) if exit_code(status) == ExitCode::SUCCESS => Exit::new(ExitCode::SUCCESS, ""),
        End::Exited(status, remark) => {
            let cause =
                status.and_then(WaitStatus::terminating_signal).map(|signal| format!("killed by signal {signal}"));
            let parts = cause.into_iter().chain(remark).chain(capture::last_errors(logs));
            Exit::new(exit_code(status), Vec::from_iter(parts).join("; "))
        }
    };
    Ok(Exit { peak: supervisor.guard.consumption(), ..exit })
}

enum End {
    Stopped(Exit),
    /// For passing a limit.
    Killed(Exit),
    /// With what may have caused a failure.
    Exited(Option<WaitStatus>, Option<String>),
}

fn exit_code(status: Option<WaitStatus>) -> ExitCode {
    let by_signal = || 128 + status.and_then(WaitStatus::terminating_signal).unwrap_or(0);
    ExitCode(status.and_then(WaitStatus::exit_status).unwrap_or_else(by_signal))
}

struct Supervisor {
    orders: Orders,
    guard: Guard,
    grace: Duration,
    logs: PathBuf,
    log_bytes: u64,
}

impl Supervisor {
    /// Runs the command, and again if it asks for that. Returns when no process is left.
    async fn live(
        &mut self,
        command: &mut Prepared,
        enclosure: &mut dyn Enclosure,
        outputs: &Outputs,
    ) -> io::Result<End> {
        let mut retries = Retries::new(command.launch.hadoop().and_then(|it| it.retry.clone()));
        loop {
            enclosure.resize(self.guard.bounds);
            let end = match Family::start(|| command.spawn(enclosure, outputs)) {
                Ok(family) => Ok(self.run_once(family, enclosure).await),
                Err(error) => self.guard.judge(&enclosure.interventions()).map(End::Killed).ok_or(error),
            };
            enclosure.clean_up();
            let Ok(End::Exited(status, _)) = end else { return end };
            let Some(pause) = retries.after(exit_code(status), Instant::now()) else { return end };
            if let Ok(exit) = timeout(pause, self.until_stop()).await {
                return Ok(End::Stopped(exit));
            }
        }
    }

    async fn run_once(&mut self, mut family: Family, enclosure: &mut dyn Enclosure) -> End {
        self.guard.begin_run(enclosure);
        let group = family.group();
        let end = loop {
            let order = tokio::select! {
                biased;
                () = family.first_ends() => break None,
                order = self.orders.next() => order,
                exit = self.guard.until_breach(enclosure) => break Some(End::Killed(exit)),
            };
            match order {
                Ok(order) => self.obey(order, Some((group, enclosure))),
                Err(exit) => break Some(End::Stopped(exit)),
            }
        };
        let interventions = enclosure.interventions();
        let end = end.or_else(|| self.guard.judge(&interventions).map(End::Killed));
        family.end((!matches!(end, Some(End::Killed(_)))).then_some(self.grace), enclosure).await;
        let limit = self.guard.bounds.limits.processes;
        let remark = || format!("it had reached its limit of {limit} processes and threads");
        end.unwrap_or_else(|| End::Exited(family.status, interventions.has_refused_a_process.then(remark)))
    }

    /// For while no command runs.
    async fn until_stop(&mut self) -> Exit {
        loop {
            match self.orders.next().await {
                Ok(order) => self.obey(order, None),
                Err(exit) => return exit,
            }
        }
    }

    fn obey(&mut self, order: Order, running: Option<(Pid, &mut dyn Enclosure)>) {
        match (order, running) {
            (Order::Signal(signal), Some((group, _))) => _ = process::kill_process_group(group, signal),
            (Order::Resize { memory_mb, vcores }, running) => {
                self.guard.bounds = Bounds::new(self.guard.bounds.limits, memory_mb, vcores);
                self.guard.read_soon();
                running.into_iter().for_each(|(_, enclosure)| enclosure.resize(self.guard.bounds));
            }
            (Order::MeasureScratch, _) => {
                // Hadoop's commands write their own logs.
                rotate_all(&self.logs, self.log_bytes);
                self.guard.scratch.is_wanted = true;
            }
            (Order::Signal(_) | Order::Stop, _) => {}
        }
    }
}
