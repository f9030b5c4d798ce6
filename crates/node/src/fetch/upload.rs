//! Fetches a file that the servers keep.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use hawser_client::Backoff;
use hawser_client::uploads::{download, named_by};
use hawser_host::Host;
use hawser_model::{Mebibytes, SharedFile};
use tokio::time::Instant;

use super::unpack::{Room, bring, is_archive};

/// For a server that has it to come back.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) async fn copy(
    file: &SharedFile,
    token: &str,
    servers: &[String],
    target: &Path,
    limit: Mebibytes,
) -> io::Result<()> {
    Room::new(limit).take(named_by(token).map_or(0, |upload| upload.bytes))?;
    let (host, token, whole) =
        (Host::system(), token.parse().map_err(io::Error::other)?, target.with_extension("part"));
    let (deadline, mut backoff) = (Instant::now() + PATIENCE, Backoff::default());
    while let Err(error) = download(&host, servers, &token, || File::create(&whole)).await {
        if error.kind() != io::ErrorKind::NotConnected || Instant::now() > deadline {
            return Err(error);
        }
        backoff.pause().await;
    }
    match is_archive(file) {
        true => bring(&whole, target, file, Room::new(limit)).and_then(|()| std::fs::remove_file(whole)),
        false => std::fs::rename(whole, target),
    }
}
