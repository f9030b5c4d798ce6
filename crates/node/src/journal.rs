//! Where the agent durably notes who it is, and which tokens it has used.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hawser_api::stored::JournalEntry;
use hawser_config::write_private;
use hawser_host::Host;
use parking_lot::Mutex;
use prost::Message;

/// Each write is durable when it returns, and is whole or absent after a crash.
#[async_trait]
pub trait Journal: Send + Sync {
    /// After this, call [`Journal::replace`] before any append.
    async fn read(&self) -> io::Result<Vec<JournalEntry>>;
    async fn append(&self, entry: JournalEntry) -> io::Result<()>;
    async fn replace(&self, entry: JournalEntry) -> io::Result<()>;
}

/// For simulated nodes. Clones share their entries.
#[derive(Clone, Default)]
pub struct MemoryJournal(Arc<Mutex<Vec<JournalEntry>>>);

#[async_trait]
impl Journal for MemoryJournal {
    async fn read(&self) -> io::Result<Vec<JournalEntry>> {
        Ok(self.0.lock().clone())
    }

    async fn append(&self, entry: JournalEntry) -> io::Result<()> {
        self.0.lock().push(entry);
        Ok(())
    }

    async fn replace(&self, entry: JournalEntry) -> io::Result<()> {
        *self.0.lock() = vec![entry];
        Ok(())
    }
}

pub struct FileJournal {
    pub host: Host,
    pub path: PathBuf,
}

const HEADER_BYTES: usize = 8;

fn frame(entry: &JournalEntry) -> Vec<u8> {
    let body = entry.encode_to_vec();
    [&(body.len() as u32).to_le_bytes(), &crc32fast::hash(&body).to_le_bytes(), &body[..]].concat()
}

/// The body of the frame at the start of `bytes`, if it is whole.
fn body_of(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
    (!body.is_empty() && crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

fn parse(mut bytes: &[u8]) -> io::Result<Vec<JournalEntry>> {
    let mut entries = Vec::new();
    while let Some(body) = body_of(bytes) {
        entries.push(JournalEntry::decode(body)?);
        bytes = &bytes[HEADER_BYTES + body.len()..];
    }
    // A crash can tear the last append, which nothing has relied on. The first frame is never appended.
    if entries.is_empty() || (1..bytes.len()).any(|at| body_of(&bytes[at..]).is_some()) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged; remove it, and the node joins afresh"));
    }
    Ok(entries)
}

impl FileJournal {
    async fn with_path<T: Send + 'static>(
        &self,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let path = self.path.clone();
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot use {}: {error}", self.path.display()));
        self.host.blocking(move || work(path)).await.map_err(named)
    }
}

#[async_trait]
impl Journal for FileJournal {
    async fn read(&self) -> io::Result<Vec<JournalEntry>> {
        self.with_path(|path| if path.try_exists()? { parse(&fs::read(path)?) } else { Ok(Vec::new()) }).await
    }

    async fn append(&self, entry: JournalEntry) -> io::Result<()> {
        self.with_path(move |path| {
            let mut file = File::options().append(true).open(path)?;
            file.write_all(&frame(&entry))?;
            file.sync_data()
        })
        .await
    }

    async fn replace(&self, entry: JournalEntry) -> io::Result<()> {
        self.with_path(move |path| write_private(&path, &frame(&entry))).await
    }
}

#[cfg(test)]
mod tests {
    use hawser_api::stored::journal_entry::Used;

    use super::*;

    fn entry(serial: u64) -> JournalEntry {
        JournalEntry { standing: None, used: vec![Used { serial, id: None }] }
    }

    #[test]
    fn a_torn_last_write_is_dropped_and_damage_before_it_is_refused() {
        let whole = [frame(&entry(1)), frame(&entry(2)), frame(&entry(3))].concat();
        let third = whole.len() / 3 * 2;
        for end in third..whole.len() {
            assert_eq!(parse(&whole[..end]).unwrap(), [entry(1), entry(2)]);
        }
        assert_eq!(parse(&[&whole[..third], &[0; 40]].concat()).unwrap(), [entry(1), entry(2)]);
        for at in 0..third {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x10;
            assert!(parse(&damaged).is_err(), "byte {at}");
        }
    }
}
