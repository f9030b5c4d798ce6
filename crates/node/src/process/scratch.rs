//! Measures a container's files when it is asked to, on a thread, since there may be millions.

use std::future::pending;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use walkdir::WalkDir;

use super::rights::as_agent;

/// After a measurement it rests for this many times as long.
const REST_FACTOR: u32 = 20;

pub(super) struct Scratch {
    folders: Vec<PathBuf>,
    pub is_wanted: bool,
    not_before: Instant,
    under_way: Option<(Instant, oneshot::Receiver<u64>)>,
}

impl Scratch {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, is_wanted: false, not_before: Instant::now(), under_way: None }
    }

    /// In bytes. Dropping the future loses nothing.
    pub async fn next_measurement(&mut self) -> u64 {
        let (began, result) = match &mut self.under_way {
            Some(under_way) => under_way,
            None if !self.is_wanted => return pending().await,
            None => {
                sleep_until(self.not_before).await;
                let (folders, (done, result)) = (self.folders.clone(), oneshot::channel());
                // The container could close its folders to its own account.
                drop(std::thread::Builder::new().spawn(move || done.send(as_agent(|| measure(&folders)))));
                self.is_wanted = false;
                self.under_way.insert((Instant::now(), result))
            }
        };
        let bytes = result.await.unwrap_or(0);
        self.not_before = Instant::now() + began.elapsed() * REST_FACTOR;
        self.under_way = None;
        bytes
    }
}

fn measure(folders: &[PathBuf]) -> u64 {
    let all = folders.iter().flat_map(|it| WalkDir::new(it).follow_root_links(false).same_file_system(true));
    let mut linked = std::collections::BTreeSet::new();
    all.filter_map(|entry| entry.ok()?.metadata().ok())
        .filter(|it| it.is_dir() || it.nlink() == 1 || linked.insert((it.dev(), it.ino())))
        .map(|it| it.blocks() * 512)
        .sum()
}
