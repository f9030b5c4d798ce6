//! A node's file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_model::{Mebibytes, NodeName, Partition, Rack, Resources};

use crate::file::Keys;
use crate::{
    Address, ClientConfig, ConfigError, HadoopNodeSettings, HealthSettings, IsolationSettings, Logging, StorageSettings,
};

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
    /// Where this was read from. It holds the token.
    pub file: PathBuf,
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
    /// What it offers. Each of these three is found out from the machine when it is not given.
    pub memory: Option<Mebibytes>,
    pub vcores: Option<u64>,
    pub gpus: Option<u64>,
    pub other_resources: Resources,
    pub attributes: BTreeMap<String, String>,
    pub isolation: IsolationSettings,
    pub health: HealthSettings,
    /// Between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    pub log_retention: Duration,
    /// The variables of the agent that containers get too.
    pub inherit_env: Vec<String>,
    pub hadoop: HadoopNodeSettings,
    pub storage: StorageSettings,
    pub logging: Logging,
}

impl NodeConfig {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut keys = Keys::read(path)?;
        let config = Self { file: path.to_owned(), ..Self::take(&mut keys)? };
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
        let others: Vec<(_, u64)> = keys.pairs("resources")?;
        let config = Self {
            file: PathBuf::new(),
            name: keys.optional("name")?,
            data: keys.path("data")?,
            advertise: keys.optional("advertise")?.unwrap_or_else(|| Address::clone(&listen)),
            listen,
            cluster: ClientConfig::take(keys)?,
            rack: keys.optional("rack")?,
            topology_script: keys.optional_path("topology-script")?,
            label: keys.optional("label")?,
            memory: keys.optional("memory")?,
            vcores: keys.optional("vcores")?,
            gpus: keys.optional("gpus")?,
            other_resources: others.iter().fold(Resources::default(), |all, (name, count)| all.with(name, *count)),
            attributes: keys.pairs("attributes")?.into_iter().collect(),
            isolation: IsolationSettings::take(keys)?,
            health: HealthSettings::take(keys)?,
            stop_grace: keys.duration("stop-grace", Duration::ZERO, Duration::from_secs(2))?,
            log_retention: keys.duration("log-retention", Duration::from_secs(1), Duration::from_secs(3 * 86_400))?,
            inherit_env: INHERITED.map(String::from).into_iter().chain(keys.list("inherit-env")?).collect(),
            hadoop: HadoopNodeSettings::take(keys)?,
            storage: StorageSettings::take(keys)?,
            logging: Logging::take(keys)?,
        };
        config.capacity(&Resources::new(1, 1)).validate().map_err(|cause| keys.error(cause))?;
        Ok(config)
    }

    /// What the node offers, on a machine that has `found` to give.
    pub fn capacity(&self, found: &Resources) -> Resources {
        let memory = self.memory.map_or(found.memory_mb, |it| it.0);
        let usual = Resources::new(memory, self.vcores.unwrap_or(found.vcores))
            .with(Resources::GPU, self.gpus.unwrap_or(found.amount_of(Resources::GPU)));
        self.other_resources.named().fold(usual, |all, (name, count)| all.with(name, count))
    }
}
