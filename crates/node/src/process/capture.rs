//! Copies a container's output to its logs.
//!
//! The container gets pipes and not the files: `echo > /dev/stdout` opens its output anew, which would empty a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use hawser_api::pb::Output;
use tokio::net::unix::pipe;

use crate::logs;

const BUFFER_BYTES: usize = 64 << 10;
/// How much of the end of stderr goes into the diagnostics of a failure.
const TAIL_BYTES: u64 = 1024;
/// A pipe holds no more, unless root has raised the limit.
const LARGEST_PIPE_BYTES: u64 = 1 << 20;

pub(super) struct Capture {
    pipe: pipe::Receiver,
    log: File,
    path: PathBuf,
}

impl Capture {
    /// Also gives the container's end of the pipe.
    pub fn new(folder: &Path, output: Output) -> io::Result<(Self, OwnedFd)> {
        let (path, (writer, pipe)) = (folder.join(logs::file_name(output)), pipe::pipe()?);
        let log = File::options().create(true).append(true).open(&path)?;
        Ok((Self { pipe, log, path }, writer.into_blocking_fd()?))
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

    /// Copies what is left, without waiting for a writer outside the container. Gives the end of the log.
    pub fn finish(mut self) -> io::Result<String> {
        drop(io::copy(&mut File::from(self.pipe.into_nonblocking_fd()?).take(LARGEST_PIPE_BYTES), &mut self.log));
        let (mut log, mut tail) = (logs::open(&self.path)?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        log.take(TAIL_BYTES).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).trim().to_owned())
    }
}
