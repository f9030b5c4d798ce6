//! Records that a state machine keeps on disk and not in memory.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use crate::store::{self, Change, Store};
use crate::wire::pb::{Chunk, HistoryRecords, history_records::Record};

pub(crate) const SECTION: &str = "history";
const PREFIX: u8 = b'h';
/// With records of up to a megabyte, a chunk stays below the limit on a message.
const RECORDS_PER_CHUNK: usize = 32;

/// A map that only `apply` changes.
///
/// It is synced before the log that made it is purged, and is sent with every snapshot. It may be *ahead* of the
/// state in memory, after a restart or a snapshot; applying the log again brings the two together. So a write must
/// not depend on a read, and the state in memory must say which keys count.
#[derive(Clone)]
pub struct History(Arc<dyn Store>);

impl History {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(store)
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.0.get(&stored(key))
    }

    pub fn write(&self, changes: impl IntoIterator<Item = Change>) -> io::Result<()> {
        let changes = changes.into_iter().map(|change| match change {
            Change::Put(key, value) => Change::Put(stored(&key), value),
            Change::Remove(key) => Change::Remove(stored(&key)),
        });
        self.0.write(changes.collect())
    }

    fn pages(&self) -> impl Iterator<Item = io::Result<Vec<(Vec<u8>, Bytes)>>> + Send + use<> {
        store::pages(self.0.clone(), vec![PREFIX]..vec![PREFIX + 1], RECORDS_PER_CHUNK)
    }

    pub(crate) fn export(&self) -> impl Iterator<Item = io::Result<Chunk>> + Send + use<> {
        self.pages().map(|page| {
            let records = page?.into_iter().map(|(key, value)| Record { key: Bytes::from(key).slice(1..), value });
            let data = HistoryRecords { records: records.collect() }.encode_to_vec().into();
            Ok(Chunk { section: SECTION.into(), data })
        })
    }

    /// Writes the records of one exported chunk, and adds their keys to `imported`.
    pub(crate) fn import(&self, chunk: Chunk, imported: &mut BTreeSet<Vec<u8>>) -> io::Result<()> {
        let records = HistoryRecords::decode(chunk.data)?.records;
        imported.extend(records.iter().map(|record| stored(&record.key)));
        self.write(records.into_iter().map(|record| Change::Put(record.key.into(), record.value)))
    }

    pub(crate) fn keep_only(&self, imported: &BTreeSet<Vec<u8>>) -> io::Result<()> {
        self.pages().try_for_each(|page| {
            let stale = page?.into_iter().map(|(key, _)| key).filter(|key| !imported.contains(key));
            self.0.write(stale.map(Change::Remove).collect())
        })
    }
}

fn stored(key: &[u8]) -> Vec<u8> {
    [&[PREFIX], key].concat()
}
