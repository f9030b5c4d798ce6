//! `hawser backup` and `hawser recover`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use hawser_config::{Address, ServerConfig};
use hawser_host::Host;
use hawser_model::{Invalid, Peer};
use hawser_server::Member;
use hawser_server::backup::{self, Recovery};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::local_user;
use crate::failure::{Failure, Kind};
use crate::{Common, output};

const NEXT: &str = "Start it. Then, for each further server: empty its folder, start it, and run `hawser member add`.";

#[derive(Subcommand)]
pub enum Backup {
    /// Write the running cluster's whole state to a private file. It holds the cluster's keys
    Save { file: PathBuf },
    /// Check a backup, and say what it holds
    Verify { file: PathBuf },
    /// Make a cluster of one server from a backup, in that server's empty folder
    Restore {
        file: PathBuf,
        #[command(flatten)]
        target: Target,
    },
}

/// A stopped server, which is to be the cluster's only one.
#[derive(Args)]
pub struct Target {
    /// The server's own file
    #[arg(long, value_name = "FILE")]
    server: PathBuf,
    /// [default: the one that it had, or its file's]
    #[arg(long)]
    name: Option<String>,
    /// Where others reach it [default: the one that it had, or its `listen`]
    #[arg(long)]
    address: Option<Address>,
    /// Check it and say what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Target {
    fn member(&self, config: &ServerConfig, former: Option<&Member>) -> Result<Member> {
        let stem = || self.server.file_stem().unwrap_or_default().to_string_lossy().into();
        let name = self.name.clone().or(former.map(|it| it.name.clone())).unwrap_or_else(stem);
        let had: Option<Address> = former.and_then(|it| it.address.parse().ok());
        let has_moved =
            |had: &&Address| self.address.is_none() && !config.listen.is_wildcard() && **had != config.listen;
        if let Some(had) = had.as_ref().filter(has_moved) {
            bail!(Invalid(format!(
                "it was known at {had}, and listens on {}; say which is right with --address",
                config.listen
            )));
        }
        let address = self.address.clone().or(had).unwrap_or_else(|| config.listen.clone());
        if address.is_wildcard() {
            bail!(Invalid(format!("nobody can call {address}; give --address")));
        }
        Peer::check_name(&name)?;
        Ok(Member { name, address: address.to_string() })
    }
}

/// Each fact is a key for JSON, a heading for people, and its value.
fn show(facts: Vec<(&str, &str, Value)>, common: &Common) -> Result<()> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let row = |(_, heading, value): (_, &str, Value)| match value {
        Value::Array(all) => [heading.into(), Vec::from_iter(all.iter().map(text)).join(", ")],
        Value::Null => [heading.into(), String::new()],
        value => [heading.into(), text(&value)],
    };
    Ok(match common.json {
        true => output::json(Value::from_iter(facts.into_iter().map(|(key, _, value)| (key, value)))),
        false => output::table(["", ""], facts.into_iter().map(row), ""),
    }?)
}

fn contents(facts: &hawser_server::Facts) -> Vec<(&'static str, &'static str, Value)> {
    let containers: usize = facts.applications.values().map(|it| it.containers.len()).sum();
    vec![
        ("cluster_id", "Cluster", facts.identity.cluster.to_string().into()),
        ("live_applications", "Live applications", facts.applications.len().into()),
        ("finished_applications", "Finished applications", facts.archive.len().into()),
        ("containers", "Containers", containers.into()),
        ("nodes", "Nodes", facts.nodes.len().into()),
    ]
}

fn describe(backup: &backup::Backup, common: &Common) -> Result<()> {
    let origin = [
        ("taken_at", "Taken", output::timestamp(backup.taken_at).into()),
        ("version", "By version", json!(backup.version)),
    ];
    show([contents(&backup.facts), origin.into()].concat(), common)
}

impl Backup {
    pub async fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Save { file } => describe(&save(&file, common).await?, common),
            Self::Verify { file } => describe(&backup::verify(&file)?, common),
            Self::Restore { file, target } => {
                let config = ServerConfig::read(&target.server)?;
                let (member, host) = (target.member(&config, None)?, Host::system());
                let restored =
                    backup::restore(&host, &file, &config, member.clone(), local_user()?, target.dry_run).await?;
                describe(&restored, common)?;
                let Member { name, address } = member;
                output::note(format_args!(
                    "\nWhatever was done in the {} since then is not in it. An application whose master is not found \
                     still running is failed, and not run again.",
                    output::age(restored.taken_at)
                ));
                output::note(match target.dry_run {
                    true => format!("A dry run: {name} at {address} would be the cluster's only server."),
                    false => format!("{name} at {address} is now the cluster's only server. {NEXT}"),
                });
                Ok(())
            }
        }
    }
}

/// A file that is there stays until the new one is whole and checked.
async fn save(path: &Path, common: &Common) -> Result<backup::Backup> {
    let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()));
    let whole_path = std::path::absolute(path).map_err(named)?;
    let folder = whole_path.parent().unwrap_or(&whole_path);
    if path.metadata().is_ok_and(|it| !it.is_file() || it.len() > 0) && !backup::looks_like_one(path) {
        bail!(Failure(Kind::Refused, format!("{} is there, and is not a backup; give another name", path.display())));
    }
    let bar = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {binary_bytes}")?);
    let written = common.client()?.back_up(|| NamedTempFile::new_in(folder), |bytes| bar.set_position(bytes)).await;
    bar.finish_and_clear();
    let file = written?.map_err(named)?;
    let checked = backup::verify(file.path())?;
    file.as_file()
        .sync_all()
        .and_then(|()| Ok(file.persist(path)?))
        .and_then(|_| File::open(folder)?.sync_all())
        .map_err(named)?;
    Ok(checked)
}

pub async fn recover(target: Target, common: &Common) -> Result<()> {
    let (config, host) = (ServerConfig::read(&target.server)?, Host::system());
    let recovery = Recovery::prepare(&host, &config.data).await?;
    let member = target.member(&config, recovery.own().map(|seat| &seat.member))?;
    let ((term, last), name) = (recovery.remains.last, format!("{} at {}", member.name, member.address));
    let log = [
        ("last_term", "Last term", term.0.into()),
        ("last_index", "Last entry", last.into()),
        ("last_entry_at", "Its time", recovery.last_heard.map(output::timestamp).into()),
        (
            "unconfirmed_entries",
            "Not known to be committed, and kept",
            (last - recovery.remains.committed_index).into(),
        ),
        ("barred", "Barred", recovery.others().map(|seat| seat.member.name.as_str()).collect()),
        ("dry_run", "Dry run", target.dry_run.into()),
    ];
    let facts = [contents(&recovery.facts), log.into()].concat();
    if !target.dry_run {
        recovery.carry_out(&host, member, local_user()?).await?;
    }
    show(facts, common)?;
    output::note(format_args!(
        "\nWhatever the others committed after entry {last} is lost: applications that were submitted or ended then, and \
         changes to queues and nodes. Running masters are restarted, and unmanaged ones fail."
    ));
    output::note(match target.dry_run {
        true => format!(
            "A dry run: {name} would be the cluster's only server. Of several survivors, take the one with the highest last term, and then entry."
        ),
        false => format!("{name} is now the cluster's only server. {NEXT}"),
    });
    Ok(())
}
