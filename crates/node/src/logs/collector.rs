//! Copies logs to the store: when an application is done with this node, and at intervals until then.
//!
//! What is owed and what has been sent are both on disk, so a restart of the agent loses nothing and repeats nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hawser_api::{Convert, stored};
use hawser_hadoop_wire::collected::{self, Layout, Piece};
use hawser_host::Host;
use hawser_model::{ApplicationId, ContainerId, User};
use hawser_storage::Content;
use prost::Message;
use tokio::time::Instant;

use super::LogFolder;
use super::store::LogStore;
use crate::agent::Window;
use crate::local::Local;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 4;

#[derive(Clone)]
pub(crate) struct Collector {
    pub host: Host,
    pub folder: LogFolder,
    pub local: Local,
    pub store: Arc<LogStore>,
    pub window: Arc<Window>,
    /// This node's.
    pub address: String,
}

/// Of one application that is owed a collection.
#[derive(Clone, Copy)]
struct Schedule {
    /// While it goes on.
    next: Instant,
    was_done: bool,
    /// After a failure.
    not_before: Instant,
    pause: Duration,
}

/// Bytes of one log that the store lacks.
struct Owed {
    container: ContainerId,
    name: String,
    offset: u64,
    length: u64,
}

impl Collector {
    pub async fn run(self) {
        let collect = async {
            let mut schedules = BTreeMap::new();
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                let collector = self.clone();
                match self.host.blocking(move || collector.owed_applications()).await {
                    Ok(owed) => schedules = self.collect_due(owed, &schedules).await,
                    Err(error) => tracing::warn!(%error, "cannot tell which logs are to be collected"),
                }
            }
        };
        tokio::join!(biased; collect, self.store.sweep_regularly(&self.host));
    }

    /// With whether each is done with this node. One of Hadoop's is not until it ends, and its folders are removed:
    /// otherwise each wave of its tasks would make a file of its own.
    fn owed_applications(&self) -> io::Result<Vec<(ApplicationId, User, bool)>> {
        let owed = self.folder.uncollected()?;
        let live = BTreeSet::from_iter(self.window.live.lock().iter().map(|id| id.application()));
        let is_done = |id, user: &User| !live.contains(&id) && !self.local.has_application(user, id);
        Ok(owed.into_iter().map(|(id, user)| (id, user.clone(), is_done(id, &user))).collect())
    }

    async fn collect_due(
        &self,
        owed: Vec<(ApplicationId, User, bool)>,
        schedules: &BTreeMap<ApplicationId, Schedule>,
    ) -> BTreeMap<ApplicationId, Schedule> {
        let (now, interval) = (Instant::now(), self.store.settings.interval);
        let fresh = Schedule { next: now + interval, was_done: false, not_before: now, pause: LOOK_EVERY };
        let turns = owed.into_iter().map(|(id, user, is_done)| async move {
            let schedule = *schedules.get(&id).unwrap_or(&fresh);
            // Twice running, since a master may be just between two tasks.
            let is_last = is_done && schedule.was_done;
            if now < schedule.not_before || !(is_last || now >= schedule.next) {
                return (id, Schedule { was_done: is_done, ..schedule });
            }
            let Err(error) = self.collect(id, &user, is_last).await else { return (id, Schedule { was_done: is_done && !is_last, ..fresh }) };
            tracing::warn!(application = %id, store = %self.store.settings.url, %error, "cannot collect logs, and will try again");
            let (not_before, pause) = (Instant::now() + schedule.pause, (schedule.pause * 2).min(LONGEST_PAUSE));
            (id, Schedule { not_before, pause, was_done: is_done, ..schedule })
        });
        stream::iter(Vec::from_iter(turns)).buffer_unordered(AT_ONCE).collect().await
    }

    async fn collect(&self, id: ApplicationId, user: &User, is_last: bool) -> io::Result<()> {
        let (collector, now) = (self.clone(), self.host.unix_ms());
        let (mut progress, owed, containers, is_last) = (self.host)
            .blocking(move || {
                let containers = BTreeSet::from_iter(collector.folder.containers(id)?);
                // Asked before their logs are measured. One may have begun since the application was found done.
                let is_last = is_last && collector.window.live.lock().is_disjoint(&containers);
                let mut progress = collector.folder.progress(id)?;
                let owed = collector.measure(&containers, &progress)?;
                if progress.file_number == 0 && (is_last || !owed.is_empty()) {
                    progress.file_number = now;
                    collector.folder.save_progress(id, &progress)?;
                }
                Ok((progress, owed, containers, is_last))
            })
            .await?;
        if progress.file_number == 0 {
            return Ok(());
        }
        let name = format!("{}{}", collected::file_prefix(&self.address), std::mem::take(&mut progress.file_number));
        progress.sent.extend(owed.iter().map(|it| (sent_key(it.container, &it.name), it.offset + it.length)));
        self.store.write(user, id, &name, self.file(user, owed, is_last)).await?;
        let (folder, user) = (self.folder.clone(), user.clone());
        let settle = move || {
            folder.save_progress(id, &progress)?;
            if is_last { folder.settle(id, &user, &containers) } else { Ok(()) }
        };
        self.host.blocking(settle).await
    }

    fn measure(&self, containers: &BTreeSet<ContainerId>, progress: &stored::LogProgress) -> io::Result<Vec<Owed>> {
        let mut owed = Vec::new();
        for &container in containers {
            for (name, log) in self.folder.open_all(container)? {
                // A log that has shrunk was begun again.
                let sent = progress.sent.get(&sent_key(container, &name)).filter(|&&sent| sent <= log.kept.end);
                let start = log.kept.start.max(sent.copied().unwrap_or(0));
                // An empty log is named once, so that readers see that it is empty.
                let starts = (start..log.kept.end.max(start + u64::from(sent.is_none())))
                    .step_by(collected::PIECE_BYTES as usize);
                owed.extend(starts.map(|offset| {
                    let length = collected::PIECE_BYTES.min(log.kept.end - offset);
                    Owed { container, name: name.clone(), offset, length }
                }));
            }
        }
        Ok(owed)
    }

    fn file(&self, user: &User, owed: Vec<Owed>, is_last: bool) -> Content {
        let pieces = owed.iter().map(|it| Piece { container: it.container, name: &it.name, length: it.length });
        let layout = Layout::new(user, &Vec::from_iter(pieces));
        let pieces = owed.iter().zip(&layout.positions).map(|(it, &position)| stored::collected_index::Piece {
            container: it.container.to_wire(),
            name: it.name.clone(),
            offset: it.offset,
            length: it.length,
            position,
        });
        let index = stored::CollectedIndex { owner: user.to_string(), pieces: pieces.collect(), has_more: !is_last };
        let ((head, tail), Self { host, folder, .. }) = (layout.head_and_tail(&index.encode_to_vec()), self.clone());
        Box::pin(async_stream::try_stream! {
            yield Bytes::from(head);
            for (Owed { container, name, offset, length }, before) in owed.into_iter().zip(layout.before) {
                yield before.into();
                let folder = folder.clone();
                let mut log = host.blocking(move || folder.open(container, &name)).await?;
                log.kept = offset..offset + length;
                for await bytes in log.content(host.clone()) {
                    yield bytes?;
                }
            }
            yield tail.into();
        })
    }
}

/// The log's path within its application's folder.
fn sent_key(container: ContainerId, name: &str) -> String {
    format!("{container}/{name}")
}
