//! A server's file. Its name, its peers and its queues are not here: they are the cluster's, and are in its data.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_model::Mebibytes;

use crate::file::Keys;
use crate::{Address, ConfigError, HadoopServerSettings, HostFiles, Logging, Token};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerConfig {
    pub data: PathBuf,
    pub listen: Address,
    /// With it, a server whose folder is empty waits to be made a member.
    pub join_key: Option<Token>,
    pub settings: ServerSettings,
    pub logging: Logging,
}

/// Only a leader's verdicts reach the log, never these, so servers may differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerSettings {
    pub node_expiry: Duration,
    pub master_expiry: Duration,
    pub launch_expiry: Duration,
    pub max_finished_applications: u32,
    /// The least that the log grows between snapshots.
    pub snapshot_after_bytes: u64,
    /// Gives the racks of stock NodeManagers.
    pub topology_script: Option<PathBuf>,
    /// How long a drain may take, unless it is told.
    pub drain_deadline: Duration,
    /// They seed a new cluster, and `yarn rmadmin -refreshNodes` reads them.
    pub host_files: HostFiles,
    /// What `yarn rmadmin -refreshQueues` reads.
    pub queue_file: Option<PathBuf>,
    pub backup: Option<BackupSchedule>,
    /// For the files of all users.
    pub upload_space: Mebibytes,
    pub hadoop: HadoopServerSettings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupSchedule {
    pub folder: PathBuf,
    pub interval: Duration,
    pub keep: NonZeroU32,
}

impl BackupSchedule {
    fn take(keys: &mut Keys) -> Result<Option<Self>, ConfigError> {
        const KEEP: NonZeroU32 = NonZeroU32::new(24).unwrap();
        let interval = keys.duration("backup.interval", Duration::from_secs(1), Duration::from_secs(3600))?;
        let keep = keys.optional("backup.keep")?.unwrap_or(KEEP);
        Ok(keys.optional_path("backup.folder")?.map(|folder| Self { folder, interval, keep }))
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            node_expiry: Duration::from_secs(2 * 60),
            master_expiry: Duration::from_secs(15 * 60),
            launch_expiry: Duration::from_secs(10 * 60),
            max_finished_applications: 10_000,
            // Below this, the syncs of a snapshot cost more than the log that it saves.
            snapshot_after_bytes: 128 << 10,
            topology_script: None,
            drain_deadline: Duration::from_secs(3600),
            host_files: HostFiles::default(),
            queue_file: None,
            backup: None,
            upload_space: Mebibytes(10 << 10),
            hadoop: HadoopServerSettings::default(),
        }
    }
}

impl ServerConfig {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut keys = Keys::read(path)?;
        let config = Self::take(&mut keys)?;
        keys.finish().map(|()| config)
    }

    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let (default, least) = (ServerSettings::default(), Duration::from_secs(1));
        Ok(Self {
            data: keys.path("data")?,
            listen: keys.required("listen")?,
            join_key: keys.optional("join-key")?,
            settings: ServerSettings {
                node_expiry: keys.duration("node-expiry", least, default.node_expiry)?,
                master_expiry: keys.duration("master-expiry", least, default.master_expiry)?,
                launch_expiry: keys.duration("launch-expiry", least, default.launch_expiry)?,
                max_finished_applications: keys
                    .optional("max-finished-applications")?
                    .map_or(default.max_finished_applications, NonZeroU32::get),
                snapshot_after_bytes: keys
                    .optional("snapshot-after-kb")?
                    .map_or(default.snapshot_after_bytes, |kb: NonZeroU32| u64::from(kb.get()) << 10),
                topology_script: keys.optional_path("topology-script")?,
                drain_deadline: keys.duration("drain-deadline", Duration::ZERO, default.drain_deadline)?,
                host_files: HostFiles {
                    include: keys.optional_path("nodes.include")?,
                    exclude: keys.optional_path("nodes.exclude")?,
                },
                queue_file: keys.optional_path("queue-file")?,
                backup: BackupSchedule::take(keys)?,
                upload_space: keys.optional("upload-space")?.unwrap_or(default.upload_space),
                hadoop: HadoopServerSettings::take(keys)?,
            },
            logging: Logging::take(keys)?,
        })
    }
}
