//! Copies a container's output to its logs.
//!
//! The container gets pipes and not the files: `echo > /dev/stdout` opens its output anew, which would empty a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use hawser_api::pb::Output;
use tokio::net::unix::pipe;

use crate::local::entries;
use crate::logs;

const BUFFER_BYTES: usize = 64 << 10;
/// How much of the end of stderr goes into the diagnostics of a failure. A Java stack trace needs this much.
const TAIL_BYTES: u64 = 3072;
/// A pipe holds no more, unless root has raised the limit.
const LARGEST_PIPE_BYTES: u64 = 1 << 20;

pub(super) struct Capture {
    pipe: pipe::Receiver,
    log: File,
}

impl Capture {
    /// Also gives the container's end of the pipe.
    pub fn new(folder: &Path, output: Output) -> io::Result<(Self, OwnedFd)> {
        let (path, (writer, pipe)) = (folder.join(logs::file_name(output)), pipe::pipe()?);
        let log = File::options().create(true).append(true).open(&path)?;
        Ok((Self { pipe, log }, writer.into_blocking_fd()?))
    }

    /// Copies until every writer has closed the pipe. With the disk full it drops the output, and the container runs on.
    pub async fn copy(&self) {
        let mut buffer = vec![0; BUFFER_BYTES];
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_read(&mut buffer) {
                Ok(0) => return,
                Ok(read) => drop((&self.log).write_all(&buffer[..read])),
                Err(_) => {}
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
    let written = entries(folder).ok()?.into_iter().filter_map(|path| {
        let name = path.file_name()?.to_str().filter(|name| name.contains("stderr"))?.to_owned();
        let log = logs::open(&path).ok()?;
        let metadata = log.metadata().ok().filter(|it| it.len() > 0)?;
        Some((metadata.modified().ok()?, name, metadata.len(), log))
    });
    let ((_, name, length, mut log), mut tail) = (written.max_by_key(|it| it.0)?, Vec::new());
    log.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).ok()?;
    log.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    Some(format!("{name} ends: {}", String::from_utf8_lossy(&tail).trim()))
}
