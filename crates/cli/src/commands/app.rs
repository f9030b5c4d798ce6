//! `hawser app`.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use hawser_client::{Client, Details};
use hawser_model::{
    ApplicationFilter, ApplicationId, ApplicationReport, ApplicationState, Consumed, Mebibytes, QueuePath, User,
};
use serde_json::Value;

use crate::failure::{Failure, Kind, if_unknown};
use crate::output::{self, or_empty};
use crate::{Common, json};

#[derive(Subcommand)]
pub enum App {
    /// List the applications that have not ended
    List {
        /// Add those that have
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show an application and its containers
    Status { id: ApplicationId },
    /// Say what an application is waiting for, and what to do about it
    Why { id: ApplicationId },
    /// Move an application, with its containers, to another queue
    Move { id: ApplicationId, queue: QueuePath },
    /// Wait for an application to end, and exit 0 if it succeeded
    Wait { id: ApplicationId },
    /// Kill applications, by id or by filter
    #[command(group = ArgGroup::new("which").required(true).multiple(true).args(["ids", "user", "queue", "tag"]))]
    Kill {
        #[arg(value_name = "ID", conflicts_with_all = ["user", "queue", "tag"])]
        ids: Vec<ApplicationId>,
        #[command(flatten)]
        filter: Filter,
    },
}

#[derive(Args)]
pub struct Filter {
    /// Only this user's
    #[arg(long)]
    user: Option<User>,
    /// Only those in this queue
    #[arg(long)]
    queue: Option<QueuePath>,
    /// Only those with this tag
    #[arg(long)]
    tag: Option<String>,
}

impl Filter {
    async fn list(self, client: &Client, include_ended: bool) -> Result<Vec<ApplicationReport>> {
        Ok(client.list(&ApplicationFilter { include_ended, user: self.user, queue: self.queue, tag: self.tag }).await?)
    }
}

/// An error unless the application succeeded.
pub fn outcome(report: &ApplicationReport) -> Result<()> {
    let how = if report.state == ApplicationState::Killed { "was killed" } else { "failed" };
    match &*report.diagnostics {
        _ if report.succeeded() => Ok(()),
        "" => Err(Failure(Kind::Failed, format!("{} {how}", report.id)).into()),
        diagnostics => Err(Failure(Kind::Failed, format!("{} {how}: {diagnostics}", report.id)).into()),
    }
}

impl App {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.client()?;
        match self {
            Self::List { all, filter } => list(&filter.list(&client, all).await?, all, common),
            Self::Status { id } => status(&client.details(id).await?, common),
            Self::Why { id } => super::why::show(&client.details(id).await?, common),
            Self::Move { id, queue } => {
                let moved = client.move_to_queue(id, &queue).await;
                let cluster = moved.map_err(|error| if_unknown(error, &format!("see `hawser app status {id}`")))?;
                let report = client.report(id).await?;
                let mut value = json::application(&report);
                value["cluster_id"] = cluster.to_string().into();
                Ok(match common.json {
                    true => output::json(value),
                    false => output::line(format_args!("moved {id} to {} on cluster {cluster}", report.queue)),
                }?)
            }
            Self::Wait { id } => {
                let report = client.wait(id).await?;
                match common.json {
                    true => output::json(json::application(&report))?,
                    false => output::line(format_args!("{id} {} {}", report.state, report.final_status))?,
                }
                outcome(&report)
            }
            Self::Kill { ids, filter } if ids.is_empty() => {
                let ids = filter.list(&client, false).await?.into_iter().map(|report| report.id).collect();
                kill(&client, ids, false, common).await
            }
            Self::Kill { ids, .. } => kill(&client, ids.clone(), ids.len() == 1, common).await,
        }
    }
}

fn state(report: &ApplicationReport) -> String {
    match report.state {
        ApplicationState::Finished => format!("{} ({})", report.state, report.final_status),
        state => state.to_string(),
    }
}

fn list(reports: &[ApplicationReport], all: bool, common: &Common) -> Result<()> {
    if common.json {
        return Ok(output::json(reports.iter().map(json::application).collect::<Value>())?);
    }
    let rows = reports.iter().map(|it| {
        let containers = format!("{}/{}", it.live_containers, it.live_containers + it.pending_containers);
        let (id, user, queue) = (it.id.to_string(), it.user.to_string(), it.queue.to_string());
        [
            id,
            it.name.chars().take(40).collect(),
            user,
            queue,
            state(it),
            containers,
            output::age(it.submitted_at),
            it.waiting_on.clone(),
        ]
    });
    let when_empty =
        if all { "No applications." } else { "No applications are running. --all adds those that have ended." };
    Ok(output::table(["ID", "NAME", "USER", "QUEUE", "STATE", "CONTAINERS", "AGE", "WAITING ON"], rows, when_empty)?)
}

