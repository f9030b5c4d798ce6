//! `hawser init`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use hawser_config::{Address, Blueprint, Setting};
use hawser_dev::Layout;
use hawser_host::Host;
use hawser_model::User;
use serde_json::json;

use crate::{Common, output};

/// The folder of the nodes' own files.
const WORKERS: &str = "workers";

#[derive(Args)]
pub struct Init {
    /// Where to write the cluster's files
    #[arg(default_value = "hawser-cluster")]
    dir: PathBuf,
    /// A server, and the address at which others reach it. Give three or five [default: three on loopback]
    #[arg(long = "server", value_name = "NAME=HOST:PORT", value_parser = server)]
    servers: Vec<(String, Address)>,
    /// The administrator whose token goes in client.toml [default: you]
    #[arg(long)]
    admin: Option<User>,
    /// The first queues: our TOML, or one of YARN's files [default: one queue]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// The servers, settings and queues that `hawser import` printed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["servers", "queues"])]
    from: Option<PathBuf>,
    /// A setting for the servers' or the nodes' files
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

pub(super) fn server(text: &str) -> Result<(String, Address)> {
    let (name, address) = text.split_once('=').context("expected NAME=HOST:PORT")?;
    Ok((name.trim().into(), address.trim().parse()?))
}

impl Init {
    pub async fn run(mut self, common: &Common) -> Result<()> {
        let mut queues = super::queue_file::or_default(self.queues.as_deref(), &self.settings)?;
        let blueprint = self.from.as_deref().map(Blueprint::read).transpose()?;
        if let Some(blueprint) = &blueprint {
            self.servers = blueprint.servers.iter().map(|it| (it.name.clone(), it.address.clone())).collect();
            queues = blueprint.queues.clone();
        } else if self.servers.is_empty() {
            self.servers = (1..=3)
                .map(|number| server(&format!("server-{number}=127.0.0.1:710{number}")))
                .collect::<Result<_>>()?;
        }
        let (layout, admin) = (Layout(self.dir), self.admin.map_or_else(super::local_user, Ok)?);
        let cluster =
            hawser_dev::init(&Host::system(), &layout, &self.servers, admin.clone(), &self.settings, queues).await?;
        let (client, node) = (layout.client_config(), layout.node_template());
        let (folder, mut workers) = (layout.0.join(WORKERS), Vec::new());
        if let Some(blueprint) = &blueprint {
            for server in &blueprint.servers {
                blueprint.complete_server(server, &layout.config(&server.name), &self.settings)?;
            }
            workers = blueprint.complete_nodes(&node, &folder, &self.settings)?;
        }
        if common.json {
            let workers = Vec::from_iter(workers.iter().map(|it| it.to_string_lossy()));
            let servers = self.servers.iter().map(|(name, address)| {
                json!({"name": name, "address": address.as_str(), "config": layout.config(name).to_string_lossy(), "data": layout.data(name).to_string_lossy()})
            });
            let (servers, client, node) = (Vec::from_iter(servers), client.to_string_lossy(), node.to_string_lossy());
            return Ok(output::json(
                json!({"cluster_id": cluster.to_string(), "servers": servers, "client_config": client, "node_config": node, "worker_configs": workers}),
            )?);
        }
        output::line(format_args!(
            "Made cluster {cluster}. Move each server's file and folder to its machine, keep no copy, and run:"
        ))?;
        for (name, _) in &self.servers {
            output::line(format_args!("  hawser server start {}", layout.config(name).display()))?;
        }
        let (advice, node) = match (&blueprint, workers.is_empty()) {
            (None, _) => ("Copy the node's file to each worker, set `listen` in it", node),
            (Some(_), true) => ("Copy the node's file to each worker, set its own `advertise` in it", node),
            (Some(_), false) => ("Copy each worker's file to it", folder.join("HOST.toml")),
        };
        output::line(format_args!("{advice}, and run:\n  hawser node start {}", node.display()))?;
        Ok(output::line(format_args!("Then, as {admin}:\n  hawser --config {} status", client.display()))?)
    }
}
