//! `hawser member`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use hawser_client::{Client, Handing, MemberWish, Outlook, Ready, UnderWay};
use hawser_config::{Address, ServerConfig};
use hawser_model::{ClusterId, Invalid};
use hawser_server::folder::Folder;
use serde_json::{Value, json};

use super::status::{self, failures};
use crate::failure::{Failure, Kind, if_unknown};
use crate::{Common, json, output};

const IF_UNKNOWN: &str = "see `hawser member list`, or run this again";
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Member {
    /// List the servers
    List,
    /// Add a server that is running on an empty folder. It votes once it has caught up
    Add {
        name: String,
        address: Address,
        #[command(flatten)]
        dry: Dry,
    },
    /// Remove a server, which then stops. A leader hands over first
    Remove {
        name: String,
        #[command(flatten)]
        dry: Dry,
    },
    /// Swap a server, dead or alive, for one that is running on an empty folder. It may have the same name and address
    Replace {
        old: String,
        new: String,
        address: Address,
        #[command(flatten)]
        dry: Dry,
    },
    /// Record that a server, which is running there, has a new address
    SetAddress {
        name: String,
        address: Address,
        #[command(flatten)]
        dry: Dry,
    },
    /// Tell a stopped server of new addresses, when so many move at once that there is no quorum
    Readdress {
        /// The server's own file
        #[arg(long, value_name = "FILE")]
        server: PathBuf,
        #[arg(value_name = "NAME=HOST:PORT", required = true, value_parser = named_address)]
        addresses: Vec<(String, Address)>,
        #[command(flatten)]
        dry: Dry,
    },
    /// Hand over the lead
    Transfer {
        /// [default: any server that has caught up]
        name: Option<String>,
        #[command(flatten)]
        dry: Dry,
    },
    /// Print the `join-key` for a new server's file
    Key,
}

#[derive(Args)]
pub struct Dry {
    /// Check it and say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn named_address(text: &str) -> Result<(String, Address)> {
    let (name, address) = text.split_once('=').context("expected NAME=HOST:PORT")?;
    Ok((name.trim().into(), address.trim().parse()?))
}

impl Member {
    pub async fn run(self, common: &Common) -> Result<()> {
        let unknown = |error| if_unknown(error, IF_UNKNOWN);
        let (wish, dry) = match self {
            Self::Add { name, address, dry } => (MemberWish { joiner: Some((name, address)), leaver: None }, dry),
            Self::Remove { name, dry } => (MemberWish { joiner: None, leaver: Some(name) }, dry),
            Self::Replace { old, new, address, dry } => {
                (MemberWish { joiner: Some((new, address)), leaver: Some(old) }, dry)
            }
            Self::Readdress { server, addresses, dry } => return readdress(server, addresses, &dry, common).await,
            Self::List => {
                let status = common.client()?.status().await?;
                return if common.json {
                    Ok(output::json(json::status(&status)["servers"].take())?)
                } else {
                    status::table(&status)
                };
            }
            Self::Key => {
                let key = common.client()?.join_key().await?;
                return Ok(if common.json { output::json(json!({"join_key": key})) } else { output::line(key) }?);
            }
            Self::SetAddress { name, address, dry } => {
                let client = common.client()?;
                let advice = format!(
                    "Run this again. If the others are no quorum without {name}, stop it, and run `hawser member \
                     readdress --server ITS-FILE {name}={address}`"
                );
                let advise = |error| match error {
                    hawser_client::Error::Unavailable { .. } => {
                        Failure(Kind::Unavailable, format!("{error}\n{advice}")).into()
                    }
                    other => anyhow::Error::from(other),
                };
                let Handing { cluster, from, to } =
                    client.set_address(&name, &address, dry.dry_run).await.map_err(advise)?;
                let steps = Vec::from_iter((from != to).then(|| format!("move {name} from {from} to {to}")));
                announce(cluster, &steps, &dry);
                return conclude(&client, &steps, &dry, common).await;
            }
            Self::Transfer { name, dry } => {
                let client = common.client()?;
                let Handing { cluster, from, to } = client.transfer(name, dry.dry_run).await.map_err(unknown)?;
                let steps = Vec::from_iter((from != to).then(|| format!("hand the lead from {from} to {to}")));
                announce(cluster, &steps, &dry);
                return conclude(&client, &steps, &dry, common).await;
            }
        };
        let client = common.client()?;
        let plan = client.plan_members(&wish).await?;
        let steps = match &plan.outlook {
            Outlook::Ready(ready) => steps(&wish, ready),
            Outlook::UnderWay(_) => vec!["wait for this change, which is already under way".into()],
            Outlook::Done(_) => Vec::new(),
        };
        announce(plan.cluster, &steps, &dry);
        if !dry.dry_run {
            let mut last_shown = Instant::now();
            let show = |UnderWay { joiner_index, leader_index }| {
                if last_shown.elapsed() >= PROGRESS_EVERY {
                    last_shown = Instant::now();
                    match (&wish.joiner, joiner_index) {
                        (Some((name, _)), Some(at)) => {
                            output::note(format_args!("{name} is at entry {at} of {leader_index}"))
                        }
                        (Some((name, _)), None) => output::note(format_args!("waiting for {name} to take a snapshot")),
                        (None, _) => output::note("waiting for the other servers"),
                    }
                }
            };
            client.change_members(&wish, &plan, show).await.map_err(unknown)?;
        }
        conclude(&client, &steps, &dry, common).await
    }
}

