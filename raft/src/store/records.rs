//! Records in sled. Nothing else names sled, whose file format may change between its versions.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytes::Bytes;

use super::Change;
use crate::wire::damaged;

/// A flush rewrites each leaf that it touched, whole, so leaves are as small as sled allows them to be useful.
const RECORDS_PER_LEAF: usize = 8;
/// The log is served from memory, so this holds only its tail and recently read history.
const CACHE_BYTES: usize = 2 << 20;
/// zstd's fast mode: compression is on the path of every commit.
const COMPRESSION_LEVEL: i32 = -5;
/// Without a period, sled flushes whenever an iterator is dropped. That could save half a commit, and hide a failed
/// sync, after which every flush waits for ever.
const FLUSH_EVERY_MS: usize = usize::MAX;
/// sled begins by syncing every file system of the machine.
const LONGEST_OPEN: Duration = Duration::from_secs(30);
const LONGEST_READ: Duration = Duration::from_secs(5);
const WAIT: Duration = Duration::from_millis(100);
/// Carries the number of a sync that adds no record, or that removes some: one of those may have carried the last.
const MARKER: &[u8] = b"~";

/// A handle for one thread at a time.
#[derive(Clone)]
pub(super) struct Records(sled::Db<RECORDS_PER_LEAF>);

impl Records {
    /// Refuses records that are damaged, or have gone back in time.
    pub fn open(path: &Path, tally_file: &Path) -> io::Result<(Self, Tally)> {
        if !path.try_exists()? {
            Self::create(path)?;
        }
        keep_page_table(&path.join("metadata"))?;
        let (records, syncs) = Self::read_all(path.to_owned())?;
        let file = File::options().create(true).truncate(false).write(true).open(tally_file)?;
        let at_least = unseal(&[], &std::fs::read(tally_file)?).map_or(0, |(_, syncs)| syncs);
        if syncs < at_least {
            return Err(damaged(format_args!("it has lost its last {} syncs", at_least - syncs)));
        }
        Ok((records, Tally { file, syncs }))
    }

    /// For when it has failed. Closing it would flush, which then hangs, or aborts the process.
    pub fn abandon(self) {
        std::mem::forget(self);
    }

    /// sled does not sync all that it makes for a new database, and could not open that after a power cut.
    fn create(path: &Path) -> io::Result<()> {
        let unfinished = path.with_extension("new");
        if unfinished.try_exists()? {
            std::fs::remove_dir_all(&unfinished)?;
        }
        drop(Self::open_as_it_is(&unfinished)?);
        walkdir::WalkDir::new(&unfinished).into_iter().try_for_each(|it| File::open(it?.path())?.sync_all())?;
        std::fs::rename(unfinished, path)?;
        // The server's own folder may be as new. One that cannot be read is not.
        let above = path.canonicalize()?;
        above.ancestors().skip(1).take(2).filter_map(|it| File::open(it).ok()).try_for_each(|it| it.sync_all())
    }

    fn open_as_it_is(path: &Path) -> io::Result<Self> {
        let config = sled::Config::new()
            .path(path)
            .flush_every_ms(Some(FLUSH_EVERY_MS))
            .cache_capacity_bytes(CACHE_BYTES)
            .zstd_compression_level(COMPRESSION_LEVEL);
        config.open().map(Self).map_err(plain)
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.0.get(key)?.map(|sealed| Ok(Bytes::copy_from_slice(unseal(key, &sealed)?.0))).transpose()
    }

