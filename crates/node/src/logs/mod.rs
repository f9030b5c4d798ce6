//! Containers' logs: where they are, how long they stay, who reads them, and their collection.
//!
//! ```text
//! APPLICATION/CONTAINER/     the container's own, so nothing in it is trusted
//! APPLICATION/collected      how much of each log is in the store
//! uncollected/APPLICATION    its user's name, for as long as the store is owed anything
//! ```

mod collector;
mod file;
mod reader;
mod recall;
mod rotation;
mod service;
mod store;
mod web;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hawser_api::pb::Output;
use hawser_api::stored::{Account, LogProgress};
use hawser_config::write_private;
use hawser_host::Host;
use hawser_model::{ApplicationId, ContainerId, User};
use prost::Message;

pub(crate) use collector::Collector;
pub(crate) use file::{OpenLog, open};
pub(crate) use rotation::{rotate, rotate_all};
pub(crate) use service::service;
pub(crate) use store::LogStore;
pub(crate) use web::Pages;

use crate::agent::Window;
use crate::local::{entries, make_passage, make_private, remove};

const EXPIRE_AT_MOST_EVERY: Duration = Duration::from_secs(3600);
/// How much longer logs stay while the store cannot take them.
const UNCOLLECTED_GRACE: Duration = Duration::from_secs(7 * 86_400);
const UNCOLLECTED: &str = "uncollected";
const PROGRESS: &str = "collected";

pub(crate) fn file_name(output: Output) -> &'static str {
    if output == Output::Stderr { "stderr" } else { "stdout" }
}

#[derive(Clone)]
pub(crate) struct LogFolder {
    pub root: PathBuf,
    /// Whether there is a store.
    pub is_collected: bool,
}

/// The entries of a folder whose names are ids. A folder that is not there has none.
fn named_entries<Id: std::str::FromStr>(folder: &Path) -> io::Result<Vec<Id>> {
    Ok(entries(folder)?.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
}

impl LogFolder {
    fn of_application(&self, id: ApplicationId) -> PathBuf {
        self.root.join(id.to_string())
    }

    pub fn of(&self, id: ContainerId) -> PathBuf {
        self.of_application(id.application()).join(id.to_string())
    }

    pub fn create(&self, id: ContainerId, user: &User, owner: Option<&Account>) -> io::Result<PathBuf> {
        [&self.root, &self.of_application(id.application())].into_iter().try_for_each(|it| make_passage(it))?;
        make_private(&self.of(id), owner)?;
        // Second, which `settle` counts on.
        self.owe(id.application(), user).map(|()| self.of(id))
    }

    fn containers(&self, id: ApplicationId) -> io::Result<Vec<ContainerId>> {
        named_entries(&self.of_application(id))
    }

    fn open(&self, id: ContainerId, name: &str) -> io::Result<OpenLog> {
        OpenLog::open(&self.of(id), name)
    }

    fn open_all(&self, id: ContainerId) -> io::Result<impl Iterator<Item = (String, OpenLog)> + use<>> {
        OpenLog::all(self.of(id))
    }

    fn debt(&self, id: ApplicationId) -> PathBuf {
        self.root.join(UNCOLLECTED).join(id.to_string())
    }

    fn owe(&self, id: ApplicationId, user: &User) -> io::Result<()> {
        if !self.is_collected || self.debt(id).exists() {
            return Ok(());
        }
        make_private(&self.root.join(UNCOLLECTED), None)?;
        write_private(&self.debt(id), user.as_str().as_bytes())
    }

    fn uncollected(&self) -> io::Result<Vec<(ApplicationId, User)>> {
        let with_user = |id| Some((id, fs::read_to_string(self.debt(id)).ok()?.parse().ok()?));
        Ok(named_entries(&self.root.join(UNCOLLECTED))?.into_iter().filter_map(with_user).collect())
    }

    /// The logs of `collected` are whole in the store. Nothing more is owed, unless another container has begun.
    fn settle(&self, id: ApplicationId, user: &User, collected: &BTreeSet<ContainerId>) -> io::Result<()> {
        remove(&self.debt(id))?;
        match self.containers(id).is_ok_and(|all| all.iter().all(|it| collected.contains(it))) {
            true => Ok(()),
            false => self.owe(id, user),
        }
    }

    fn progress(&self, id: ApplicationId) -> io::Result<LogProgress> {
        match fs::read(self.of_application(id).join(PROGRESS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(LogProgress::default()),
            bytes => Ok(LogProgress::decode(&*bytes?)?),
        }
    }

    fn save_progress(&self, id: ApplicationId, progress: &LogProgress) -> io::Result<()> {
        make_passage(&self.of_application(id))?;
        write_private(&self.of_application(id).join(PROGRESS), &progress.encode_to_vec())
    }

    /// Whether the store may have logs from here that have since expired.
    fn has_collected_more(&self, id: ApplicationId) -> io::Result<bool> {
        if !self.is_collected {
            return Ok(false);
        }
        let folder = self.of_application(id);
        let is_gone = |log: &String| !folder.join(log).parent().is_some_and(Path::exists);
        Ok(!folder.exists() || self.progress(id)?.sent.keys().any(is_gone))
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
        for application in named_entries(&self.root)? {
            let is_owed = self.is_collected && self.debt(application).exists();
            let cutoff = if is_owed { cutoff - UNCOLLECTED_GRACE } else { cutoff };
            let is_old = |path: &Path| path.symlink_metadata().and_then(|it| it.modified()).is_ok_and(|at| at < cutoff);
            let containers = self.containers(application)?;
            for folder in containers.iter().filter(|id| !live.contains(id)).map(|&id| self.of(id)) {
                if walkdir::WalkDir::new(&folder).max_depth(1).into_iter().flatten().all(|entry| is_old(entry.path())) {
                    remove(&folder)?;
                }
            }
            let folder = self.of_application(application);
            if containers.is_empty() && is_old(&folder) {
                remove(&folder.join(PROGRESS))?;
                // It fails, as it should, if a container has just begun.
                if fs::remove_dir(folder).is_ok() && is_owed {
                    remove(&self.debt(application))?;
                }
            }
        }
        Ok(())
    }
}