fn steps(wish: &MemberWish, ready: &Ready) -> Vec<String> {
    let joining =
        wish.joiner.iter().map(|(name, address)| format!("have {name} at {address} catch up, and give it a vote"));
    let handing = wish.leaver.iter().filter(|_| ready.hands_over).map(|name| format!("have {name} hand over the lead"));
    let leaving = wish
        .leaver
        .iter()
        .map(|name| format!("remove {}{name}", if wish.joiner.is_some() { "the former " } else { "" }));
    let [will, now] = [ready.will_tolerate, ready.tolerates].map(|count| failures(count as usize));
    let result = format!("leave the voters {}, which can take {will} (now {now})", ready.voters.join(", "));
    joining.chain(handing).chain(leaving).chain([result]).collect()
}

fn announce(cluster: ClusterId, steps: &[String], dry: &Dry) {
    match (steps.is_empty(), dry.dry_run) {
        (true, _) => output::note(format_args!("On cluster {cluster}, that is already so.")),
        (false, true) => output::note(format_args!("A dry run. On cluster {cluster}, it would:")),
        (false, false) => output::note(format_args!("On cluster {cluster}:")),
    }
    steps.iter().for_each(|step| output::note(format_args!("  {step}")));
}

async fn conclude(client: &Client, steps: &[String], dry: &Dry, common: &Common) -> Result<()> {
    let status = client.status().await?;
    if common.json {
        let mut value = json::status(&status);
        (value["steps"], value["dry_run"]) = (steps.into(), dry.dry_run.into());
        output::json(value)?;
    } else if !dry.dry_run {
        status::table(&status)?;
    }
    Ok(())
}

async fn readdress(server: PathBuf, addresses: Vec<(String, Address)>, dry: &Dry, common: &Common) -> Result<()> {
    let folder = Folder::open(&ServerConfig::read(&server)?.data)?;
    if let Some((_, address)) = addresses.iter().find(|(_, address)| address.is_wildcard()) {
        bail!(Invalid(format!("nobody can call {address}; give the address by which others reach the server")));
    }
    let members = folder.readdress(&addresses, dry.dry_run).await?.map_err(|cause| Failure(Kind::Refused, cause.0))?;
    let cluster = ClusterId(folder.identity.cluster);
    output::note(match dry.dry_run {
        true => format!("A dry run. This server of cluster {cluster} would look for the others here:"),
        false => format!("Do the same on every server of cluster {cluster}, set each one's `listen`, and start them."),
    });
    Ok(match common.json {
        true => {
            output::json(members.iter().map(|it| json!({"name": it.name, "address": it.address})).collect::<Value>())
        }
        false => output::table(["NAME", "ADDRESS"], members.into_iter().map(|it| [it.name, it.address]), ""),
    }?)
}
