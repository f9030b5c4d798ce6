//! The files that point a stock client at a cluster.

use std::io;
use std::path::Path;

use hawser_api::token;
use hawser_config::{ConfigError, SiteFile, Token, write_private};
use hawser_hadoop_wire::{Credentials, tokens};
use hawser_model::{Invalid, Principal, Url, User, host_and_port};

const TOKEN_FILES: &str = "hadoop.token.files";
/// Begins the name of every token file that Hawser writes.
pub const TOKEN_FILE: &str = "hadoop-token";

/// Hadoop's defaults sleep for 15 to 45 seconds before trying a third server, and give up after 15 minutes.
const FAILOVER: [(&str, &str); 4] = [
    ("yarn.client.failover-sleep-base-ms", "20"),
    ("yarn.client.failover-sleep-max-ms", "1000"),
    ("yarn.resourcemanager.connect.max-wait.ms", "-1"),
    ("yarn.client.nodemanager-connect.retry-interval-ms", "250"),
];
/// These find a server that is frozen or unplugged. HDFS goes by them too, so a site's own values stay.
const TIMEOUTS: [(&str, &str); 2] = [("ipc.client.connect.timeout", "1000"), ("ipc.client.rpc-timeout.ms", "10000")];
const ADDRESSES: [&str; 5] =
    ["address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address"];

/// Writes a person's token in Hadoop's format. `addresses` are all at which clients may dial the servers.
/// Gives that person.
pub fn write_token(path: &Path, token: &Token, addresses: &[String]) -> io::Result<User> {
    let Some((Principal::Person { user, .. }, sealed)) = token::unwrap(token.reveal()) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, Invalid("this is not a person's token".into())));
    };
    let written = write_private(path, &Credentials::personal(&sealed, &user, tokens::service_for(addresses)).write());
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))?;
    Ok(user)
}

/// A configuration folder. Nothing is written until all of it has been read.
pub struct Folder {
    core: SiteFile,
    yarn: SiteFile,
    mapreduce: SiteFile,
}

impl Folder {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let read = |name| SiteFile::read(&path.join(name));
        Ok(Self { core: read("core-site.xml")?, yarn: read("yarn-site.xml")?, mapreduce: read("mapred-site.xml")? })
    }

    /// A client reads those of `paths` that exist. They may hold Hadoop's variables. Token files that are not Hawser's
    /// stay named.
    pub fn name_token_files(&mut self, paths: &[String]) {
        let is_ours = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with(TOKEN_FILE));
        let others = self.core.get(TOKEN_FILES).unwrap_or_default().split(',').map(str::trim);
        let all = others.filter(|it| !it.is_empty() && !is_ours(it)).chain(paths.iter().map(String::as_str));
        self.core.set(TOKEN_FILES, Vec::from_iter(all).join(","));
    }

    /// Where the folder now tells clients to call. A host with no address has YARN's port.
    pub fn addresses(&self) -> impl Iterator<Item = String> {
        let hosts = self.yarn.values_from("yarn.resourcemanager.hostname").map(|host| format!("{host}:8032"));
        self.yarn.values_from("yarn.resourcemanager.address").map(String::from).chain(hosts)
    }

    pub fn name_servers(&mut self, servers: &[String]) {
        let ids = Vec::from_iter((1..=servers.len()).map(|number| format!("rm{number}")));
        self.yarn.set("yarn.resourcemanager.ha.enabled", true);
        self.yarn.set("yarn.resourcemanager.ha.rm-ids", ids.join(","));
        for (id, address) in ids.iter().zip(servers) {
            self.yarn.set(format!("yarn.resourcemanager.hostname.{id}"), host_and_port(address).0);
            ADDRESSES.iter().for_each(|kind| self.yarn.set(format!("yarn.resourcemanager.{kind}.{id}"), address));
        }
        FAILOVER.iter().for_each(|(name, value)| self.yarn.set(*name, value));
        TIMEOUTS.iter().for_each(|(name, value)| self.core.suggest(name, value));
        self.mapreduce.suggest("mapreduce.framework.name", "yarn");
        // Reducers then wait for an agent that is restarting.
        self.mapreduce.suggest("mapreduce.reduce.shuffle.fetch.retry.enabled", true);
        self.mapreduce.suggest("mapreduce.reduce.shuffle.fetch.retry.timeout-ms", 60_000);
        // One whose connection is refused sleeps this long, or else for a minute.
        self.mapreduce.suggest("mapreduce.reduce.shuffle.connect.timeout", 3000);
    }

    /// Where `yarn logs` looks for those of finished applications.
    pub fn name_log_store(&mut self, url: &Url) {
        self.yarn.set("yarn.log-aggregation-enable", true);
        self.yarn.set("yarn.nodemanager.remote-app-log-dir", url);
        self.yarn.set("yarn.nodemanager.remote-app-log-dir-suffix", "logs");
    }

    pub fn write(&self) -> io::Result<()> {
        [&self.core, &self.yarn, &self.mapreduce].into_iter().try_for_each(SiteFile::write)
    }
}
