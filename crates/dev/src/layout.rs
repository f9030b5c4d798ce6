//! The folder that `hawser init` writes: `NAME.toml` for each process, `NAME/` for its data, and `client.toml`.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use hawser_config::{Address, ClientConfig, NodeConfig, ServerConfig, Setting, write_private};
use hawser_hadoop::conf;
use hawser_host::Host;
use hawser_model::{ClusterId, Peer, Principal, QueueTree, User, require};
use hawser_server::{Founding, folder};
use toml::Table;

use crate::Result;

/// A node's file without the node, from which any other is made.
const NODE_TEMPLATE: &str = "node.toml";
const HADOOP_CONF: &str = "hadoop";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Server,
    Node,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Node => "node",
        }
    }
}

/// One process of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub kind: Kind,
    pub name: String,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

/// Makes a new cluster in a folder that is empty or absent, with `admin` as its administrator.
pub async fn init(
    host: &Host,
    layout: &Layout,
    servers: &[(String, Address)],
    admin: User,
    settings: &[Setting],
    queues: QueueTree,
) -> Result<ClusterId> {
    require!(!servers.is_empty(), "a cluster needs a server");
    let (mut names, mut addresses) = (BTreeSet::from(["client", "node"]), BTreeSet::new());
    for (name, address) in servers {
        Peer::check_name(name)?;
        require!(names.insert(name), "the name {name} is taken");
        require!(addresses.insert(address), "two servers have the address {address}");
        require!(!address.is_wildcard(), "nobody can call {address}; give the address by which others reach {name}");
    }
    let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot make {}: {error}", layout.0.display()));
    DirBuilder::new().recursive(true).mode(0o700).create(&layout.0).map_err(named)?;
    require!(!layout.exists(), "{} already holds a cluster, and a cluster is made only once", layout.0.display());
    let files = servers.iter().flat_map(|(name, _)| [layout.data(name), layout.config(name)]);
    if let Some(taken) = files.chain([layout.0.join(NODE_TEMPLATE)]).find(|path| path.exists()) {
        require!(false, "{} is in the way of a new cluster", taken.display());
    }

    let members = servers.iter().map(|(name, address)| (name.clone(), address.to_string()));
    let founding = Founding::new(host, members, queues);
    for (position, (name, address)) in servers.iter().enumerate() {
        folder::create(&layout.data(name), &founding, position).await?;
        let keys =
            [("data", name.clone()), ("listen", address.to_string()), ("join-key", founding.join_key().reveal())];
        let table = Table::from_iter(keys.map(|(key, value)| (key.into(), value.into())));
        write(layout.config(name), table, Kind::Server, settings)?;
    }
    let credential = |principal| -> Result<Table> {
        let servers = servers.iter().map(|(_, address)| address.clone()).collect();
        Ok(ClientConfig { servers, token: founding.token(&principal).parse()? }.to_table())
    };
    let mut template = credential(Principal::Node)?;
    template.insert("data".into(), "node-data".into());
    write(layout.0.join(NODE_TEMPLATE), template, Kind::Node, settings)?;
    // Last, since it is what says that there is a cluster here.
    write_private(
        &layout.client_config(),
        credential(Principal::Person { user: admin, is_admin: true })?.to_string().as_bytes(),
    )?;
    Ok(founding.cluster())
}

fn write(path: PathBuf, mut table: Table, kind: Kind, settings: &[Setting]) -> Result<()> {
    let suits = |setting: &&Setting| if kind == Kind::Server { setting.for_servers } else { setting.for_nodes };
    settings.iter().filter(suits).for_each(|setting| setting.put_in(&mut table));
    Ok(write_private(&path, table.to_string().as_bytes())?)
}

fn read(path: &std::path::Path) -> Result<Table> {
    Ok(fs::read_to_string(path)?.parse().map_err(|_| io::Error::other(format!("{} is not TOML", path.display())))?)
}

impl Layout {
    pub fn exists(&self) -> bool {
        self.client_config().exists()
    }

    pub fn client_config(&self) -> PathBuf {
        self.0.join(ClientConfig::FILE)
    }

    pub fn node_template(&self) -> PathBuf {
        self.0.join(NODE_TEMPLATE)
    }

