//! `hawser dev`.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum, value_parser};
use hawser_config::{Setting, default_dev_folder};
use hawser_dev::{ClusterSpec, DevCluster, Kind as SiteKind, Lifetime, Site};
use hawser_model::{Mebibytes, host_and_port};
use serde_json::{Value, json};

use crate::Common;
use crate::failure::{Failure, Kind};
use crate::output::{self, or_empty};

#[derive(Subcommand)]
pub enum Dev {
    /// Start a cluster on loopback, or whatever is stopped of one that exists
    Up(Up),
    /// List its processes
    Ps(Folder),
    /// Start one stopped process
    Start {
        name: String,
        #[command(flatten)]
        folder: Folder,
    },
    /// Stop one process. A node's containers run on
    Stop {
        name: String,
        #[command(flatten)]
        folder: Folder,
    },
    /// Start one more process
    Add {
        kind: Addition,
        #[command(flatten)]
        folder: Folder,
    },
    /// End every process and container, and keep the data
    Down(Folder),
}

#[derive(Clone, ValueEnum)]
pub enum Addition {
    Server,
    Node,
}

#[derive(Args)]
pub struct Folder {
    /// The cluster's folder [default: ~/.local/state/hawser/dev, which other commands find by themselves]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Folder {
    fn cluster(&self) -> Result<DevCluster> {
        let folder = self.dir.clone().or_else(default_dev_folder);
        let folder = folder
            .ok_or_else(|| Failure(Kind::Usage, "there is no home folder to keep a cluster in; give --dir".into()))?;
        Ok(DevCluster::at(&folder, std::env::current_exe()?, Lifetime::Detached)?)
    }
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    folder: Folder,
    /// [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=9))]
    servers: Option<u16>,
    /// [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(..=1000))]
    nodes: Option<u16>,
    /// What each node offers [default: 8G]
    #[arg(long, value_name = "SIZE")]
    node_memory: Option<Mebibytes>,
    /// What each node offers [default: 8]
    #[arg(long, value_name = "N")]
    node_vcores: Option<u64>,
    /// The first queues of a new cluster: our TOML, or one of YARN's files [default: one queue]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// The first of the ports to use, one for each process [default: free ones]
    #[arg(long, value_name = "FIRST")]
    port: Option<u16>,
    /// The loopback address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST)]
    ip: Ipv4Addr,
    /// A setting for the servers or the nodes, by our name or YARN's
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

impl Dev {
    pub async fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Up(up) => up.run(common).await,
            Self::Ps(folder) => {
                let cluster = folder.cluster()?;
                show(&cluster, &cluster.layout.sites()?, common).await
            }
            Self::Start { name, folder } => {
                let cluster = folder.cluster()?;
                cluster.start(&name).await?;
                show_one(&cluster, &cluster.site(&name)?, common).await
            }
            Self::Stop { name, folder } => {
                let cluster = folder.cluster()?;
                cluster.stop(&name).await?;
                show_one(&cluster, &cluster.site(&name)?, common).await
            }
            Self::Add { kind: Addition::Node, folder } => {
                let cluster = folder.cluster()?;
                show_one(&cluster, &cluster.add_node().await?, common).await
            }
            Self::Add { kind: Addition::Server, folder } => {
                let cluster = folder.cluster()?;
                let site = cluster.add_server().await?;
                output::note(format_args!("It waits for: hawser member add {} {}", site.name, site.address));
                show_one(&cluster, &site, common).await
            }
            Self::Down(folder) => {
                let cluster = folder.cluster()?;
                cluster.down().await?;
                match common.json {
                    true => show(&cluster, &cluster.layout.sites()?, common).await,
                    false => Ok(output::line(format_args!(
                        "Stopped the cluster. Its data is kept in {}.",
                        cluster.layout.0.display()
                    ))?),
                }
            }
        }
    }
}

