//! The store on a real disk: records in sled, synced by a thread of their own, and the snapshot in a file.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::records::{Records, Tally};
use super::{Change, Draft, Flushed, Space, Store};

const SNAPSHOT: &str = "snapshot";
const DRAFTS: &str = "drafts";
const FILES: &str = "files";
/// A draft is synced this often, so that no sync of the log waits behind a long one.
const SYNC_EVERY_BYTES: usize = 4 << 20;

type Commit = (Vec<Change>, Flushed);

pub struct DiskStore {
    folder: PathBuf,
    records: Mutex<Records>,
    flusher: Option<(mpsc::Sender<Commit>, JoinHandle<()>)>,
}

impl DiskStore {
    /// Opens the store in `folder`, or makes an empty one there.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let drafts = folder.join(DRAFTS);
        fs::create_dir_all(&drafts)?;
        fs::create_dir_all(folder.join(FILES))?;
        for abandoned in fs::read_dir(&drafts)? {
            fs::remove_file(abandoned?.path())?;
        }
        let (records, tally) = Records::open(&folder.join("records"), &folder.join("syncs"))?;
        let (commits, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("flusher".into()).spawn({
            let records = records.clone();
            move || flush_until_closed(records, tally, &queue)
        })?;
        Ok(Self { folder: folder.to_owned(), records: Mutex::new(records), flusher: Some((commits, thread)) })
    }
}

/// All the commits that came during one sync share the next.
fn flush_until_closed(records: Records, mut tally: Tally, queue: &mpsc::Receiver<Commit>) {
    // After a failed sync the kernel may have dropped the dirty pages, so a later success would be a lie.
    let mut health: io::Result<()> = Ok(());
    while let Ok(first) = queue.recv() {
        let (changes, waiting): (Vec<_>, Vec<_>) = std::iter::once(first).chain(queue.try_iter()).unzip();
        health = health.and_then(|()| records.commit(changes.into_iter().flatten().collect(), &mut tally));
        for flushed in waiting {
            flushed(health.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())));
        }
    }
    if health.is_err() {
        records.abandon();
    }
}

impl Drop for DiskStore {
    /// Waits for the flusher, so that the folder can be opened again at once.
    fn drop(&mut self) {
        if let Some((commits, thread)) = self.flusher.take() {
            drop(commits);
            drop(thread.join());
        }
    }
}

impl Store for DiskStore {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.records.lock().get(key)
    }

    fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        self.records.lock().scan(keys, limit)
    }

    fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        self.records.lock().write(changes)
    }

    fn commit(&self, changes: Vec<Change>, flushed: Flushed) {
        let (commits, _) = self.flusher.as_ref().expect("only `drop` takes the flusher");
        if let Err(mpsc::SendError((_, flushed))) = commits.send((changes, flushed)) {
            flushed(Err(io::Error::other("the store's flusher has died")));
        }
    }

    fn open_snapshot(&self) -> io::Result<Option<Box<dyn Read + Send>>> {
        open_if_there(&self.folder.join(SNAPSHOT))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        let file = NamedTempFile::new_in(self.folder.join(DRAFTS))?;
        Ok(Box::new(DraftFile { file, folder: self.folder.clone(), unsynced_bytes: 0 }))
    }

    fn files(&self) -> io::Result<Vec<String>> {
        fs::read_dir(self.folder.join(FILES))?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open_file(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        open_if_there(&self.folder.join(FILES).join(name))
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.folder.join(FILES).join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn space(&self) -> Option<Space> {
        let files = walkdir::WalkDir::new(&self.folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
        let disk = rustix::fs::statvfs(&self.folder).ok()?;
        Some(Space {
            used_bytes: files.map(|file| file.blocks() * 512).sum(),
            free_bytes: disk.f_bavail * disk.f_frsize,
        })
    }
}

fn open_if_there(path: &Path) -> io::Result<Option<Box<dyn Read + Send>>> {
    match File::open(path) {
        Ok(file) => Ok(Some(Box::new(BufReader::new(file)))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

struct DraftFile {
    file: NamedTempFile,
    folder: PathBuf,
    unsynced_bytes: usize,
}

impl DraftFile {
    fn rename(self, folder: &Path, name: &str) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(folder.join(name))?;
        File::open(folder)?.sync_all()
    }
}

impl Write for DraftFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= SYNC_EVERY_BYTES {
            self.file.as_file().sync_data()?;
            self.unsynced_bytes = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Draft for DraftFile {
    fn publish(self: Box<Self>) -> io::Result<()> {
        let folder = self.folder.clone();
        self.rename(&folder, SNAPSHOT)
    }

    fn keep_as(self: Box<Self>, name: &str) -> io::Result<()> {
        // The folder of files may itself be new.
        File::open(&self.folder)?.sync_all()?;
        let folder = self.folder.join(FILES);
        self.rename(&folder, name)
    }

    fn reread(self: Box<Self>) -> io::Result<Box<dyn Read + Send>> {
        let mut file = self.file.into_file();
        file.rewind()?;
        Ok(Box::new(BufReader::new(file)))
    }
}
