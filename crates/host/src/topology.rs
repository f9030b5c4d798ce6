//! Asks a site's topology script which rack a machine is in.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(4);

/// As Hadoop does, it gives the script the machine's IP address, and takes the first word that it prints.
pub async fn ask_topology_script(script: &Path, host: &str) -> io::Result<String> {
    let ask = async {
        let mut addresses = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await?;
        let address = addresses.next().ok_or_else(|| io::Error::other("the name has no address"))?.ip().to_string();
        let ran =
            tokio::process::Command::new(script).arg(address).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        match String::from_utf8_lossy(&ran.stdout).split_whitespace().next() {
            Some(rack) if ran.status.success() => Ok(format!("/{}", rack.trim_start_matches('/'))),
            _ => Err(io::Error::other(format!("it gave no rack, and ended with {}", ran.status))),
        }
    };
    let rack = tokio::time::timeout(PATIENCE, ask).await.unwrap_or_else(|late| Err(late.into()));
    rack.map_err(|cause| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("cannot ask {} about {host}: {cause}", script.display()))
    })
}
