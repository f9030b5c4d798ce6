//! Records in sled. Nothing else names sled, whose file format may change between its versions.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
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
/// Five seconds in all, for one record.
const STUCK_AFTER_WAITS: u32 = 50;
/// It sorts last, and so shares a leaf with the newest entries of the log.
const SYNCS: &[u8] = b"~syncs";

/// A handle for one thread at a time.
#[derive(Clone)]
pub(super) struct Records(sled::Db<RECORDS_PER_LEAF>);

impl Records {
    pub fn open(path: &Path) -> io::Result<Self> {
        let config = sled::Config::new()
            .path(path)
            .flush_every_ms(None)
            .cache_capacity_bytes(CACHE_BYTES)
            .zstd_compression_level(COMPRESSION_LEVEL);
        config.open().map(Self).map_err(plain)
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.0.get(key)?.map(|sealed| unseal(key, &sealed)).transpose()
    }

    pub fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let records = self.0.range(keys).take(limit);
        records.map(|record| record.and_then(|(key, sealed)| Ok((key.to_vec(), unseal(&key, &sealed)?)))).collect()
    }

    /// One at a time, because sled never frees a leaf that a batch has emptied, and the store would grow for ever.
    /// They still reach the disk together, as sled writes nothing until it is told to sync.
    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) -> io::Result<()> {
        changes.into_iter().try_for_each(|change| match change {
            Change::Put(key, value) => self.0.insert(&key, seal(&key, &value)).map(drop),
            Change::Remove(key) => self.0.remove(key).map(drop),
        })
    }

    /// Syncs everything, and with it how many syncs there have been.
    pub fn sync(&self, tally: &mut Tally) -> io::Result<()> {
        tally.syncs += 1;
        self.apply([Change::Put(SYNCS.into(), tally.syncs.to_le_bytes().to_vec().into())])?;
        self.0.flush().map_err(plain)?;
        tally.file.write_all_at(&seal(SYNCS, &tally.syncs.to_le_bytes()), 0)
    }

    /// So that damage is found now, and not by a leader. It is done on a thread that can be left behind, since sled
    /// searches for ever in a tree whose pages no longer fit together.
    fn read_all(&self) -> io::Result<()> {
        let (records, (progress, steps)) = (self.clone(), mpsc::sync_channel(1024));
        let reader = std::thread::spawn(move || {
            records.0.iter().try_for_each(|record| {
                let _ = progress.send(());
                record.and_then(|(key, sealed)| unseal(&key, &sealed).map(drop))
            })
        });
        // In short waits, so that being frozen meanwhile counts as only one.
        let mut waits = 0;
        while waits < STUCK_AFTER_WAITS {
            match steps.recv_timeout(Duration::from_millis(100)) {
                Ok(()) => waits = 0,
                Err(RecvTimeoutError::Timeout) => waits += 1,
                Err(RecvTimeoutError::Disconnected) => {
                    return reader.join().map_err(|_| damaged("it cannot be read"))?.map_err(plain);
                }
            }
        }
        Err(damaged("its pages do not fit together"))
    }

    /// Refuses records that are damaged, or have gone back in time.
    pub fn check_against(&self, tally_file: &Path) -> io::Result<Tally> {
        self.read_all()?;
        let count = |bytes: Option<Bytes>| bytes.and_then(|it| it[..].try_into().ok()).map_or(0, u64::from_le_bytes);
        let file = File::options().create(true).truncate(false).write(true).open(tally_file)?;
        let (syncs, at_least) = (count(self.get(SYNCS)?), count(unseal(SYNCS, &std::fs::read(tally_file)?).ok()));
        if syncs < at_least {
            return Err(damaged(format_args!("it has lost its last {} syncs", at_least - syncs)));
        }
        Ok(Tally { file, syncs })
    }
}

/// A count of syncs, kept outside sled.
///
/// sled reads its own log up to the first frame that is damaged and says nothing, which would leave a voter that has
/// forgotten what it promised. The count is written after each sync and never synced itself, so it costs next to
/// nothing, and can only lag.
pub(super) struct Tally {
    file: File,
    syncs: u64,
}

/// sled puts its own source files and lines before each cause.
fn plain(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string().rsplit(" -> ").next().unwrap_or_default())
}

fn seal(key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &checksum(key, value)].concat()
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

fn unseal(key: &[u8], sealed: &[u8]) -> io::Result<Bytes> {
    match sealed.split_last_chunk() {
        Some((value, stored)) if *stored == checksum(key, value) => Ok(Bytes::copy_from_slice(value)),
        _ => Err(damaged(format_args!("the record {} fails its checksum", key.escape_ascii()))),
    }
}
