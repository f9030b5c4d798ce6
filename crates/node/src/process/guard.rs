//! Measures a container, and says when it has passed a limit.

use std::future::pending;
use std::time::Duration;

use hawser_model::{Consumption, Exit, ExitCode, Mebibytes};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep_until};

use super::enclosure::{Bounds, Enclosure, Interventions};
use super::scratch::Scratch;

/// YARN has no code for any limit but memory's, so it is that of SIGKILL.
const KILLED: ExitCode = ExitCode(137);
const SHORTEST_REST: Duration = Duration::from_millis(100);

pub(super) struct Guard {
    pub bounds: Bounds,
    pub scratch: Scratch,
    peak_bytes: u64,
    /// A child that has yet to `exec` shows all its parent's memory again, so one reading over the limit is not enough.
    was_over: bool,
    rest: Duration,
    next_reading: Instant,
    /// An eventfd, which reads like a pipe.
    alarm: Option<pipe::Receiver>,
}

impl Guard {
    pub fn new(bounds: Bounds, scratch: Scratch) -> Self {
        Self {
            bounds,
            scratch,
            peak_bytes: 0,
            was_over: false,
            rest: SHORTEST_REST,
            next_reading: Instant::now(),
            alarm: None,
        }
    }

    pub fn begin_run(&mut self, enclosure: &mut dyn Enclosure) {
        self.alarm = enclosure.take_alarm().and_then(|alarm| pipe::Receiver::from_owned_fd_unchecked(alarm).ok());
        self.read_soon();
    }

    pub fn read_soon(&mut self) {
        (self.rest, self.next_reading) = (SHORTEST_REST, Instant::now() + SHORTEST_REST);
    }

    /// Returns when the container must be killed, with the reason.
    pub async fn until_breach(&mut self, enclosure: &dyn Enclosure) -> Exit {
        loop {
            let alarm = async {
                match &mut self.alarm {
                    Some(alarm) => drop(alarm.read(&mut [0; 8]).await),
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(self.next_reading) => {}
                bytes = self.scratch.next_measurement() => match bytes > self.bounds.limits.scratch_bytes {
                    true => return self.over_scratch(bytes),
                    false => continue,
                },
                () = alarm => self.rest = SHORTEST_REST / 4,
            }
            if let Some(exit) = self.read(enclosure) {
                return exit;
            }
        }
    }

    fn read(&mut self, enclosure: &dyn Enclosure) -> Option<Exit> {
        let reading = enclosure.read();
        let (is_over, is_growing) = (
            reading.memory_bytes > self.bounds.memory_bytes,
            reading.memory_bytes > self.peak_bytes / 8 * 9 + (4 << 20),
        );
        self.peak_bytes = self.peak_bytes.max(reading.memory_bytes);
        self.rest = if is_over || is_growing { SHORTEST_REST } else { (self.rest * 3).min(enclosure.longest_rest()) };
        self.next_reading = Instant::now() + self.rest;
        if std::mem::replace(&mut self.was_over, is_over) && is_over {
            return Some(killed_for_memory(&self.bounds, self.peak_bytes));
        }
        let limit = self.bounds.limits.processes;
        if reading.processes > limit.into() {
            let cause = format!("killed for having {} processes and threads; its limit is {limit}", reading.processes);
            return Some(Exit::new(KILLED, cause));
        }
        self.judge(&enclosure.interventions())
    }

    /// The exit of a container in which the kernel has killed a process.
    pub fn judge(&mut self, interventions: &Interventions) -> Option<Exit> {
        self.peak_bytes = self.peak_bytes.max(interventions.killed_at_bytes?);
        Some(killed_for_memory(&self.bounds, self.peak_bytes))
    }

    fn over_scratch(&self, bytes: u64) -> Exit {
        let (used, limit) = (mebibytes(bytes), Mebibytes(self.bounds.limits.scratch_bytes >> 20));
        Exit::new(KILLED, format!("killed for filling {used} of scratch space; its limit is {limit}"))
    }

    /// Once every process has been reaped. The kernel knows the peak of the largest, which may fall between readings.
    pub fn consumption(&self) -> Option<Consumption> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
        Some(Consumption {
            cpu_ms: (usage.user_time() + usage.system_time()).num_milliseconds() as u64,
            peak_memory_mb: mebibytes(self.peak_bytes.max((usage.max_rss() as u64) << 10)).0,
        })
    }
}

fn mebibytes(bytes: u64) -> Mebibytes {
    Mebibytes(bytes.div_ceil(1 << 20))
}

pub(super) fn killed_for_memory(bounds: &Bounds, peak_bytes: u64) -> Exit {
    let (limit, peak) = (mebibytes(bounds.memory_bytes), mebibytes(peak_bytes));
    let advice = if peak.0 < limit.0 / 10 * 9 { "the machine itself ran out" } else { "ask for more" };
    Exit::new(
        ExitCode::OUT_OF_MEMORY,
        format!("killed for memory: its limit is {limit}, and its peak was {peak}; {advice}"),
    )
}
