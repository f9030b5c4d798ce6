//! A whole cluster in one file, which `hawser import` prints and `hawser init --from` reads.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use hawser_model::{NodeName, QueueTree};
use toml::{Table, Value};

use crate::file::{Keys, canonical};
use crate::source::{Origin, read_text};
use crate::{Address, ConfigError, NodeConfig, ServerConfig, Setting, queues, to_toml, write_private};

const QUEUES: &str = "queues";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    pub servers: Vec<Member>,
    /// Keys of every server's file, and of every node's.
    pub for_servers: Table,
    pub for_nodes: Table,
    /// The host names of the nodes that are to have files of their own.
    pub workers: Vec<NodeName>,
    pub queues: QueueTree,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    /// At which others reach it.
    pub address: Address,
    /// Keys of its file alone.
    pub settings: Table,
}

/// Of a server or of a node: takes the keys that it knows.
type Take = fn(&mut Keys) -> Result<(), ConfigError>;
const SERVER: Take = |keys| ServerConfig::take(keys).map(drop);
const NODE: Take = |keys| NodeConfig::take(keys).map(drop);

/// Checks a part of a process's file, and spells its keys as [`Setting`] does. `init` itself writes the keys of `made`.
fn checked(origin: &Origin, written: Table, take: Take, made: &[&str]) -> Result<Table, ConfigError> {
    let new = |table| Keys::new(origin.0.clone(), PathBuf::new(), table);
    let mut keys = new(written.clone())?;
    take(&mut keys)?;
    let mut flat = Table::new();
    for (key, value) in written.into_iter().map(|(key, value)| (canonical(&key), value)) {
        match value {
            Value::Table(group) if !keys.knows(&key) => {
                flat.extend(group.into_iter().map(|(inner, value)| (format!("{key}.{}", canonical(&inner)), value)));
            }
            value => _ = flat.insert(key, value),
        }
    }
    match flat.keys().find(|key| !keys.knows(key) || made.contains(&key.as_str())) {
        Some(key) if keys.knows(key) => Err(origin.error(format!("`{key}` is for `hawser init` to choose"))),
        Some(key) => Err(origin.error(format!("unknown key `{key}`"))),
        None => Ok(flat),
    }
}

impl Blueprint {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (text, file) = (read_text(path)?, Origin::file(path));
        let queues = queues::read_part(&text, path, Some(QUEUES))?;
        let whole = text.parse::<Table>().map_err(|it| file.error(it.message()))?;
        let mut whole = Table::from_iter(whole.into_iter().map(|(key, value)| (canonical(&key), value)));
        let within = |part: &str| Origin(format!("{}, {part}", file.0));
        let mut table = |key: &'static str| match whole.remove(key) {
            None => Ok(Table::new()),
            Some(Value::Table(table)) => Ok(table),
            Some(_) => Err(file.error(format!("write `{key}` as a [{key}] table"))),
        };
        let for_servers = checked(&within("[every-server]"), table("every-server")?, SERVER, &["data", "listen"])?;
        let for_nodes = checked(&within("[every-node]"), table("every-node")?, NODE, &["servers", "token"])?;
        table(QUEUES)?;
        let servers = whole.remove("server").and_then(|it| it.try_into::<Vec<Table>>().ok());
        let mut keys = Keys::new(file.0.clone(), PathBuf::new(), whole)?;
        let workers = keys.list("workers")?;
        if keys.finish().is_err() {
            return Err(file.error("its keys are workers, [[server]], [every-server], [every-node] and [queues]"));
        }
        let servers = servers.ok_or_else(|| file.error("it needs a [[server]] table for each server"))?;
        let member = |(number, mut table): (usize, Table)| {
            let origin = within(&format!("server {number}"));
            let mut text = |key: &str| {
                let value = table.remove(key).and_then(|it| Some(it.as_str()?.trim().to_owned()));
                value.ok_or_else(|| origin.error(format!("it needs the text `{key}`")))
            };
            let (name, address) = (text("name")?, text("address")?.parse().map_err(|it| origin.error(it))?);
            Ok(Member { name, address, settings: checked(&origin, table, SERVER, &["data"])? })
        };
        let servers = (1..).zip(servers).map(member).collect::<Result<_, ConfigError>>()?;
        if let Some(odd) = workers.iter().find(|it| !is_host(NodeName::as_str(it))) {
            return Err(file.error(format!("`workers`: {odd} is not a host name")));
        }
        Ok(Self { servers, for_servers, for_nodes, workers, queues })
    }

    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        if !self.workers.is_empty() {
            text += "workers = [\n";
            self.workers.iter().for_each(|it| _ = writeln!(text, "  {},", Value::from(it.as_str())));
            text += "]\n\n";
        }
        let lines = |table: &Table| String::from_iter(table.iter().map(|(key, value)| format!("{key} = {value}\n")));
        for Member { name, address, settings } in &self.servers {
            let [name, address] = [name, address.as_str()].map(Value::from);
            let _ = writeln!(text, "[[server]]\nname = {name}\naddress = {address}\n{}", lines(settings));
        }
        let _ =
            writeln!(text, "[every-server]\n{}\n[every-node]\n{}", lines(&self.for_servers), lines(&self.for_nodes));
        text + &format!("[{QUEUES}]\n{}", to_toml(&self.queues)).replace("\n[[", &format!("\n[[{QUEUES}."))
    }

    /// Adds its keys to the file that `init` has made for that server. `overrides` come last.
    pub fn complete_server(&self, server: &Member, path: &Path, overrides: &[Setting]) -> io::Result<()> {
        let settings = self.for_servers.clone().into_iter().chain(server.settings.clone());
        complete(path, settings, overrides.iter().filter(|it| it.for_servers)).map(drop)
    }

    /// The same for the nodes' file. Each worker gets a copy of that in `folder`, with its own name and address.
    pub fn complete_nodes(&self, path: &Path, folder: &Path, overrides: &[Setting]) -> io::Result<Vec<PathBuf>> {
        let shared = complete(path, self.for_nodes.clone(), overrides.iter().filter(|it| it.for_nodes))?;
        let listen = shared.get("listen").and_then(|it| it.as_str()?.parse::<Address>().ok());
        let port = listen.as_ref().filter(|it| it.is_wildcard()).and_then(|it| it.as_str().rsplit(':').next());
        let write = |host: &NodeName| {
            let (mut table, path) = (shared.clone(), folder.join(format!("{host}.toml")));
            table.insert("name".into(), host.as_str().into());
            table.extend(port.map(|port| ("advertise".into(), format!("{host}:{port}").into())));
            std::fs::create_dir_all(folder)?;
            write_private(&path, table.to_string().as_bytes()).map(|()| path)
        };
        self.workers.iter().map(write).collect()
    }
}

/// It must also do as the name of a file.
pub(crate) fn is_host(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn complete<'a>(
    path: &Path,
    settings: impl IntoIterator<Item = (String, Value)>,
    overrides: impl Iterator<Item = &'a Setting>,
) -> io::Result<Table> {
    let mut table: Table = std::fs::read_to_string(path)?.parse().map_err(io::Error::other)?;
    table.extend(settings);
    overrides.for_each(|it| it.put_in(&mut table));
    write_private(path, table.to_string().as_bytes()).map(|()| table)
}
