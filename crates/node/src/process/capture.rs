//! Copies a container's output to its logs.
//!
//! The container gets pipes and not the files: `echo > /dev/stdout` opens its output anew, which would empty a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use hawser_api::pb::Output;
use tokio::net::unix::pipe;

use crate::logs::{self, OpenLog};

const BUFFER_BYTES: usize = 64 << 10;
/// How much of the end of stderr goes into the diagnostics of a failure. A Java stack trace needs this much.
const TAIL_BYTES: u64 = 3072;
/// A pipe holds no more, unless root has raised the limit.
const LARGEST_PIPE_BYTES: u64 = 1 << 20;
const ROTATE_AFTER_BYTES: usize = 256 << 10;

pub(super) struct Capture {
    pipe: pipe::Receiver,
    log: File,
    kept_bytes: u64,
}

impl Capture {
    /// Also gives the container's end of the pipe.
    pub fn new(folder: &Path, output: Output, kept_bytes: u64) -> io::Result<(Self, OwnedFd)> {
        let (path, (writer, pipe)) = (folder.join(logs::file_name(output)), pipe::pipe()?);
        let log = File::options().create(true).append(true).open(&path)?;
        Ok((Self { pipe, log, kept_bytes }, writer.into_blocking_fd()?))
    }

    /// Copies until every writer has closed the pipe. With the disk full it drops the output, and the container runs on.
    pub async fn copy(&self) {
        let (mut buffer, mut unrotated) = (vec![0; BUFFER_BYTES], 0);
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_read(&mut buffer) {
                Ok(0) => return,
                Ok(read) => {
                    drop((&self.log).write_all(&buffer[..read]));
                    unrotated += read;
                }
                Err(_) => {}
            }
            if unrotated >= ROTATE_AFTER_BYTES {
                drop(logs::rotate(&self.log, self.kept_bytes));
                unrotated = 0;
            }
            // A container that never stops writing must not keep its stop from being heard.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Copies what is left, without waiting for a writer outside the container.
    pub fn finish(mut self) {
        if let Ok(pipe) = self.pipe.into_nonblocking_fd() {
            drop(io::copy(&mut File::from(pipe).take(LARGEST_PIPE_BYTES), &mut self.log));
        }
    }
}

/// The end of the container's stderr. Hadoop's commands send that to a file of their own, such as `AppMaster.stderr`,
/// so it is the one of such a name that was written last.
pub(super) fn last_errors(folder: &Path) -> Option<String> {
    let written =
        OpenLog::all(folder.into()).ok()?.filter(|(name, log)| name.contains("stderr") && !log.kept.is_empty());
    let ((name, mut log), mut tail) = (written.max_by_key(|(_, log)| log.modified)?, Vec::new());
    log.file.seek(SeekFrom::Start(log.kept.end.saturating_sub(TAIL_BYTES))).ok()?;
    log.file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    Some(format!("{name} ends: {}", String::from_utf8_lossy(&tail).trim()))
}
