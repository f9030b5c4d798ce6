//! Containers' logs: where they are, how long they stay, and the service that reads them.

mod reader;
mod service;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hawser_api::pb::Output;
use hawser_api::stored::Account;
use hawser_host::Host;
use hawser_model::{ApplicationId, ContainerId};
use rustix::fs::{Mode, OFlags};

pub(crate) use service::service;

use crate::agent::Window;
use crate::local::{entries, make_passage, make_private};

const EXPIRE_AT_MOST_EVERY: Duration = Duration::from_secs(3600);

pub(crate) fn file_name(output: Output) -> &'static str {
    if output == Output::Stderr { "stderr" } else { "stdout" }
}

/// Opens a log, unless its container has swapped it for a link, a pipe or a device.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

/// Holds `<application>/<container>/stdout` and `stderr`.
#[derive(Clone)]
pub(crate) struct LogFolder(pub PathBuf);

/// The entries of a folder whose names are ids. A folder that is not there has none.
fn named_entries<Id: std::str::FromStr>(folder: &Path) -> io::Result<Vec<Id>> {
    Ok(entries(folder)?.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
}

impl LogFolder {
    fn of_application(&self, id: ApplicationId) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub fn of(&self, id: ContainerId) -> PathBuf {
        self.of_application(id.application()).join(id.to_string())
    }

    pub fn create(&self, id: ContainerId, owner: Option<&Account>) -> io::Result<PathBuf> {
        [&self.0, &self.of_application(id.application())].into_iter().try_for_each(|it| make_passage(it))?;
        make_private(&self.of(id), owner).map(|()| self.of(id))
    }

    fn containers(&self, id: ApplicationId) -> io::Result<Vec<ContainerId>> {
        named_entries(&self.of_application(id))
    }

    pub async fn expire_regularly(self, host: Host, retention: Duration, window: Arc<Window>) {
        loop {
            let (folder, live) = (self.clone(), window.live.lock().clone());
            let cutoff = host.wall_time().checked_sub(retention).unwrap_or(SystemTime::UNIX_EPOCH);
            if let Err(error) = host.blocking(move || folder.expire(cutoff, &live)).await {
                tracing::warn!(%error, "cannot remove old logs");
            }
            tokio::time::sleep((retention / 2).min(EXPIRE_AT_MOST_EVERY)).await;
        }
    }

    /// Removes the logs of ended containers that were last written before `cutoff`.
    fn expire(&self, cutoff: SystemTime, live: &BTreeSet<ContainerId>) -> io::Result<()> {
        let is_old = |path: &Path| path.symlink_metadata().and_then(|it| it.modified()).is_ok_and(|at| at < cutoff);
        for application in named_entries(&self.0)? {
            for folder in
                self.containers(application)?.into_iter().filter(|id| !live.contains(id)).map(|id| self.of(id))
            {
                if walkdir::WalkDir::new(&folder).max_depth(1).into_iter().flatten().all(|entry| is_old(entry.path())) {
                    fs::remove_dir_all(folder)?;
                }
            }
            if is_old(&self.of_application(application)) {
                // It fails, as it should, while anything is left inside.
                drop(fs::remove_dir(self.of_application(application)));
            }
        }
        Ok(())
    }
}
