//! One `KEY=VALUE` from a command line, under our name or YARN's.

use std::path::PathBuf;
use std::str::FromStr;

use toml::Table;

use crate::file::{Keys, canonical};
use crate::{ConfigError, NodeConfig, ServerConfig};

/// YARN's key, ours, and the unit of YARN's bare number.
pub(crate) const YARN_NAMES: &[(&str, &str, &str)] = &[
    ("net.topology.script.file.name", "topology-script", ""),
    ("yarn.nm.liveness-monitor.expiry-interval-ms", "node-expiry", "ms"),
    ("yarn.am.liveness-monitor.expiry-interval-ms", "master-expiry", "ms"),
    ("yarn.resourcemanager.rm.container-allocation.expiry-interval-ms", "launch-expiry", "ms"),
    ("yarn.resourcemanager.max-completed-applications", "max-finished-applications", ""),
    ("yarn.resourcemanager.nodes.include-path", "nodes.include", ""),
    ("yarn.resourcemanager.nodes.exclude-path", "nodes.exclude", ""),
    ("yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs", "drain-deadline", "s"),
    ("yarn.nodemanager.resource.memory-mb", "memory", ""),
    ("yarn.nodemanager.resource.cpu-vcores", "vcores", ""),
    ("yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", "disk-min-free", ""),
    ("yarn.nodemanager.health-checker.interval-ms", "health-interval", "ms"),
    ("yarn.nodemanager.health-checker.timeout-ms", "health-timeout", "ms"),
    ("yarn.nodemanager.sleep-delay-before-sigkill.ms", "stop-grace", "ms"),
    ("yarn.nodemanager.log.retain-seconds", "log-retention", "s"),
    ("yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs", "hadoop.master-token-interval", "s"),
    ("yarn.nodemanager.localizer.cache.target-size-mb", "hadoop.cache-size", ""),
];

/// Ours for which YARN has -1 as "no limit".
const ENDLESS_IF_NEGATIVE: &[&str] = &["drain-deadline"];
pub(crate) const FOR_EVER: &str = "100years";

/// These tell one process from another, so no single value can suit them all.
const PER_PROCESS: [&str; 6] = ["name", "data", "listen", "advertise", "servers", "token"];

/// A key of servers, of nodes or of both, with a value that has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: String,
    pub value: String,
    pub for_servers: bool,
    pub for_nodes: bool,
    /// One of YARN's, which goes with a queue file.
    pub for_queues: bool,
}

impl FromStr for Setting {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let error = |cause: String| ConfigError { origin: "setting".into(), cause };
        let (key, value) = text.split_once('=').ok_or_else(|| error("expected KEY=VALUE".into()))?;
        if crate::queues::is_scheduler_key(key.trim()) {
            return Ok(Self {
                key: key.trim().into(),
                value: value.into(),
                for_servers: false,
                for_nodes: false,
                for_queues: true,
            });
        }
        let (mut key, mut value) = (canonical(key), value.trim().to_owned());
        if let Some((_, ours, unit)) = YARN_NAMES.iter().find(|(yarns, ..)| *yarns == key) {
            let is_endless = value.starts_with('-') && ENDLESS_IF_NEGATIVE.contains(ours);
            (key, value) = ((*ours).to_owned(), if is_endless { FOR_EVER.into() } else { value + unit });
        }
        if PER_PROCESS.contains(&key.as_str()) {
            return Err(error(format!("`{key}` differs for each process; edit that process's file")));
        }
        let keys =
            || Keys::new("setting".into(), PathBuf::new(), Table::from_iter([(key.clone(), value.clone().into())]));
        let (mut server, mut node) = (keys()?, keys()?);
        ServerConfig::take(&mut server)?;
        NodeConfig::take(&mut node)?;
        match (server.knows(&key), node.knows(&key)) {
            (false, false) => Err(error(format!("unknown key `{key}`: neither servers nor nodes have it"))),
            (for_servers, for_nodes) => Ok(Self { key, value, for_servers, for_nodes, for_queues: false }),
        }
    }
}

impl Setting {
    /// Replaces the key in a file's table, however it was spelt there.
    pub fn put_in(&self, table: &mut Table) {
        table.retain(|key, _| canonical(key) != self.key);
        table
            .insert(self.key.clone(), self.value.parse::<i64>().map_or_else(|_| self.value.clone().into(), Into::into));
    }
}