    pub fn hadoop_conf(&self) -> PathBuf {
        self.0.join(HADOOP_CONF)
    }

    /// It is outside that folder, all of which Spark ships to its containers.
    pub fn hadoop_token(&self) -> PathBuf {
        self.0.join(conf::TOKEN_FILE)
    }

    /// Writes the settings and the token with which stock clients act as the administrator.
    pub fn write_hadoop_conf(&self) -> Result<()> {
        let client = ClientConfig::read(&self.client_config())?;
        let mut addresses = Vec::from_iter(client.servers.iter().map(ToString::to_string));
        fs::create_dir_all(self.hadoop_conf())?;
        let mut folder = conf::Folder::read(&self.hadoop_conf())?;
        folder.name_token_files(&[self.hadoop_token().to_string_lossy().into()]);
        folder.name_servers(&addresses);
        folder.write()?;
        for name in self.names(Kind::Server) {
            addresses.extend(
                ServerConfig::read(&self.config(&name))?.settings.hadoop.listen.iter().map(ToString::to_string),
            );
        }
        Ok(conf::write_token(&self.hadoop_token(), &client.token, &addresses).map(drop)?)
    }

    pub fn config(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.toml"))
    }

    pub fn data(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.log"))
    }

    /// The names `server-1`, `server-2` and so on, or `node-1` and so on, for as long as their files exist.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = String> {
        (1..).map(move |number| format!("{}-{number}", kind.word())).take_while(|name| self.config(name).exists())
    }

    /// Servers, then nodes.
    pub fn sites(&self) -> Result<Vec<Site>> {
        require!(self.exists(), "there is no cluster in {}; `hawser dev up` starts one", self.0.display());
        let named =
            [Kind::Server, Kind::Node].into_iter().flat_map(|kind| self.names(kind).map(move |name| (kind, name)));
        let site = |(kind, name): (Kind, String)| {
            let address = match kind {
                Kind::Server => ServerConfig::read(&self.config(&name))?.listen,
                Kind::Node => NodeConfig::read(&self.config(&name))?.advertise,
            };
            Ok(Site { kind, name, address })
        };
        named.map(site).collect()
    }

    /// Writes the file of the next node.
    pub fn add_node(&self, address: Address) -> Result<Site> {
        let name = format!("node-{}", self.names(Kind::Node).count() + 1);
        let mut table = read(&self.node_template())?;
        table.extend(
            [("name", &*name), ("data", &name), ("listen", address.as_str())]
                .map(|(key, value)| (key.into(), value.into())),
        );
        table.entry("hadoop.conf-dir").or_insert_with(|| HADOOP_CONF.into());
        write(self.config(&name), table, Kind::Node, &[])?;
        Ok(Site { kind: Kind::Node, name, address })
    }

    /// Writes the file of the next server, and names it in those of the clients and the nodes.
    pub fn add_server(&self, address: Address) -> Result<Site> {
        let (name, mut table) =
            (format!("server-{}", self.names(Kind::Server).count() + 1), read(&self.config("server-1"))?);
        table.extend([("data", &*name), ("listen", address.as_str())].map(|(key, value)| (key.into(), value.into())));
        table.remove("hadoop.listen");
        write(self.config(&name), table, Kind::Server, &[])?;
        for path in
            self.names(Kind::Node).map(|it| self.config(&it)).chain([self.node_template(), self.client_config()])
        {
            let mut table = read(&path)?;
            table
                .get_mut("servers")
                .and_then(|it| it.as_array_mut())
                .into_iter()
                .for_each(|it| it.push(address.as_str().into()));
            write(path, table, Kind::Node, &[])?;
        }
        self.write_hadoop_conf()?;
        Ok(Site { kind: Kind::Server, name, address })
    }

    /// Changes the files of all the processes. Each reads its own when it next starts.
    pub fn apply(&self, settings: &[Setting]) -> Result<()> {
        let files = self.sites()?.into_iter().map(|site| (self.config(&site.name), site.kind));
        files
            .chain([(self.node_template(), Kind::Node)])
            .try_for_each(|(path, kind)| write(path.clone(), read(&path)?, kind, settings))
    }
}
