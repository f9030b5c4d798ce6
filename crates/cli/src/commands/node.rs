//! `hawser node`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use hawser_client::{Client, EditedNodes};
use hawser_config::read_hosts;
use hawser_model::{Drain, Mebibytes, NodeEdit, NodeReport, NodeState, Overrides, Partition, Rack};
use serde_json::{Value, json};

use crate::failure::{Failure, Kind, if_unknown};
use crate::output::{self, or_empty};
use crate::{Common, block_on, json};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const IF_UNKNOWN: &str = "see `hawser node list`, or run this again";

#[derive(Subcommand)]
pub enum Node {
    /// List the nodes, and what is in use on each
    List,
    /// Run a node in the foreground. Its containers outlive it, and it adopts them when it starts again
    Start(super::daemon::Start),
    /// Give nodes no more containers, and wait for their work and its shuffle data to be done with
    Drain {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        patience: Patience,
        /// For `node list` and the audit trail
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// End a drain
    Resume(Choice),
    /// Set nodes aside for the asks that name a label
    #[command(group(ArgGroup::new("change").required(true)))]
    Label {
        #[command(flatten)]
        choice: Choice,
        /// The label to give them
        #[arg(long, visible_alias = "label", value_name = "LABEL", group = "change")]
        set: Option<Partition>,
        /// Leave them with none
        #[arg(long, group = "change")]
        clear: bool,
    },
    /// Change what nodes offer. Containers that no longer fit are left to end
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Resize {
        #[command(flatten)]
        choice: Choice,
        #[arg(long, value_name = "SIZE", group = "change")]
        memory: Option<Mebibytes>,
        #[arg(long, value_name = "N", group = "change")]
        vcores: Option<u64>,
    },
    /// Go back to the label and size in the nodes' own files
    Reset(Choice),
    /// Show or set the lists of hosts that may and may not run containers
    Hosts(Hosts),
}

#[derive(Args)]
pub struct Choice {
    /// A node's name, or a host, which stands for all its nodes
    #[arg(value_name = "NAME", required_unless_present = "rack")]
    names: Vec<String>,
    /// Every node of this rack
    #[arg(long)]
    rack: Option<Rack>,
    /// Show the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Patience {
    /// When to stop whatever is left, or `never` [default: the servers' drain-deadline, 1h]
    #[arg(long, value_name = "DURATION", value_parser = deadline)]
    deadline: Option<Duration>,
    /// Return only when they are drained
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub struct Hosts {
    /// A file of the only hosts that may. An empty one allows all
    #[arg(long, value_name = "FILE")]
    include: Option<PathBuf>,
    /// A file of the hosts that may not
    #[arg(long, value_name = "FILE")]
    exclude: Option<PathBuf>,
    #[command(flatten)]
    patience: Patience,
    /// Show the nodes that would be drained or resumed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn deadline(text: &str) -> Result<Duration> {
    match text.trim() {
        never if never.eq_ignore_ascii_case("never") => Ok(Drain::UNLIMITED),
        time => Ok(humantime::parse_duration(time)?.min(Drain::UNLIMITED)),
    }
}

impl Node {
    pub fn run(self, common: &Common) -> Result<()> {
        let overriding = |overrides| (NodeEdit::Override(overrides), false);
        let (choice, (edit, waits)) = match self {
            Self::Start(start) => return start.node(),
            Self::List => {
                return block_on(async { show(&common.client()?.nodes().await?, "No node has joined.", common) });
            }
            Self::Hosts(hosts) => return block_on(hosts.run(common)),
            Self::Drain { choice, patience, reason } => {
                (choice, (NodeEdit::Drain { within: patience.deadline, reason }, patience.wait))
            }
            Self::Resume(choice) => (choice, (NodeEdit::Resume, false)),
            Self::Reset(choice) => (choice, (NodeEdit::Reset, false)),
            Self::Label { choice, set, .. } => {
                (choice, overriding(Overrides { sets_label: true, label: set, ..Overrides::default() }))
            }
            Self::Resize { choice, memory, vcores } => {
                (choice, overriding(Overrides { memory_mb: memory.map(|it| it.0), vcores, ..Overrides::default() }))
            }
        };
        block_on(async {
            let (client, Choice { names, rack, dry_run }) = (common.client()?, choice);
            let edited = client.edit_nodes(&names, rack, &edit, dry_run).await;
            follow(&client, edited.map_err(|error| if_unknown(error, IF_UNKNOWN))?, dry_run, waits, common).await
        })
    }
}

impl Hosts {
    async fn run(self, common: &Common) -> Result<()> {
        let [include, exclude] = [&self.include, &self.exclude].map(|file| file.as_deref().map(read_hosts).transpose());
        let (include, exclude, client) = (include?, exclude?, common.client()?);
        let mut lists = client.hosts().await?;
        if (&include, &exclude) == (&None, &None) {
            let named = [("include", &lists.include), ("exclude", &lists.exclude)];
            let rows =
                named.into_iter().flat_map(|(list, hosts)| hosts.iter().map(move |it| [list.into(), it.clone()]));
            return Ok(match common.json {
                true => output::json(json!({"include": lists.include, "exclude": lists.exclude})),
                false => {
                    output::table(["LIST", "HOST"], rows, "Both lists are empty, so every node may run containers.")
                }
            }?);
        }
        (lists.include, lists.exclude) = (include.unwrap_or(lists.include), exclude.unwrap_or(lists.exclude));
        let edited = client.set_hosts(&lists, self.patience.deadline, self.dry_run).await;
        let mut edited = edited.map_err(|error| if_unknown(error, IF_UNKNOWN))?;
        if self.patience.wait && !self.dry_run {
            // So that running it again waits too.
            edited.nodes = client.nodes().await?.into_iter().filter(|it| lists.bar(&it.spec).is_some()).collect();
        }
        follow(&client, edited, self.dry_run, self.patience.wait, common).await
    }
}

async fn follow(client: &Client, edited: EditedNodes, is_dry_run: bool, waits: bool, common: &Common) -> Result<()> {
    let EditedNodes { cluster, mut nodes } = edited;
    match is_dry_run {
        true => output::note(format_args!("A dry run. On cluster {cluster}, it would change:")),
        false => output::note(format_args!("Changed on cluster {cluster}.")),
    }
    let (client, mut said) = (client.with_patience(None), String::new());
    while waits && !is_dry_run && nodes.iter().any(|node| node.state != NodeState::Decommissioned) {
        if let Some(resumed) = nodes.iter().find(|node| node.drain.is_none()) {
            bail!(Failure(Kind::Failed, format!("someone has resumed {}", resumed.spec.name)));
        }
        let containers: u64 = nodes.iter().map(|node| node.containers).sum();
        let readers = std::collections::BTreeSet::from_iter(nodes.iter().flat_map(|node| &node.readers)).len();
        let progress = format!("waiting for {containers} containers, and the shuffle data of {readers} applications");
        if containers + readers as u64 > 0 && std::mem::replace(&mut said, progress) != said {
            output::note(&said);
        }
        tokio::time::sleep(LOOK_EVERY).await;
        let names = std::collections::BTreeSet::from_iter(nodes.into_iter().map(|node| node.spec.name));
        nodes = client.nodes().await?.into_iter().filter(|node| names.contains(&node.spec.name)).collect();
    }
    show(&nodes, "No node is affected.", common)
}

fn remark(node: &NodeReport) -> String {
    let drain = node.drain.iter().flat_map(|drain| {
        let until =
            (drain.has_deadline() && !drain.is_over).then(|| format!("until {}", output::timestamp(drain.deadline)));
        let readers = node.readers.first().map(|first| match node.readers.len() - 1 {
            0 => format!("holds data of {first}"),
            more => format!("holds data of {first} and {more} more"),
        });
        [Some(drain.reason.clone()).filter(|it| !it.is_empty()), until, readers]
    });
    Vec::from_iter(drain.chain([node.spec.problem.clone()]).flatten()).join("; ")
}

fn show(nodes: &[NodeReport], when_empty: &str, common: &Common) -> Result<()> {
    if common.json {
        return Ok(output::json(nodes.iter().map(json::node).collect::<Value>())?);
    }
    let rows = nodes.iter().map(|node| {
        let (spec, used) = (&node.spec, &node.used);
        [
            spec.name.to_string(),
            format!("{}{}", node.state, if node.silent { " (silent)" } else { "" }),
            spec.address.clone(),
            spec.rack.to_string(),
            or_empty(spec.partition.as_ref()),
            format!("{} of {}", Mebibytes(used.memory_mb), Mebibytes(spec.capacity.memory_mb)),
            format!("{} of {}", used.vcores, spec.capacity.vcores),
            node.containers.to_string(),
            spec.executor.clone(),
            remark(node),
        ]
    });
    let headings = ["NAME", "STATE", "ADDRESS", "RACK", "LABEL", "MEMORY", "VCORES", "CONTAINERS", "EXECUTOR", "NOTE"];
    Ok(output::table(headings, rows, when_empty)?)
}