    pub fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let records = self.0.range(keys).take(limit).map(|record| {
            let (key, sealed) = record?;
            Ok((key.to_vec(), Bytes::copy_from_slice(unseal(&key, &sealed)?.0)))
        });
        records.collect()
    }

    pub fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        self.apply(changes, 0)
    }

    /// Makes the changes, and syncs them with every earlier write.
    pub fn commit(&self, mut changes: Vec<Change>, tally: &mut Tally) -> io::Result<()> {
        if changes.is_empty() || changes.iter().any(|change| matches!(change, Change::Remove(_))) {
            changes.push(Change::Put(MARKER.into(), Bytes::new()));
        }
        tally.syncs += 1;
        self.apply(changes, tally.syncs)?;
        self.0.flush().map_err(plain)?;
        tally.file.write_all_at(&seal(&[], &[], tally.syncs), 0)
    }

    /// One at a time, because sled never frees a leaf that a batch has emptied, and the store would grow for ever.
    /// They still reach the disk together, as sled writes nothing until it is told to sync.
    fn apply(&self, changes: Vec<Change>, sync: u64) -> io::Result<()> {
        changes.into_iter().try_for_each(|change| match change {
            Change::Put(key, value) => self.0.insert(&key, seal(&key, &value, sync)).map(drop),
            Change::Remove(key) => self.0.remove(key).map(drop),
        })
    }

    /// Opens it, and gives the latest sync that any record was part of.
    ///
    /// It reads them all, so that damage is found now and not by a leader. That is done on a thread that can be left
    /// behind, since sled searches for ever in a tree whose pages no longer fit together, and does so as it opens too.
    fn read_all(path: PathBuf) -> io::Result<(Self, u64)> {
        let (progress, steps) = mpsc::sync_channel(1024);
        let reader = std::thread::spawn(move || {
            let records = Self::open_as_it_is(&path)?;
            let _ = progress.send(());
            let latest = records.0.iter().try_fold(0, |latest, record| {
                let _ = progress.send(());
                record.and_then(|(key, sealed)| Ok(unseal(&key, &sealed)?.1.max(latest)))
            });
            latest.map(|latest| (records.clone(), latest)).map_err(plain).inspect_err(|_| records.abandon())
        });
        // In short waits, so that being frozen meanwhile counts as only one.
        let (mut waited, mut longest) = (Duration::ZERO, LONGEST_OPEN);
        while waited < longest {
            match steps.recv_timeout(WAIT) {
                Ok(()) => (waited, longest) = (Duration::ZERO, LONGEST_READ),
                Err(RecvTimeoutError::Timeout) => waited += WAIT,
                Err(RecvTimeoutError::Disconnected) => {
                    return reader.join().map_err(|_| damaged("it cannot be read"))?;
                }
            }
        }
        Err(damaged(format_args!("nothing was read in {longest:?}: its pages do not fit together, or a disk hangs")))
    }
}

/// A count of syncs, kept outside sled.
///
/// sled reads its own log up to the first frame that is damaged and says nothing, which would leave a voter that has
/// forgotten what it promised. Each record carries the number of its sync, to compare with this. The count is written
/// after each sync and never synced itself, so it costs next to nothing, and can only lag.
pub(super) struct Tally {
    file: File,
    syncs: u64,
}

/// At each start sled folds its logs into its snapshot of where the pages are, names the result after the last log, and
/// removes the former snapshot. With no log, the two names are one, so it removes the only copy, and the *next* start
/// finds a tree with pages missing. A crash soon after a start leaves no log, so an empty one is put there first.
fn keep_page_table(metadata: &Path) -> io::Result<()> {
    let mut newest = None;
    for entry in std::fs::read_dir(metadata)? {
        let name = entry?.file_name();
        newest =
            newest.max(name.to_str().and_then(|name| u64::from_str_radix(name.strip_prefix("snapshot_")?, 16).ok()));
    }
    let Some(newest) = newest else { return Ok(()) };
    File::options().create(true).append(true).open(metadata.join(format!("log_{:016x}", newest + 1))).map(drop)
}

/// sled puts its own source files and lines before each cause.
fn plain(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string().rsplit(" -> ").next().unwrap_or_default())
}

/// The value, the number of its sync, and a checksum that covers the key too.
fn seal(key: &[u8], value: &[u8], sync: u64) -> Vec<u8> {
    let mut sealed = [value, &sync.to_le_bytes()].concat();
    sealed.extend(checksum(key, &sealed));
    sealed
}

fn unseal<'a>(key: &[u8], sealed: &'a [u8]) -> io::Result<(&'a [u8], u64)> {
    let body = sealed.split_last_chunk().filter(|(body, stored)| **stored == checksum(key, body));
    let parts =
        body.and_then(|(body, _)| body.split_last_chunk()).map(|(value, sync)| (value, u64::from_le_bytes(*sync)));
    parts.ok_or_else(|| damaged(format_args!("the record {} fails its checksum", key.escape_ascii())))
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}
