//! A node's disks, and when it is set aside.

use std::path::PathBuf;
use std::time::Duration;

use hawser_model::Mebibytes;

use crate::ConfigError;
use crate::file::Keys;
use crate::isolation::absolute_paths;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthSettings {
    /// Where containers work. Without any, they do in the data folder.
    pub disks: Vec<PathBuf>,
    /// A disk with less is full.
    pub disk_min_free: Mebibytes,
    pub script: Option<PathBuf>,
    /// Between runs of the script, and between trial writes to each disk. Also how long failed launches set a node aside.
    pub interval: Duration,
    /// For the script, and for a disk to answer.
    pub timeout: Duration,
}

impl HealthSettings {
    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let (least, minute) = (Duration::from_millis(100), Duration::from_secs(60));
        Ok(Self {
            disks: absolute_paths(keys, "disks")?,
            disk_min_free: keys.optional("disk-min-free")?.unwrap_or(Mebibytes(1024)),
            script: keys.optional_path("health-script")?,
            interval: keys.duration("health-interval", least, minute)?,
            timeout: keys.duration("health-timeout", least, minute * 2)?,
        })
    }
}
