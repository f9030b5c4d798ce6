//! `hawser import`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use hawser_config::{Address, Import as Imported, ImportOptions, Mention, to_toml};
use serde_json::{Value, json};

use crate::{Common, output};

#[derive(Args)]
#[command(after_help = "Then: hawser import /etc/hadoop/conf > site.toml && hawser init --from site.toml")]
pub struct Import {
    /// The folder with yarn-site.xml, or that file
    #[arg(value_name = "HADOOP_CONF_DIR")]
    dir: PathBuf,
    /// A further server. With a ResourceManager's id, that one's address
    #[arg(long = "server", value_name = "NAME=HOST:PORT", value_parser = super::init::server)]
    servers: Vec<(String, Address)>,
    /// One of Hadoop's keys, or a ${variable} that the files use
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Leave the ResourceManagers their ports, since they go on running
    #[arg(long)]
    beside_yarn: bool,
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

impl Import {
    pub fn run(self, common: &Common) -> Result<()> {
        let options =
            ImportOptions { settings: self.settings, servers: self.servers, is_beside_yarn: self.beside_yarn };
        let imported = Imported::read(&self.dir, &options)?;
        if common.json {
            return Ok(output::json(to_json(&imported))?);
        }
        output::line(imported.to_toml().trim_end())?;
        imported.warnings.iter().for_each(|it| output::note(format_args!("warning: {it}")));
        output::note(format_args!(
            "{} keys were used. The {} keys and files that were ignored are listed at the end, each with the reason.\n\
             Next: save this as site.toml, and run `hawser init --from site.toml`.",
            imported.used.len(),
            imported.ignored.values().flatten().count()
        ));
        Ok(())
    }
}

fn to_json(imported: &Imported) -> Value {
    let blueprint = &imported.blueprint;
    let servers = blueprint.servers.iter();
    let servers = servers.map(|it| json!({"name": it.name, "address": it.address.as_str(), "settings": it.settings}));
    let used = imported.used.iter().map(|Mention { key, origin }| json!({"key": key, "origin": origin}));
    let ignored = imported.ignored.iter().flat_map(|(why, all)| {
        all.iter().map(move |Mention { key, origin }| json!({"key": key, "origin": origin, "why": why}))
    });
    json!({
        "servers": Vec::from_iter(servers),
        "every_server": blueprint.for_servers,
        "every_node": blueprint.for_nodes,
        "workers": Vec::from_iter(blueprint.workers.iter().map(|it| it.as_str())),
        "queues_toml": to_toml(&blueprint.queues),
        "used": Vec::from_iter(used),
        "ignored": Vec::from_iter(ignored),
        "warnings": imported.warnings,
        "toml": imported.to_toml(),
    })
}
