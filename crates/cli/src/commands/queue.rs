//! `hawser queue`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Subcommand;
use hawser_client::{Client, Queueing};
use hawser_config::{QueueFile, to_toml};
use hawser_model::{Mebibytes, Partition, QueueId, QueuePath, QueueTree, Resources, Settings};
use serde_json::{Value, json};

use super::queue_file::File;
use crate::failure::{Failure, Kind, if_unknown};
use crate::{Common, json, output};

#[derive(Subcommand)]
pub enum Queue {
    /// List the queues, with what each is given and uses
    List {
        /// On the nodes with this label
        #[arg(long)]
        label: Option<Partition>,
    },
    /// Show one queue and its settings
    Status {
        queue: QueuePath,
        /// On the nodes with this label
        #[arg(long)]
        label: Option<Partition>,
    },
    /// Replace the cluster's queues with those of a file
    Apply {
        #[command(flatten)]
        file: File,
        /// Only show the difference, and what would be preempted
        #[arg(long)]
        dry_run: bool,
    },
    /// Bring back the queues as they were before the last change
    Rollback {
        /// Only show the difference, and what would be preempted
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the cluster's queues as a file
    Export,
    /// Say what a file means on a cluster of some size. It needs no cluster
    Check {
        #[command(flatten)]
        file: File,
        /// Of the whole cluster
        #[arg(long, value_name = "SIZE", default_value = "1000G")]
        memory: Mebibytes,
        #[arg(long, value_name = "N", default_value_t = 1000)]
        vcores: u32,
        #[arg(long, value_name = "N", default_value_t = 0)]
        gpus: u32,
        /// The size is that of the nodes with this label
        #[arg(long)]
        label: Option<Partition>,
    },
    /// Print one of YARN's files as our TOML. It needs no cluster
    Convert(File),
}

impl Queue {
    pub async fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::List { label } => list(&common.client()?.queues(label).await?, common),
            Self::Status { queue, label } => status(&common.client()?.queues(label).await?, &queue, common),
            Self::Apply { file, dry_run } => {
                let (file, client) = (file.read()?, common.client()?);
                apply(&client, &client.queues(None).await?, &file, dry_run, common).await
            }
            Self::Rollback { dry_run } => {
                let client = common.client()?;
                let now = client.queues(None).await?;
                let queues = now
                    .former
                    .clone()
                    .ok_or_else(|| Failure(Kind::Refused, "the queues have never been changed".into()))?;
                apply(&client, &now, &QueueFile { queues, ignored: Vec::new() }, dry_run, common).await
            }
            Self::Export => {
                export(&QueueFile { queues: common.client()?.queues(None).await?.queues, ignored: Vec::new() }, common)
            }
            Self::Convert(file) => export(&file.read()?, common),
            Self::Check { file, memory, vcores, gpus, label } => {
                let file = file.read();
                if let (Err(cause), true) = (&file, common.json) {
                    output::json(json!({"refused": cause.to_string()}))?;
                }
                check(
                    &file?,
                    &Resources::new(memory.0, vcores.into()).with(Resources::GPU, gpus.into()),
                    &label,
                    common,
                )
            }
        }
    }
}

fn export(file: &QueueFile, common: &Common) -> Result<()> {
    let toml = to_toml(&file.queues);
    Ok(if common.json {
        output::json(json!({"toml": toml, "ignored": file.ignored}))
    } else {
        output::line(toml.trim_end())
    }?)
}

/// As people count them, and short enough for a table.
fn brief(amount: &Resources) -> String {
    match amount.memory_mb {
        0 => String::new(),
        1..10_240 => amount.to_string(),
        _ => amount
            .map(|resource, it| if resource == Resources::MEMORY { (it + 512) / 1024 * 1024 } else { it })
            .to_string(),
    }
}

fn check(
    QueueFile { queues, ignored }: &QueueFile,
    total: &Resources,
    label: &Option<Partition>,
    common: &Common,
) -> Result<()> {
    let shares = queues.divide(label, total);
    let mut all =
        Vec::from_iter(queues.in_order_of_path().into_iter().map(|id| (queues.spec(id), &shares[id.index()])));
    if common.json {
        all.sort_by_key(|(spec, _)| &spec.path);
        let all = all.into_iter().map(|(spec, share)| json::queue_share(spec, &share.guarantee, &share.maximum));
        return Ok(output::json(json!({"queues": all.collect::<Value>(), "ignored": ignored}))?);
    }
    let rows = all.into_iter().map(|(it, share)| {
        [it.path.to_string(), it.order().to_string(), brief(&share.guarantee), brief(&share.maximum)]
    });
    Ok(output::table(["QUEUE", "ORDER", "GUARANTEE", "MAXIMUM"], rows, "")?)
}

fn state(queues: &QueueTree, id: QueueId) -> &'static str {
    queues.inherited(id, |it| it.is_stopped.then_some("STOPPED")).unwrap_or("RUNNING")
}

fn as_json(all: &Queueing, id: QueueId) -> Value {
    json::queue(all.queues.spec(id), &all.reports[id.index()], state(&all.queues, id))
}

