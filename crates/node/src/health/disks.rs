//! Sets aside the disks that are full or have failed, and takes them back when they are well again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_config::HealthSettings;
use hawser_host::{Host, Task};
use hawser_model::Mebibytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Check, Problems};
use crate::local::make_passage;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Containers are asked to measure their files whenever a disk has lost this much room.
const NOTABLE_BYTES: u64 = 32 << 20;
/// And this often in any case, since what one removes can hide what another writes.
const MEASURE_EVERY: Duration = Duration::from_secs(60);
const LEAST_FREE_INODES: u64 = 1000;

pub(crate) struct Disks {
    host: Host,
    settings: HealthSettings,
    /// The data folder is first. It holds the logs, so the node cannot do without it.
    folders: Vec<PathBuf>,
    /// For each: the bytes that are free, or why it is set aside.
    states: Mutex<Vec<Result<u64, String>>>,
    problems: Problems,
    growth: watch::Sender<()>,
}

impl Disks {
    pub(super) async fn start(
        host: &Host,
        settings: &HealthSettings,
        data: &Path,
        disks: &[PathBuf],
        problems: Problems,
    ) -> (Arc<Self>, Vec<Task>) {
        let folders = [&[data.to_owned()], disks].concat();
        let (states, growth) = (Mutex::new(vec![Ok(0); folders.len()]), watch::Sender::new(()));
        let disks =
            Arc::new(Self { host: host.clone(), settings: settings.clone(), folders, states, problems, growth });
        let mut first_looks = Vec::new();
        let tasks = Vec::from_iter((0..disks.folders.len()).map(|position| {
            let (looked, first_look) = watch::channel(());
            first_looks.push(first_look);
            host.spawn(disks.clone().look_regularly(position, looked))
        }));
        join_all(first_looks.iter_mut().map(watch::Receiver::changed)).await;
        (disks, tasks)
    }

    /// Those that containers may use, with their free bytes.
    pub fn usable(&self) -> Vec<(PathBuf, u64)> {
        let states = self.states.lock();
        self.folders
            .iter()
            .zip(&*states)
            .skip(1)
            .filter_map(|(it, state)| Some((it.clone(), *state.as_ref().ok()?)))
            .collect()
    }

    /// Changes when a container may have outgrown its scratch space. So an idle node wakes none of its supervisors.
    pub fn growth(&self) -> watch::Receiver<()> {
        self.growth.subscribe()
    }

    async fn look_regularly(self: Arc<Self>, position: usize, looked: watch::Sender<()>) {
        let (mut next_trial, mut next_measure, mut most_free) = (Instant::now(), Instant::now() + MEASURE_EVERY, 0);
        let (mut fault, mut is_full) = (None, false);
        loop {
            let (folder, is_trial) = (self.folders[position].clone(), Instant::now() >= next_trial);
            let mut look = std::pin::pin!(self.host.blocking(move || look(&folder, is_trial)));
            let room = match timeout(self.settings.timeout, &mut look).await {
                Ok(room) => room,
                Err(_) => {
                    self.note(position, Err("does not answer".into()));
                    looked.send_replace(());
                    // It has one thread already, and gets no more.
                    look.await
                }
            };
            if is_trial {
                (next_trial, fault) = (Instant::now() + self.settings.interval, None);
            }
            let free = room.unwrap_or_else(|error| {
                fault = (error.kind() != io::ErrorKind::StorageFull).then(|| format!("has failed: {error}"));
                0
            });
            // With a margin, so that a disk near the line does not come and go.
            let least = self.settings.disk_min_free.0.saturating_mul(if is_full { 5 << 18 } else { 1 << 20 });
            is_full = fault.is_none() && free < least.max(1);
            let fullness = || format!("is full: it has under {} free, or no inodes", Mebibytes(least >> 20));
            self.note(position, fault.clone().or(is_full.then(fullness)).map_or(Ok(free), Err));
            looked.send_replace(());

            most_free = most_free.max(free);
            if most_free - free >= NOTABLE_BYTES || (position == 0 && Instant::now() >= next_measure) {
                (most_free, next_measure) = (free, Instant::now() + MEASURE_EVERY);
                self.growth.send_replace(());
            }
            sleep(LOOK_EVERY.min(self.settings.interval)).await;
        }
    }

    fn note(&self, position: usize, state: Result<u64, String>) {
        let (mut states, disk) = (self.states.lock(), self.folders[position].display());
        match (&states[position], &state) {
            (Ok(_), Err(cause)) => tracing::warn!(%disk, "a disk is set aside, as it {cause}"),
            (Err(_), Ok(_)) => tracing::info!(%disk, "a disk is in use again"),
            (Ok(_), Ok(_)) | (Err(_), Err(_)) => {}
        }
        states[position] = state;
        let cause =
            |at: usize| states[at].as_ref().err().map(|cause| format!("{} {cause}", self.folders[at].display()));
        let none_left = || (1..states.len()).map(cause).collect::<Option<Vec<_>>>().map(|all| all.join("; "));
        self.problems.set(Check::Disks, cause(0).or_else(none_left));
    }
}

/// Gives the free bytes. With `is_trial` it also writes a file, and makes the folder if need be.
fn look(folder: &Path, is_trial: bool) -> io::Result<u64> {
    if is_trial {
        if !folder.try_exists()? {
            make_passage(folder)?;
        }
        let path = folder.join("trial");
        let mut file = File::create(&path)?;
        file.write_all(b"trial").and_then(|()| file.sync_data()).and(fs::remove_file(path))?;
    }
    let room = rustix::fs::statvfs(folder)?;
    // A file system that does not count blocks or inodes gives 0 for them.
    Ok(match (room.f_files > 0 && room.f_favail < LEAST_FREE_INODES.min(room.f_files / 100), room.f_blocks) {
        (true, _) => 0,
        (false, 0) => u64::MAX,
        (false, _) => room.f_bavail.saturating_mul(room.f_frsize),
    })
}