fn used(it: &Consumed) -> String {
    let (peak, asked) = (Mebibytes(it.peak_memory_mb), Mebibytes(it.asked_memory_mb));
    let (cpu, held) = (it.cpu_ms as f64 / 1000.0, it.asked_cpu_ms as f64 / 1000.0);
    match it.containers {
        0 => String::new(),
        count => format!(
            "{peak} of {asked} at their peaks, and {cpu:.1} of {held:.1} CPU seconds, over {count} ended containers"
        ),
    }
}

/// Says so if it used under a quarter of the memory that it asked for, or of ten CPU minutes or more.
fn thrift(it: &Consumed) -> String {
    let memory = (it.peak_memory_mb < it.asked_memory_mb / 4)
        .then(|| format!("far more memory than it used (no container passed {})", Mebibytes(it.most_memory_mb)));
    let cpu =
        (it.asked_cpu_ms >= 600_000 && it.cpu_ms < it.asked_cpu_ms / 4).then(|| "far more vcores than it used".into());
    let excess = Vec::from_iter(memory.into_iter().chain(cpu)).join(", and ");
    if excess.is_empty() { excess } else { format!("it asked for {excess}") }
}

fn status(Details { report, containers, .. }: &Details, common: &Common) -> Result<()> {
    if common.json {
        let mut value = json::application(report);
        value["containers"] = containers.iter().map(json::container).collect();
        return Ok(output::json(value)?);
    }
    let counts = format!(
        "{} live, {} pending, {} ended",
        report.live_containers, report.pending_containers, report.ended_containers
    );
    let facts = [
        ("Application", report.id.to_string()),
        ("Name", report.name.clone()),
        ("User", report.user.to_string()),
        ("Queue", report.queue.to_string()),
        ("State", state(report)),
        ("Attempts", report.attempts.to_string()),
        ("Submitted", output::timestamp(report.submitted_at)),
        ("Ended", or_empty(report.ended_at.map(output::timestamp))),
        ("Containers", counts),
        ("Used", used(&report.consumed)),
        ("Advice", thrift(&report.consumed)),
    ];
    output::table(
        ["", ""],
        facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]),
        "",
    )?;
    if !report.diagnostics.is_empty() {
        output::line(format_args!("\n{}", output::printable(&report.diagnostics, true)))?;
    }
    let rows = containers.iter().map(|it| {
        let request = if it.id.is_master() { "master".into() } else { it.request_id.to_string() };
        let exit = or_empty(it.exit.as_ref().map(|exit| exit.code.0));
        let peak = it.exit.as_ref().and_then(|exit| Some(Mebibytes(exit.peak?.peak_memory_mb)));
        [
            it.id.to_string(),
            request,
            it.node.to_string(),
            it.size.to_string(),
            it.state.to_string(),
            exit,
            or_empty(peak),
        ]
    });
    output::line("")?;
    Ok(output::table(["CONTAINER", "REQUEST", "NODE", "SIZE", "STATE", "EXIT", "PEAK"], rows, "No containers.")?)
}

async fn kill(client: &Client, ids: Vec<ApplicationId>, is_single: bool, common: &Common) -> Result<()> {
    let mut values = Vec::new();
    for &id in &ids {
        let cluster = client
            .kill(id)
            .await
            .map_err(|error| if_unknown(error, &format!("see `hawser app status {id}`, or kill it again")))?;
        let report = client.report(id).await?;
        match report.state {
            _ if common.json => {}
            ApplicationState::Killed => output::line(format_args!("killed {id} on cluster {cluster}"))?,
            _ => output::line(format_args!("{id} on cluster {cluster} had already ended: {}", state(&report)))?,
        }
        let mut value = json::application(&report);
        value["cluster_id"] = cluster.to_string().into();
        values.push(value);
    }
    match common.json {
        true if is_single => output::json(values.remove(0))?,
        true => output::json(values)?,
        false if ids.is_empty() => output::line("No running application matches.")?,
        false => {}
    }
    Ok(())
}
