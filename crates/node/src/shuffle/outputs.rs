//! Finds a reducer's part of a map's output.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use hawser_hadoop_wire::shuffle::Segment;
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, OFlags, openat};

use crate::local::Home;

/// Enough for two million reducers.
const INDEX_BYTES: u64 = 48 << 20;
/// A few mebibytes. Past this, each index is checked once more.
const INDEXES_REMEMBERED: usize = 100_000;

/// The job owns these folders, and could otherwise link to any file that the agent can read.
fn open_in(folder: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    Ok(openat(folder, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?)
}

/// The folders that hold one application's outputs, one on each disk that has any.
pub(super) struct Outputs(Vec<OwnedFd>);

impl Outputs {
    pub fn open(homes: &[Home]) -> Self {
        Self(homes.iter().filter_map(|home| open_in(open_in(CWD, &home.application).ok()?, "output").ok()).collect())
    }

    /// The map's file, and where the part is in it.
    pub fn find(&self, map: &str, partition: u32, indexes: &SoundIndexes) -> io::Result<(File, Segment)> {
        // A map may have put each of its files on any disk.
        let folders = Vec::from_iter(self.0.iter().filter_map(|folder| open_in(folder, map).ok()));
        let open = |name: &str| {
            let none = Err(io::ErrorKind::NotFound.into());
            let file = File::from(folders.iter().fold(none, |found, it| found.or_else(|_| open_in(it, name)))?);
            let facts = file.metadata()?;
            if facts.is_file() { Ok((file, facts)) } else { Err(io::Error::other("it is not a plain file")) }
        };
        let ((index, index_facts), (file, facts)) = (open("file.out.index")?, open("file.out")?);
        let segment = indexes.look_up(&index, &index_facts, partition)?;
        match segment.offset + segment.stored_length <= facts.len() {
            true => Ok((file, segment)),
            false => Err(io::Error::other("it is shorter than its index says")),
        }
    }
}

/// A file, as it was at one time.
#[derive(PartialEq, Eq, Hash)]
struct Edition {
    device: u64,
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

/// Those that have passed their checksum. Reading a whole index for each reducer would cost more than sending its part.
#[derive(Default)]
pub(super) struct SoundIndexes(Mutex<HashSet<Edition>>);

impl SoundIndexes {
    fn look_up(&self, index: &File, facts: &Metadata, partition: u32) -> io::Result<Segment> {
        let changed = (facts.ctime(), facts.ctime_nsec());
        let edition = Edition { device: facts.dev(), inode: facts.ino(), bytes: facts.len(), changed };
        let mut entry = [0; Segment::BYTES];
        if self.0.lock().contains(&edition)
            && index.read_exact_at(&mut entry, u64::from(partition) * Segment::BYTES as u64).is_ok()
        {
            return Segment::decode(&entry).map_err(io::Error::other);
        }
        let mut whole = Vec::new();
        index.take(INDEX_BYTES).read_to_end(&mut whole)?;
        let segment = Segment::find(&whole, partition).map_err(io::Error::other)?;
        let mut sound = self.0.lock();
        if sound.len() >= INDEXES_REMEMBERED {
            sound.clear();
        }
        sound.insert(edition);
        Ok(segment)
    }
}