impl Up {
    async fn run(self, common: &Common) -> Result<()> {
        let cluster = self.folder.cluster()?;
        let sizes =
            [self.node_memory.map(|it| format!("memory={}", it.0)), self.node_vcores.map(|it| format!("vcores={it}"))];
        let mut settings = sizes.into_iter().flatten().map(|it| it.parse()).collect::<Result<Vec<Setting>, _>>()?;
        settings.extend(self.settings.iter().cloned());
        let is_new = !cluster.layout.exists();
        if is_new {
            let usual = ClusterSpec::new(super::local_user()?);
            let (servers, nodes) = (self.servers.unwrap_or(usual.servers), self.nodes.unwrap_or(usual.nodes));
            let queues = super::queue_file::or_default(self.queues.as_deref(), &settings)?;
            let settings = [usual.settings, settings].concat();
            cluster
                .create(&ClusterSpec {
                    servers,
                    nodes,
                    ip: self.ip,
                    first_port: self.port,
                    admin: usual.admin,
                    settings,
                    queues,
                })
                .await?;
        } else {
            self.reconfigure(&cluster, &settings)?;
        }
        if let Err(error) = cluster.up().await {
            if is_new {
                cluster.down().await?;
            }
            return Err(error.into());
        }
        show(&cluster, &cluster.layout.sites()?, common).await?;
        let config = cluster.layout.client_config();
        match self.folder.dir {
            Some(_) => {
                output::note(format_args!("\nThe cluster is up. To use it: export HAWSER_CONFIG={}", config.display()))
            }
            None => output::note("\nThe cluster is up. Try: hawser run --count 4 -- hostname"),
        }
        output::note(format_args!(
            "For Spark, Flink and MapReduce: export HADOOP_CONF_DIR={}",
            cluster.layout.hadoop_conf().display()
        ));
        Ok(())
    }

    fn reconfigure(&self, cluster: &DevCluster, settings: &[Setting]) -> Result<()> {
        let sites = cluster.layout.sites()?;
        let count = |kind| sites.iter().filter(|site| site.kind == kind).count();
        let first_port = sites.first().map(|site| host_and_port(site.address.as_str()).1);
        for (flag, asked, made) in
            [("--servers", self.servers, Some(count(SiteKind::Server) as u16)), ("--port", self.port, first_port)]
        {
            if asked.is_some() && asked != made {
                bail!(Failure(
                    Kind::Usage,
                    format!("this cluster was made with {flag} {}; use another --dir for a new one", or_empty(made))
                ));
            }
        }
        if self.nodes.is_some_and(|asked| usize::from(asked) > count(SiteKind::Node)) {
            bail!(Failure(
                Kind::Usage,
                format!("this cluster has {} nodes; `hawser dev add node` adds one", count(SiteKind::Node))
            ));
        }
        if self.queues.is_some() || settings.iter().any(|it| it.for_queues) {
            output::note("warning: a cluster keeps its queues; `hawser queue apply` changes them");
        }
        if !settings.is_empty() {
            cluster.layout.apply(settings)?;
            output::note("A process that is already running takes new settings when it next starts.");
        }
        Ok(())
    }
}

async fn describe(cluster: &DevCluster, site: &Site) -> Result<Value> {
    Ok(json!({"name": site.name, "pid": cluster.pid(&site.name).await?, "address": site.address.as_str(), "web": null}))
}

async fn show_one(cluster: &DevCluster, site: &Site, common: &Common) -> Result<()> {
    match common.json {
        true => Ok(output::json(describe(cluster, site).await?)?),
        false => Ok(output::line(format_args!("{} {}", site.name, site.address))?),
    }
}

async fn show(cluster: &DevCluster, sites: &[Site], common: &Common) -> Result<()> {
    let mut values = Vec::new();
    for site in sites {
        values.push(describe(cluster, site).await?);
    }
    if common.json {
        return Ok(output::json(values)?);
    }
    let pid = |value: &Value| value["pid"].as_i64().map_or("stopped".into(), |pid| pid.to_string());
    let rows = sites.iter().zip(&values).map(|(site, value)| [site.name.clone(), pid(value), site.address.to_string()]);
    Ok(output::table(["NAME", "PID", "ADDRESS"], rows, "No processes.")?)
}
