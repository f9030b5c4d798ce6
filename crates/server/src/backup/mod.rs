//! Backups, and the two ways back for a cluster that has lost its quorum for good.

mod format;
mod revival;
pub(crate) mod schedule;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use futures_util::stream::BoxStream;
use hawser_model::{Principal, UnixMs};
use hawser_state::Cluster;

pub use format::{Backup, looks_like_one};
pub use revival::{Recovery, restore};

use crate::service::{Result, Service};

/// Reads the whole file, and runs the invariant checker on the state in it.
pub fn verify_stream(file: impl Read + Seek) -> io::Result<Backup> {
    let backup = format::read(file, |_| Ok(()))?;
    match Cluster::new(backup.facts.clone()).check().first() {
        Some(violation) => Err(io::Error::new(io::ErrorKind::InvalidData, violation.to_string())),
        None => Ok(backup),
    }
}

pub fn verify(path: &Path) -> io::Result<Backup> {
    let named = |it: io::Error| io::Error::new(it.kind(), format!("cannot use the backup {}: {it}", path.display()));
    File::open(path).and_then(verify_stream).map_err(named)
}

impl Service {
    /// Of this replica as it is now.
    fn backup_pieces(&self) -> format::Pieces {
        let facts = self.cluster().facts().clone();
        let servers = Vec::from_iter(self.seats().into_iter().map(|seat| seat.member.address));
        format::write(facts, self.machine.archive.clone(), &self.join_key, &servers, UnixMs(self.host.unix_ms()))
    }

    /// It holds everything that was acknowledged before the call.
    pub async fn backup(&self, caller: &Principal) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        // A backup holds every key, so taking one is recorded. That commit also shows that this server leads.
        self.note(caller, "take a backup".into()).await?;
        let (host, mut pieces) = (self.host.clone(), self.backup_pieces());
        Ok(Box::pin(async_stream::try_stream! {
            loop {
                let (piece, rest) = host.blocking(move || Ok((pieces.next().transpose()?, pieces))).await?;
                let Some(piece) = piece else { break };
                pieces = rest;
                yield piece;
            }
        }))
    }
}
