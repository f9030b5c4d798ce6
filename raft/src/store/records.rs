//! Records in sled. Nothing else names sled, whose file format may change between its versions.

use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::Change;
use crate::wire::damaged;

/// A flush rewrites each leaf that it touched, whole, so leaves are as small as sled allows them to be useful.
const RECORDS_PER_LEAF: usize = 8;
/// The log is served from memory, so this holds only its tail and recently read history.
const CACHE_BYTES: usize = 2 << 20;
/// zstd's fast mode: compression is on the path of every commit.
const COMPRESSION_LEVEL: i32 = -5;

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
        config.open().map(Self)
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.0.get(key)?.map(|sealed| unseal(key, &sealed)).transpose()
    }

    pub fn scan(&self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let records = self.0.range(keys).take(limit);
        records.map(|record| record.and_then(|(key, sealed)| Ok((key.to_vec(), unseal(&key, &sealed)?)))).collect()
    }

    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for change in changes {
            match change {
                Change::Put(key, value) => batch.insert(&*key, [&value, &checksum(&key, &value)[..]].concat()),
                Change::Remove(key) => batch.remove(key),
            }
        }
        self.0.apply_batch(batch)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.flush().map(drop)
    }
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
