//! Damaging, copying and emptying a server's folder.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hawser_dev::{Error, Signal};
use tokio::time::sleep;
use walkdir::WalkDir;

use super::RealCluster;

impl RealCluster {
    /// The server must refuse to start, and say why, or else be none the worse. One that refuses gets back its folder
    /// as it was when it stopped, which is safe as it has promised nothing since.
    pub(super) async fn with_a_damaged_store<T>(&self, server: &str, meanwhile: impl Future<Output = T>) -> Result<T> {
        let (data, kept) = (self.dev().layout.data(server), self.dev().layout.0.join(format!("{server}.kept")));
        self.end(server, Signal::KILL).await?;
        fs::create_dir(&kept)?;
        copy_into(&data, &kept)?;
        self.damage(&data)?;
        let refusal = match self.restart(server).await {
            // It listens before it has read its snapshot and its log.
            Ok(()) if self.comes_to_answer(server).await? => None,
            Ok(()) | Err(Error::Exited { .. }) => Some(self.last_words(server)),
            Err(error) => Some(format!("it neither starts nor exits: {error}")),
        };
        if let Some(words) = refusal.as_ref().filter(|words| !words.contains(&*data.to_string_lossy())) {
            self.history().violation(format_args!("{server} refused its store without naming it: {words}"));
        }
        let result = meanwhile.await;
        if refusal.is_some() {
            self.end(server, Signal::KILL).await?;
            empty(&data)?;
            copy_into(&kept, &data)?;
        }
        fs::remove_dir_all(kept)?;
        Ok(result)
    }

    async fn comes_to_answer(&self, server: &str) -> Result<bool> {
        while self.dev().pid(server).await?.is_some() {
            if self
                .client()
                .status()
                .await
                .is_ok_and(|it| it.servers.iter().any(|it| it.name == server && it.own.is_ok()))
            {
                return Ok(true);
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(false)
    }

    /// Overwrites up to 4 KiB somewhere in one of the store's files.
    fn damage(&self, data: &Path) -> Result<()> {
        let files =
            WalkDir::new(data).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let files = files
            .filter_map(|file| Some((file.metadata().ok()?.len(), file.into_path())))
            .filter(|(length, _)| *length > 0);
        let (length, path) = self.pick(files.collect()).context("the store has no files")?;
        let offset = self.pick(Vec::from_iter((0..length).step_by(4096))).unwrap_or(0);
        let file = fs::File::options().write(true).open(path)?;
        file.write_all_at(&vec![0x5a; (length - offset).min(4096) as usize], offset)?;
        Ok(file.sync_all()?)
    }
}

/// Durably, as a power cut may come next.
pub(super) fn copy_into(source: &Path, target: &Path) -> Result<()> {
    for entry in WalkDir::new(source).contents_first(true) {
        let entry = entry?;
        let copy = target.join(entry.path().strip_prefix(source)?);
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(&copy)?,
            false => fs::create_dir_all(copy.parent().unwrap_or(target))
                .and_then(|()| fs::write(&copy, fs::read(entry.path())?))?,
        }
        fs::File::open(copy)?.sync_all()?;
    }
    Ok(())
}

/// The folder itself stays, as it may be a mount point.
pub(super) fn empty(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    Ok(())
}
