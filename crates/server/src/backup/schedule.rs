//! Backups that a server takes of its own replica, every so often.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hawser_config::BackupSchedule;
use tokio::time::sleep;

use crate::service::Service;

const SUFFIX: &str = ".backup";
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// This server's own, oldest first. Others may share the folder.
fn existing(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_own = entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX));
        if is_own {
            files.push((entry.metadata()?.modified()?, entry.path()));
        }
    }
    files.sort();
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

/// Takes one if it is due. Gives how long it is until the next.
fn take(service: &Service, schedule: &BackupSchedule) -> io::Result<Duration> {
    let (folder, prefix) = (&schedule.folder, format!("{}_{}@", service.join_key.cluster, service.name()));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (earlier, now) = (existing(folder, &prefix)?, service.host.wall_time());
    let latest = earlier.last().map(|path| path.metadata()?.modified()).transpose()?;
    if let Some(left) = latest.and_then(|at| schedule.interval.checked_sub(now.duration_since(at).ok()?)) {
        return Ok(left);
    }
    // Always the same name, so that a crash leaves only one behind.
    let unfinished = folder.join(format!("{prefix}unfinished"));
    let mut options = File::options();
    let mut file = std::os::unix::fs::OpenOptionsExt::mode(options.create(true).write(true).truncate(true), 0o600)
        .open(&unfinished)?;
    service.backup_pieces().try_for_each(|piece| file.write_all(&piece?))?;
    file.sync_all()?;
    let time = humantime::format_rfc3339_millis(now.max(std::time::UNIX_EPOCH)).to_string().replace(':', "");
    fs::rename(unfinished, folder.join(format!("{prefix}{time}{SUFFIX}")))?;
    File::open(folder)?.sync_all()?;
    earlier.iter().rev().skip(schedule.keep.get() as usize - 1).try_for_each(fs::remove_file)?;
    Ok(schedule.interval)
}

pub(crate) async fn keep(service: Arc<Service>) {
    let Some(schedule) = &service.settings.backup else { return };
    // One that is cut off has nothing new, and would only push out older backups.
    let is_current =
        |view: &hawser_raft::View| view.leader.is_some() && view.seats.iter().any(|it| it.id == service.id());
    while service.view().wait_for(is_current).await.is_ok() {
        let (its_service, its_schedule) = (service.clone(), schedule.clone());
        let taken = service.host.blocking(move || take(&its_service, &its_schedule)).await;
        let failure = taken
            .as_ref()
            .err()
            .map(|error| format!("cannot write a backup in {}: {error}", schedule.folder.display()));
        failure.iter().for_each(|cause| tracing::error!(cause));
        *service.backup_failure.lock() = failure;
        sleep(taken.unwrap_or(RETRY_AFTER.min(schedule.interval))).await;
    }
}
