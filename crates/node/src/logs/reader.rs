//! Reads the logs of some containers, a batch at a time, from where it last stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hawser_api::pb::Output;
use hawser_api::pb::read_reply::Piece;
use hawser_api::{Convert, pb};
use hawser_model::{ApplicationId, ContainerId};

use super::rotation::first_kept;
use super::{LogFolder, OpenLog, file_name};

const BATCH_BYTES: usize = 512 << 10;
/// What a piece costs in a batch besides its data.
const PIECE_BYTES: usize = 64;

type Log = (ContainerId, Output);

/// What a client has asked for, and may have.
#[derive(Clone)]
pub(super) struct Request {
    pub application: ApplicationId,
    pub container: Option<ContainerId>,
    pub masters: bool,
    pub outputs: Vec<Output>,
    pub tail_lines: Option<u64>,
    pub resume: BTreeMap<Log, u64>,
}

impl Request {
    pub fn selects(&self, id: ContainerId) -> bool {
        id.application() == self.application && self.container.map_or(id.is_master() == self.masters, |one| one == id)
    }
}

#[derive(Clone, Copy)]
enum Start {
    Offset(u64),
    LastLines(u64),
}

pub(super) struct Reader {
    folder: LogFolder,
    outputs: Vec<Output>,
    seen: BTreeSet<ContainerId>,
    resume: BTreeMap<Log, u64>,
    /// Logs that may have more.
    open: BTreeMap<Log, Start>,
    /// The last log that this pass is done with.
    passed: Option<Log>,
    /// How long the log after that one was when the pass came to it. One that grows as fast as it is read must not
    /// keep the rest waiting for ever.
    goal: Option<u64>,
}

impl Reader {
    pub fn new(folder: LogFolder, outputs: Vec<Output>, resume: BTreeMap<Log, u64>) -> Self {
        Self { folder, outputs, resume, seen: BTreeSet::new(), open: BTreeMap::new(), passed: None, goal: None }
    }

    pub fn add(&mut self, container: ContainerId, tail_lines: Option<u64>) {
        if self.seen.insert(container) {
            for log in self.outputs.iter().map(|&output| (container, output)) {
                let start = self.resume.remove(&log).map(Start::Offset).or(tail_lines.map(Start::LastLines));
                self.open.insert(log, start.unwrap_or(Start::Offset(0)));
            }
        }
    }

    /// The next part of a pass over all the open logs, and whether the pass is over. `is_live` is asked before a log is
    /// read, so a log is whole once its container has ended and it has no more.
    pub fn next_batch(&mut self, is_live: impl Fn(ContainerId) -> bool) -> io::Result<(Vec<Piece>, bool)> {
        let (mut pieces, mut room) = (Vec::new(), BATCH_BYTES);
        while let Some((&log, &start)) = self.open.range((self.passed.map_or(Unbounded, Excluded), Unbounded)).next() {
            let has_ended = !is_live(log.0);
            let (offset, data, length) = match self.folder.open(log.0, file_name(log.1)) {
                Ok(file) => read(&file, start, room)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => Default::default(),
                Err(error) => {
                    return Err(io::Error::new(
                        error.kind(),
                        format!("the {} of {}: {error}", file_name(log.1), log.0),
                    ));
                }
            };
            let end = offset + data.len() as u64;
            let last = has_ended && end >= length;
            match last {
                true => self.open.remove(&log),
                false => self.open.insert(log, Start::Offset(end)),
            };
            if last || (!has_ended && end >= length.min(*self.goal.get_or_insert(length))) {
                (self.passed, self.goal) = (Some(log), None);
            }
            if last || !data.is_empty() {
                room = room.saturating_sub(data.len() + PIECE_BYTES);
                pieces.push(Piece {
                    at: Some(pb::LogPosition { container: log.0.to_wire(), output: log.1.into(), offset }),
                    data,
                    last,
                });
            }
            if room == 0 {
                return Ok((pieces, false));
            }
        }
        self.passed = None;
        Ok((pieces, true))
    }
}

/// Gives where it began, what it read, and the file's length.
fn read(log: &OpenLog, start: Start, limit: usize) -> io::Result<(u64, Vec<u8>, u64)> {
    let offset = match start {
        Start::Offset(offset) => offset.max(log.kept.start),
        Start::LastLines(lines) => start_of_last_lines(&log.file, log.kept.clone(), lines)?,
    };
    let mut data = vec![0; log.kept.end.saturating_sub(offset).min(limit as u64) as usize];
    let read = log.file.read_at(&mut data, offset)?;
    data.truncate(read);
    // What was rotated away meanwhile has read as zeros.
    let gone = if read == 0 { 0 } else { first_kept(&log.file)?.saturating_sub(offset).min(read as u64) };
    data.drain(..gone as usize);
    Ok((offset + gone, data, log.kept.end))
}

/// Counts `lines` down from the block's end. Gives where the line begins at which none is left.
pub(super) fn lines_back(block: &[u8], lines: &mut u64) -> Option<u64> {
    let mut newlines = block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n');
    newlines.find_map(|(at, _)| {
        *lines -= 1;
        (*lines == 0).then_some(at as u64 + 1)
    })
}

/// Reads backwards, so that the time follows the lines wanted and not the size of the log.
fn start_of_last_lines(file: &File, kept: Range<u64>, mut lines: u64) -> io::Result<u64> {
    if lines == 0 {
        return Ok(kept.end);
    }
    let mut block = [0; 16 << 10];
    // A newline at the very end closes the last line, and begins none.
    let mut end = kept.end.saturating_sub(1);
    while end > kept.start {
        let start = end.saturating_sub(block.len() as u64).max(kept.start);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = lines_back(block, &mut lines) {
            return Ok(start + at);
        }
        end = start;
    }
    Ok(kept.start)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_tail_counts_lines_with_or_without_a_last_newline() {
        let long = format!("a\n{}\nc\n", "b".repeat(40_000));
        for (text, lines, start) in [
            ("a\nb\nc\n", 2, 2),
            ("a\nb\nc", 1, 4),
            ("a\nb\n", 5, 0),
            ("a\n", 0, 2),
            ("", 3, 0),
            ("\n\n", 1, 1),
            (&long, 2, 2),
        ] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            assert_eq!(start_of_last_lines(&file, 0..text.len() as u64, lines).unwrap(), start, "{lines} lines");
        }
    }
}
