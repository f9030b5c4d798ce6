//! What the NodeManagers' settings come to.

use std::collections::BTreeSet;

use hawser_model::{Partition, Resources};
use toml::{Table, Value};

use super::servers::{EVERYWHERE, host_and_port, is_loopback, is_wildcard};
use super::{Importer, Result};
use crate::blueprint::is_host;
use crate::properties::{integer, with_unit};
use crate::source::{Origin, read_text};

const OWN_PORT: u16 = 7110;
/// Ours is a folder of its own in each of YARN's, so that a NodeManager finds those as it left them.
const OWN_FOLDER: &str = "hawser";

pub(super) fn key(name: &str) -> String {
    format!("yarn.nodemanager.{name}")
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

impl Importer<'_> {
    pub(super) fn nodes(&mut self) -> Result<()> {
        self.node_address();
        self.workers()?;
        self.resources()?;
        self.folders();
        self.health_script()?;
        self.environment();
        self.services();
        if let Some(label) = self.value(&key("node-labels.provider.configured-node-partition")) {
            self.for_nodes("label", label.parse(str::parse::<Partition>)?.as_str());
        }
        Ok(())
    }

    pub(super) fn for_nodes(&mut self, key: &str, value: impl Into<Value>) {
        self.made.blueprint.for_nodes.insert(key.into(), value.into());
    }

    fn node_address(&mut self) {
        let [address, hostname, bind_host] = ["address", "hostname", "bind-host"].map(|it| self.value(&key(it)));
        let (host, port) =
            address.as_ref().or(hostname.as_ref()).map_or((EVERYWHERE, None), |it| host_and_port(&it.text));
        let (is_alone, port) = (self.is_on_one_machine(), port.unwrap_or(OWN_PORT));
        let host = if is_wildcard(host) && is_alone { "127.0.0.1" } else { host };
        let bound = bind_host.as_ref().map_or(host, |it| &it.text);
        self.for_nodes("listen", format!("{bound}:{port}"));
        if bound != host && !is_wildcard(host) {
            self.for_nodes("advertise", format!("{host}:{port}"));
        }
        if !is_wildcard(host) && !is_alone {
            self.warn(format_args!("the node's address is that of {host}; other nodes need their own"));
        }
    }

    /// From the file that Hadoop's start scripts go by.
    fn workers(&mut self) -> Result<()> {
        let path = ["workers", "slaves"].map(|name| self.folder.join(name)).into_iter().find(|it| it.is_file());
        let (mut seen, is_alone) = (BTreeSet::new(), self.is_on_one_machine());
        if let Some(path) = path {
            let text = read_text(&path)?;
            self.files_read.extend(path.canonicalize());
            for (number, line) in (1..).zip(text.lines()) {
                let hosts = line.split('#').next().unwrap_or_default().split_whitespace();
                // Hadoop comes with `localhost` in it, which sites that start their daemons otherwise leave there.
                for host in hosts.filter(|it| (is_alone || !is_loopback(it)) && seen.insert(it.to_ascii_lowercase())) {
                    let error = || Origin::line(&path, number).error(format!("{host:?} is not a host name"));
                    self.made.blueprint.workers.push(host.parse().ok().filter(|_| is_host(host)).ok_or_else(error)?);
                }
            }
        }
        let nodes = &self.made.blueprint.for_nodes;
        let is_everywhere = nodes["listen"].as_str().is_some_and(|it| is_wildcard(host_and_port(it).0));
        if seen.is_empty() && is_everywhere && !nodes.contains_key("advertise") {
            self.warn(
                "no `workers` file names the nodes; list them in `workers`, or set `advertise` in each one's file",
            );
        }
        Ok(())
    }

    fn resources(&mut self) -> Result<()> {
        let (prefix, mut named) = (key("resource-type."), Table::new());
        for name in Vec::from_iter(self.site.beneath(&prefix).map(String::from)) {
            let Some(value) = self.value(&format!("{prefix}{name}")) else { continue };
            let resource = Resources::own_name(&name);
            let amount = value.parse(|text| with_unit(text, resource == Resources::MEMORY))? as i64;
            match resource {
                Resources::MEMORY | Resources::VCORES => self.for_nodes(resource, amount),
                Resources::GPU => self.for_nodes("gpus", amount),
                _ => _ = named.insert(name.clone(), amount.into()),
            }
        }
        if !named.is_empty() {
            self.for_nodes("resources", named);
        }
        self.gpus()?;
        // A node finds out whatever it is not told.
        let detects = self.is_on(&key("resource.detect-hardware-capabilities"))?;
        for (resource, usual) in [(Resources::MEMORY, 8192), (Resources::VCORES, 8)] {
            if !detects && !self.made.blueprint.for_nodes.contains_key(resource) {
                self.for_nodes(resource, usual);
            }
        }
        Ok(())
    }

    fn gpus(&mut self) -> Result<()> {
        let Some(plugins) = self.value(&key("resource-plugins")) else { return Ok(()) };
        if items(&plugins.text).any(|it| it != Resources::GPU) {
            self.give_up(&plugins.key, "only GPUs are handed out; count other devices in `resources`");
        }
        let has_gpus = items(&plugins.text).any(|it| it == Resources::GPU);
        let listed = has_gpus.then(|| self.value(&key("resource-plugins.gpu.allowed-gpu-devices"))).flatten();
        if let Some(listed) = listed.filter(|it| !it.text.eq_ignore_ascii_case("auto")) {
            // Each is an index, a colon, and the device's minor number.
            let device = |it: &str| integer(it.rsplit(':').next().unwrap_or(it)).map(|it| format!("/dev/nvidia{it}"));
            let devices: Vec<_> = listed.parse(|text| items(text).map(device).collect())?;
            self.put(&listed.key, "gpu-devices", &devices.join(","));
        }
        Ok(())
    }

    fn folders(&mut self) {
        let Some(value) = self.value(&key("local-dirs")) else { return };
        let paths: Option<Vec<_>> = items(&value.text).map(|it| self.path(&value, it)).collect();
        let mut seen = BTreeSet::new();
        let disks =
            Vec::from_iter(paths.iter().flatten().map(|it| it.trim_end_matches('/')).filter(|it| seen.insert(*it)));
        if let Some(first) = disks.first() {
            self.for_nodes("data", format!("{first}/{OWN_FOLDER}"));
        }
        if disks.len() > 1 {
            self.for_nodes("disks", disks);
        }
    }

    fn health_script(&mut self) -> Result<()> {
        let names = self.value(&key("health-checker.scripts")).map_or("script".into(), |it| it.text);
        let own = |script: &str, name: &str| key(&format!("health-checker.{script}.{name}"));
        let mut scripts = Vec::from_iter(items(&names).filter(|it| self.site.has(&own(it, "path")))).into_iter();
        if let Some(first) = scripts.next() {
            if self.value(&own(first, "opts")).is_some() {
                // Run without them, it might call every node unwell.
                self.give_up(
                    &own(first, "path"),
                    "`health-script` is given no arguments; wrap it in one that has them",
                );
                self.pass_over(&own(first, "opts"), "`health-script` is given no arguments");
            } else if let Some(path) = self.value(&own(first, "path")).and_then(|it| self.path(&it, &it.text)) {
                self.for_nodes("health-script", path);
            }
            self.number_as(&own(first, "interval-ms"), "health-interval", "ms")?;
            self.number_as(&own(first, "timeout-ms"), "health-timeout", "ms")?;
        }
        scripts.for_each(|it| self.give_up(&own(it, "path"), "a node has one `health-script`; call this from that"));
        Ok(())
    }

    fn environment(&mut self) {
        let mut names = Vec::new();
        if let Some(allowed) = self.value(&key("env-whitelist")) {
            names.extend(items(&allowed.text).map(String::from));
        }
        // Its variables are the shell's, and not Hadoop's.
        if let Some(given) = self.site.get(&key("admin-env")).ok().flatten() {
            for (name, value) in items(&given.text).map(|it| it.split_once('=').unwrap_or((it, ""))) {
                names.push(name.trim().into());
                if value.trim().strip_prefix('$').map(|it| it.trim_matches(['{', '}'])) != Some(name.trim()) {
                    self.warn(format_args!(
                        "containers get the agent's own {name}, so start it with that of {}",
                        given.key
                    ));
                }
            }
        }
        if !names.is_empty() {
            self.for_nodes("inherit-env", names);
        }
        if self.options.is_beside_yarn {
            self.warn("this folder names YARN, so containers need another: give `init` --set hadoop.conf-dir=FOLDER");
        } else {
            let folder = self.folder.components().as_path().to_string_lossy().into_owned();
            self.for_nodes("hadoop.conf-dir", folder);
        }
    }

    fn services(&mut self) {
        let Some(services) = self.value(&key("aux-services")) else { return };
        let others = Vec::from_iter(items(&services.text).filter(|it| it.replace('.', "_") != "mapreduce_shuffle"));
        if !others.is_empty() {
            self.give_up(&services.key, format_args!("nodes serve mapreduce_shuffle, and not {}", others.join(", ")));
        }
    }
}
