//! The uploads on this server's disk, and the room for more.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use blake3::Hash;
use hawser_host::Host;
use hawser_model::{Mebibytes, OwnedUpload, Upload};
use hawser_raft::{Draft, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// From an offer to the submission that names it. Nothing is removed sooner.
const GRACE: Duration = Duration::from_secs(10 * 60);
/// Unless its room is needed, a file waits this long for another job.
const LINGER: Duration = Duration::from_secs(3600);
/// What uploads leave free on the disk, for the log.
const FREE_BYTES: u64 = 1 << 30;
/// What the smallest file counts as, which bounds their number.
const LEAST_BYTES: u64 = 64 << 10;

fn file_name(OwnedUpload { owner, upload }: OwnedUpload) -> String {
    format!("{}-{}-{}", Hash::from(owner), Hash::from(upload.digest), upload.bytes)
}

fn parse(name: &str) -> Option<OwnedUpload> {
    let [owner, digest, bytes] = Vec::from_iter(name.split('-'))[..] else { return None };
    let hash = |text| Hash::from_hex(text).ok().map(Into::into);
    Some(OwnedUpload { owner: hash(owner)?, upload: Upload { digest: hash(digest)?, bytes: bytes.parse().ok()? } })
}

fn weight(file: &OwnedUpload) -> u64 {
    file.upload.bytes.max(LEAST_BYTES)
}

pub(crate) struct Shelf {
    host: Host,
    store: Arc<dyn Store>,
    size: Mebibytes,
    /// With when each was last wanted.
    kept: Mutex<BTreeMap<OwnedUpload, Instant>>,
    arriving: watch::Sender<BTreeSet<OwnedUpload>>,
    /// Held while files are removed or added, so that `kept` is never wrong about the disk.
    turn: tokio::sync::Mutex<()>,
}

/// The right to bring one file, and the room for it.
pub(crate) struct Arrival {
    shelf: Arc<Shelf>,
    file: OwnedUpload,
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.shelf.arriving.send_modify(|all| _ = all.remove(&self.file));
    }
}

impl Arrival {
    pub fn draft(&self) -> io::Result<Box<dyn Draft>> {
        self.shelf.store.draft()
    }

    pub async fn keep(self, draft: Box<dyn Draft>) -> io::Result<()> {
        let host = self.shelf.host.clone();
        // A caller that hangs up must not leave a file that nothing counts.
        host.to_the_end(async move {
            let (arrival, name) = (&self, file_name(self.file));
            let _turn = arrival.shelf.turn.lock().await;
            arrival.shelf.host.blocking(move || draft.keep_as(&name)).await?;
            arrival.shelf.kept.lock().insert(arrival.file, Instant::now());
            Ok(())
        })
        .await
    }
}

impl Shelf {
    pub async fn open(host: Host, store: Arc<dyn Store>, size: Mebibytes) -> io::Result<Self> {
        let lister = store.clone();
        let names = host.blocking(move || lister.files()).await?;
        let kept = Mutex::new(names.iter().filter_map(|name| Some((parse(name)?, Instant::now()))).collect());
        Ok(Self { host, store, size, kept, arriving: Default::default(), turn: Default::default() })
    }

    /// Says whether it is here, and if so keeps it for longer.
    pub fn want(&self, file: OwnedUpload) -> bool {
        self.kept.lock().get_mut(&file).map(|wanted_at| *wanted_at = Instant::now()).is_some()
    }

    /// Those that a submission may be about to name.
    pub fn recent(&self) -> Vec<OwnedUpload> {
        self.kept.lock().iter().filter(|(_, wanted_at)| wanted_at.elapsed() < GRACE).map(|(file, _)| *file).collect()
    }

    /// Waits until nobody is bringing it.
    pub async fn settled(&self, file: OwnedUpload) {
        drop(self.arriving.subscribe().wait_for(|all| !all.contains(&file)).await);
    }

    pub async fn read(&self, file: OwnedUpload) -> io::Result<Option<Box<dyn Read + Send>>> {
        let (store, was_kept) = (self.store.clone(), self.kept.lock().contains_key(&file));
        let found = self.host.blocking(move || store.open_file(&file_name(file))).await?;
        if found.is_none() && was_kept {
            self.remove(file).await?;
        }
        Ok(found)
    }

    /// Gives `None` if it is here, or somebody else is bringing it. Fails with `StorageFull` if there is no room.
    pub async fn admit(self: &Arc<Self>, file: OwnedUpload) -> io::Result<Option<Arrival>> {
        let _turn = self.turn.lock().await;
        if self.want(file) || self.arriving.borrow().contains(&file) {
            return Ok(None);
        }
        let store = self.store.clone();
        let free = self.host.blocking(move || Ok(store.space())).await?.map_or(u64::MAX, |it| it.free_bytes);
        let coming: u64 = self.arriving.borrow().iter().chain([&file]).map(weight).sum();
        let held: u64 = self.kept.lock().keys().map(weight).sum();
        let over_size = (held + coming).saturating_sub(self.size.0.saturating_mul(1 << 20));
        let (mut short, mut doomed) = (over_size.max((coming + FREE_BYTES).saturating_sub(free)), Vec::new());
        for idle in self.unwanted_for(GRACE) {
            if short > 0 {
                short = short.saturating_sub(weight(&idle));
                doomed.push(idle);
            }
        }
        if short > 0 {
            let cause = match over_size {
                0 => "it would leave under 1 GiB free on a server's disk".into(),
                _ => {
                    format!("with the files of other recent jobs it would pass `upload-space`, which is {}", self.size)
                }
            };
            return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
        }
        self.remove_in_turn(doomed).await?;
        self.arriving.send_modify(|all| _ = all.insert(file));
        Ok(Some(Arrival { shelf: self.clone(), file }))
    }

    /// The longest unwanted first.
    fn unwanted_for(&self, time: Duration) -> Vec<OwnedUpload> {
        let kept = self.kept.lock();
        let mut idle = Vec::from_iter(kept.iter().filter(|(_, wanted_at)| wanted_at.elapsed() >= time));
        idle.sort_by_key(|(_, wanted_at)| **wanted_at);
        idle.into_iter().map(|(file, _)| *file).collect()
    }

    pub async fn remove_unwanted(&self) -> io::Result<()> {
        let _turn = self.turn.lock().await;
        self.remove_in_turn(self.unwanted_for(LINGER)).await
    }

    pub async fn remove(&self, file: OwnedUpload) -> io::Result<()> {
        let _turn = self.turn.lock().await;
        self.remove_in_turn(vec![file]).await
    }

    async fn remove_in_turn(&self, files: Vec<OwnedUpload>) -> io::Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        files.iter().for_each(|file| _ = self.kept.lock().remove(file));
        let store = self.store.clone();
        self.host.blocking(move || files.into_iter().try_for_each(|file| store.remove_file(&file_name(file)))).await
    }
}
