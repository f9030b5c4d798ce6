//! A server for each ResourceManager, on the same machine and with the same ports for Hadoop's callers.

use std::net::IpAddr;

use toml::Table;

use super::{Importer, Result};
use crate::{Address, Member};

const PREFIX: &str = "yarn.resourcemanager.";
const PORTS: [(&str, u16); 4] =
    [("address", 8032), ("scheduler.address", 8030), ("resource-tracker.address", 8031), ("admin.address", 8033)];
const OWN_PORT: u16 = 7101;
pub(super) const EVERYWHERE: &str = "0.0.0.0";

/// Port 0 is any that is free, and so as good as none.
pub(super) fn host_and_port(text: &str) -> (&str, Option<u16>) {
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts.map_or((text, None), |(host, port)| (host, (port > 0).then_some(port)))
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub(super) fn is_wildcard(host: &str) -> bool {
    ip(host).is_some_and(|it| it.is_unspecified())
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || ip(host).is_some_and(|it| it.is_loopback())
}

fn host_of(server: &Member) -> &str {
    host_and_port(server.address.as_str()).0
}

/// Of one ResourceManager.
struct Machine {
    name: String,
    address: Address,
    bind_host: Option<String>,
    /// Each with its host, unless that is the server's own.
    hadoop_ports: Vec<(Option<String>, u16)>,
}

impl Importer<'_> {
    pub(super) fn servers(&mut self) -> Result<()> {
        let ids =
            if self.is_on(&format!("{PREFIX}ha.enabled"))? { self.value(&format!("{PREFIX}ha.rm-ids")) } else { None };
        let ids = ids.iter().flat_map(|it| it.text.split(',')).map(str::trim).filter(|it| !it.is_empty());
        let ids = Vec::from_iter(ids.map(Some));
        let mut machines = Vec::new();
        for id in if ids.is_empty() { vec![None] } else { ids } {
            let machine = self.machine(id, &machines)?;
            machines.extend(machine);
        }
        for (name, address) in &self.options.servers {
            match machines.iter_mut().find(|it| it.name == *name) {
                Some(known) => known.address = address.clone(),
                None => machines.push(Machine::like(&machines, name, address)),
            }
        }
        let count = machines.len();
        if count < 3 {
            self.warn(format_args!(
                "a cluster needs 3 servers to outlast the loss of one, and this has {count}; add each with --server NAME=HOST:PORT"
            ));
        }
        if self.options.is_beside_yarn {
            machines.iter_mut().for_each(|it| it.hadoop_ports.clear());
        }
        self.made.blueprint.servers = machines.into_iter().map(Machine::into_member).collect();
        Ok(())
    }

    /// Whether no other machine could reach it.
    pub(super) fn is_on_one_machine(&self) -> bool {
        let servers = &self.made.blueprint.servers;
        !servers.is_empty() && servers.iter().map(host_of).all(is_loopback)
    }

    /// `id` is its name in a highly available pair.
    fn machine(&mut self, id: Option<&str>, earlier: &[Machine]) -> Result<Option<Machine>> {
        let key = |name: &str| format!("{PREFIX}{name}{}", id.map(|id| format!(".{id}")).unwrap_or_default());
        let hostname = self.value(&key("hostname"));
        let mut values = Vec::new();
        for (name, usual) in PORTS {
            let value = self.value(&key(name));
            if value.is_some() && self.options.is_beside_yarn {
                self.pass_over(&key(name), "the ResourceManagers keep their ports, since they go on running");
            }
            let port = value.as_ref().and_then(|it| host_and_port(&it.text).1).unwrap_or(usual);
            values.push((value, port));
        }
        let mut named = values.iter().filter_map(|(value, _)| value.as_ref().or(hostname.as_ref()));
        let named = named.find(|it| !is_wildcard(host_and_port(&it.text).0)).or(hostname.as_ref());
        let host = named.map(|it| host_and_port(&it.text).0).filter(|it| !is_wildcard(it));
        let name = id.unwrap_or("rm");
        let given = self.options.servers.iter().find(|it| it.0 == name).map(|it| host_and_port(it.1.as_str()).0);
        let is_unknown =
            id.is_some() || ["hostname", "address"].iter().any(|it| self.passed_over.contains_key(&key(it)));
        let Some(host) = host.or(given).or((!is_unknown).then_some("localhost")) else {
            self.warn(format_args!("the host of {name} is not known; give it with --server {name}=HOST:{OWN_PORT}"));
            return Ok(None);
        };
        let neighbours = earlier.iter().filter(|it| host_and_port(it.address.as_str()).0 == host).count();
        let address =
            format!("{host}:{}", usize::from(OWN_PORT) + neighbours).parse().map_err(|cause| match named {
                Some(value) => value.error(cause),
                None => crate::ConfigError { origin: name.into(), cause: format!("{cause}") },
            })?;
        let its_host = |value: &Option<crate::properties::Value>| {
            let its = value.as_ref().or(hostname.as_ref()).map_or(EVERYWHERE, |it| host_and_port(&it.text).0);
            (its != host && (value.is_some() || given.is_none())).then(|| its.to_owned())
        };
        let hadoop_ports = values.iter().map(|(value, port)| (its_host(value), *port)).collect();
        let bind_host = self.value(&key("bind-host")).or_else(|| self.value(&format!("{PREFIX}bind-host")));
        Ok(Some(Machine { name: name.into(), address, bind_host: bind_host.map(|it| it.text), hadoop_ports }))
    }
}

impl Machine {
    /// A further one has the ports of the first, since a leader takes it that all servers have the same.
    fn like(others: &[Self], name: &str, address: &Address) -> Self {
        let host = host_and_port(address.as_str()).0;
        let shares_host = is_loopback(host) || others.iter().any(|it| host_and_port(it.address.as_str()).0 == host);
        let model = others.first().filter(|_| !shares_host);
        Self {
            name: name.into(),
            address: address.clone(),
            bind_host: model.and_then(|it| it.bind_host.clone()).filter(|it| is_wildcard(it)),
            hadoop_ports: model.iter().flat_map(|it| &it.hadoop_ports).map(|(_, port)| (None, *port)).collect(),
        }
    }

    fn into_member(self) -> Member {
        let (mut settings, (own_host, own_port)) = (Table::new(), host_and_port(self.address.as_str()));
        let mut further = Vec::new();
        for (host, port) in self.hadoop_ports.iter().filter(|it| Some(it.1) != own_port) {
            let address = format!("{}:{port}", self.bind_host.as_deref().or(host.as_deref()).unwrap_or(own_host));
            further.extend((!further.contains(&address)).then_some(address));
        }
        settings.extend(
            self.bind_host.zip(own_port).map(|(host, port)| ("listen".into(), format!("{host}:{port}").into())),
        );
        settings.extend((!further.is_empty()).then(|| ("hadoop.listen".into(), further.into())));
        Member { name: self.name, address: self.address, settings }
    }
}
