//! A throwaway cluster to measure.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hawser_client::Client;
use hawser_dev::{ClusterSpec, DevCluster, Lifetime};
use procfs::process::Process;
use tempfile::TempDir;

/// Dropping it ends its processes and removes its data.
pub struct Rig {
    pub cluster: DevCluster,
    pub client: Client,
    _folder: TempDir,
}

impl Rig {
    /// Three servers, and `nodes` real nodes. The data goes in a new folder inside `parent`, whose disk is measured too.
    pub async fn start(hawser: PathBuf, parent: &Path, nodes: u16) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("hawser-bench-").tempdir_in(parent)?;
        let cluster = DevCluster::at(folder.path(), hawser, Lifetime::Tied)?;
        cluster.create(&ClusterSpec { nodes, settings: Vec::new(), ..ClusterSpec::new("bench".parse()?) }).await?;
        cluster.up().await?;
        Ok(Self { client: cluster.client()?, cluster, _folder: folder })
    }

    pub(crate) async fn leader(&self) -> Result<String> {
        self.client.status().await?.leader.context("the cluster has no leader")
    }

    pub(crate) async fn process(&self, name: &str) -> Result<Process> {
        Ok(Process::new(self.cluster.pid(name).await?.with_context(|| format!("{name} has stopped"))?)?)
    }
}

pub(crate) fn cpu_time(process: &Process) -> Result<Duration> {
    let stat = process.stat()?;
    Ok(Duration::from_secs_f64((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64))
}

pub(crate) fn resident_mb(process: &Process) -> Result<f64> {
    Ok(process.status()?.vmrss.context("the kernel reports no resident size")? as f64 / 1024.0)
}