fn list(all: &Queueing, common: &Common) -> Result<()> {
    let ids = all.queues.in_order_of_path().into_iter();
    if common.json {
        return Ok(output::json(ids.map(|id| as_json(all, id)).collect::<Value>())?);
    }
    let rows = ids.map(|id| {
        let it = &all.reports[id.index()];
        let applications = (it.running_applications + it.accepted_applications).to_string();
        [
            it.path.to_string(),
            state(&all.queues, id).into(),
            applications,
            brief(&it.used),
            brief(&it.pending),
            brief(&it.guarantee),
            brief(&it.maximum),
        ]
    });
    Ok(output::table(["QUEUE", "STATE", "APPS", "USED", "PENDING", "GUARANTEE", "MAXIMUM"], rows, "")?)
}

fn status(all: &Queueing, name: &QueuePath, common: &Common) -> Result<()> {
    let found = all.queues.resolve(name).and_then(|path| all.queues.id(&path).ok_or_else(|| all.queues.unknown(&path)));
    let id = found.map_err(|cause| Failure(Kind::Refused, cause.0))?;
    if common.json {
        return Ok(output::json(as_json(all, id))?);
    }
    let (it, ended) = (&all.reports[id.index()], all.reports[id.index()].endings);
    let facts = [
        ("Queue", it.path.to_string()),
        ("State", state(&all.queues, id).into()),
        ("Guarantee", it.guarantee.to_string()),
        ("Maximum", it.maximum.to_string()),
        ("Used", it.used.to_string()),
        ("Pending", it.pending.to_string()),
        ("Reserved", it.reserved.to_string()),
        ("Applications", format!("{} running, {} accepted", it.running_applications, it.accepted_applications)),
        ("Ended", format!("{} finished, {} failed, {} killed", ended.finished, ended.failed, ended.killed)),
        ("Users", Vec::from_iter(it.users.iter().map(|user| user.as_str())).join(", ")),
    ];
    let settings = all.queues.spec(id).unusual_entries().into_iter().filter(|(key, _)| key != "name");
    let rows =
        facts.map(|(name, value)| [name.into(), value]).into_iter().chain(settings.map(|(key, value)| [key, value]));
    Ok(output::table(["", ""], rows, "")?)
}

/// Each setting, by what it is of and its key.
fn settings_of(queues: &QueueTree) -> BTreeMap<(String, String), String> {
    let specs = queues.queues().iter().chain(queues.templates()).filter(|it| !it.is_created).map(|it| {
        let is_second = it.is_parent && it.path.as_str().contains('*');
        let entries = it.unusual_entries().into_iter().filter(|(key, _)| key != "name" && key != "parent");
        let kind = ("kind".into(), if it.is_parent { "parent" } else { "leaf" }.into());
        (format!("{}{}", it.path, if is_second { " (parents)" } else { "" }), entries.chain([kind]).collect())
    });
    let rules = (1..).zip(queues.rules()).map(|(number, rule)| (format!("rule {number}"), rule.entries()));
    let parts = specs.chain(rules).chain([("all queues".into(), queues.scheduling.entries())]);
    parts
        .flat_map(|(part, entries)| entries.into_iter().map(move |(key, value)| ((part.clone(), key), value)))
        .collect()
}

async fn apply(client: &Client, now: &Queueing, file: &QueueFile, dry_run: bool, common: &Common) -> Result<()> {
    let (before, after) = (settings_of(&now.queues), settings_of(&file.queues));
    let changed = BTreeSet::from_iter(before.keys().chain(after.keys()).filter(|it| before.get(it) != after.get(it)));
    let change = client.set_queues(&file.queues, now.version, dry_run).await;
    let change = change.map_err(|error| if_unknown(error, "see `hawser queue export`"))?;
    let mut preempted: BTreeMap<_, u64> = BTreeMap::new();
    change.preempted.iter().for_each(|it| *preempted.entry(it.application()).or_default() += 1);
    if common.json {
        let changes =
            changed.iter().map(|it| json!({"of": it.0, "key": it.1, "before": before.get(it), "after": after.get(it)}));
        return Ok(output::json(json!({
            "cluster_id": change.cluster.to_string(),
            "dry_run": dry_run,
            "changes": changes.collect::<Value>(),
            "preempted": change.preempted.iter().map(ToString::to_string).collect::<Value>(),
            "ignored": file.ignored,
        }))?);
    }
    let value = |all: &BTreeMap<_, String>, key| output::or_empty(all.get(key));
    let rows = changed.iter().map(|&it| [it.0.clone(), it.1.clone(), value(&before, it), value(&after, it)]);
    output::table(["OF", "KEY", "BEFORE", "AFTER"], rows, "No setting differs.")?;
    if !dry_run {
        return Ok(output::line(format_args!("\nApplied on cluster {}.", change.cluster))?);
    }
    output::line("")?;
    let rows = preempted.into_iter().map(|(id, count)| [id.to_string(), count.to_string()]);
    output::table(["WOULD LOSE TO PREEMPTION", "CONTAINERS"], rows, "Nothing would be preempted.")?;
    Ok(output::line(format_args!("\nThis was a dry run, and cluster {} is as it was.", change.cluster))?)
}
