//! A node's file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_model::{Mebibytes, NodeName, Partition, Rack, Resources};

use crate::file::Keys;
use crate::{Address, ClientConfig, ConfigError, HadoopNodeSettings, Logging};

/// YARN's list, and what a process needs to know its user.
const INHERITED: [&str; 14] = [
    "PATH",
    "LANG",
    "TZ",
    "HOME",
    "USER",
    "LOGNAME",
    "JAVA_HOME",
    "HADOOP_HOME",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_YARN_HOME",
    "HADOOP_MAPRED_HOME",
    "HADOOP_CONF_DIR",
    "CLASSPATH_PREPEND_DISTCACHE",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    /// The machine's host name when it is not given.
    pub name: Option<NodeName>,
    pub data: PathBuf,
    pub listen: Address,
    pub advertise: Address,
    pub cluster: ClientConfig,
    /// Without it, the topology script is asked, if there is one.
    pub rack: Option<Rack>,
    pub topology_script: Option<PathBuf>,
    pub label: Option<Partition>,
    pub capacity: Resources,
    /// Between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    pub log_retention: Duration,
    /// The variables of the agent that containers get too.
    pub inherit_env: Vec<String>,
    pub hadoop: HadoopNodeSettings,
    pub logging: Logging,
}

impl NodeConfig {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut keys = Keys::read(path)?;
        let config = Self::take(&mut keys)?;
        keys.finish()?;
        if config.advertise.is_wildcard() {
            return Err(
                keys.error(format!("nobody can call {}; set `advertise` to this node's address", config.advertise))
            );
        }
        Ok(config)
    }

    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let listen =
            keys.optional("listen")?.map_or_else(|| "127.0.0.1:7110".parse(), Ok).map_err(|it| keys.error(it))?;
        let memory = keys.optional("memory")?.unwrap_or(Mebibytes(8192));
        let scalars = Resources::new(memory.0, keys.optional("vcores")?.unwrap_or(8));
        let scalars = scalars.with(Resources::GPU, keys.optional("gpus")?.unwrap_or(0));
        let capacity = keys.counts("resources")?.iter().fold(scalars, |all, (name, count)| all.with(name, *count));
        capacity.validate().map_err(|cause| keys.error(cause))?;
        Ok(Self {
            name: keys.optional("name")?,
            data: keys.path("data")?,
            advertise: keys.optional("advertise")?.unwrap_or_else(|| Address::clone(&listen)),
            listen,
            cluster: ClientConfig::take(keys)?,
            rack: keys.optional("rack")?,
            topology_script: keys.optional_path("topology-script")?,
            label: keys.optional("label")?,
            capacity,
            stop_grace: keys.duration("stop-grace", Duration::ZERO, Duration::from_secs(2))?,
            log_retention: keys.duration("log-retention", Duration::from_secs(1), Duration::from_secs(3 * 86_400))?,
            inherit_env: INHERITED.map(String::from).into_iter().chain(keys.list("inherit-env")?).collect(),
            hadoop: HadoopNodeSettings::take(keys)?,
            logging: Logging::take(keys)?,
        })
    }
}
