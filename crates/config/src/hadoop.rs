//! Our own settings that concern Hadoop's clients. Each key begins with `hadoop.`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hawser_model::{Invalid, Mebibytes};
use ipnet::IpNet;

use crate::file::Keys;
use crate::{Address, ConfigError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HadoopServerSettings {
    /// Besides the server's own port, for configurations that name YARN's.
    pub listen: Vec<Address>,
    /// Where stock NodeManagers may call from, which can hold no token.
    pub allow_without_token: Vec<Network>,
    /// How often a master is given a new token.
    pub master_token_interval: Duration,
}

impl Default for HadoopServerSettings {
    fn default() -> Self {
        Self { listen: Vec::new(), allow_without_token: Vec::new(), master_token_interval: Duration::from_secs(86_400) }
    }
}

impl HadoopServerSettings {
    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let usual = Self::default().master_token_interval;
        Ok(Self {
            listen: keys.comma_list("hadoop.listen")?,
            allow_without_token: keys.comma_list("hadoop.allow-without-token")?,
            master_token_interval: keys.duration("hadoop.master-token-interval", Duration::from_secs(1), usual)?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HadoopNodeSettings {
    /// What containers get as `HADOOP_CONF_DIR`, in place of the agent's own.
    pub conf_dir: Option<PathBuf>,
    /// Past this size, shared files that no container uses are removed.
    pub cache_size: Mebibytes,
    /// The auxiliary services that run in a JVM.
    pub services: Vec<String>,
    /// Their jars, and Hadoop's.
    pub service_classpath: Vec<PathBuf>,
    /// For that JVM.
    pub service_options: String,
}

impl HadoopNodeSettings {
    pub fn conf_dir_in_effect(&self) -> Option<PathBuf> {
        let inherited = || std::env::var_os("HADOOP_CONF_DIR").and_then(|it| std::path::absolute(it).ok());
        self.conf_dir.clone().or_else(inherited)
    }

    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let mut services = keys.comma_list::<String>("hadoop.services")?;
        // It is built in, and YARN's list has it.
        services.retain(|name| name != "mapreduce_shuffle");
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some(name) = services.iter().find(|name| !is_plain(name)) {
            return Err(keys.error(format!("`hadoop.services`: {name:?} has more than letters, digits and _")));
        }
        let service_classpath = keys.comma_list::<PathBuf>("hadoop.service-classpath")?;
        keys.note_if_missing("hadoop.service-classpath", !services.is_empty() && service_classpath.is_empty());
        if let Some(path) = service_classpath.iter().find(|path| path.is_relative()) {
            return Err(keys.error(format!("`hadoop.service-classpath`: {path:?} is not an absolute path")));
        }
        Ok(Self {
            services,
            service_classpath,
            service_options: keys.optional("hadoop.service-options")?.unwrap_or_else(|| "-Xmx1g".into()),
            conf_dir: keys.optional_path("hadoop.conf-dir")?,
            cache_size: keys.optional("hadoop.cache-size")?.unwrap_or(Mebibytes(10 << 10)),
        })
    }
}

/// One address, or a range such as `10.1.0.0/16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Network {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or_else(|| Invalid(format!("{text:?} is not an address like 10.1.2.3 or 10.1.0.0/16")))
    }
}
