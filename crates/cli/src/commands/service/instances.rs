//! The commands that reach a service's instances.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use hawser_client::service::{request_id, send_message};
use hawser_client::{Client, LogEvent, LogQuery, Output};
use hawser_model::limits::INSTANCES;
use hawser_model::service::{Instance, InstanceName, InstanceState, ServiceName};
use hawser_model::{ApplicationId, ContainerId, Invalid, Signal};
use serde_json::json;

use super::show;
use crate::failure::{Failure, Kind};
use crate::printer::{Printer, Style};
use crate::{Common, output};

const SIGNALS: [Signal; 7] =
    [Signal::Hangup, Signal::Interrupt, Signal::Quit, Signal::Kill, Signal::User1, Signal::User2, Signal::Terminate];

#[derive(Args)]
struct Target {
    name: ServiceName,
    /// A component, or one instance [default: all]
    target: Option<String>,
}

impl Target {
    /// It fails if there is none.
    async fn find(&self, client: &Client, what: &str, is_fit: impl Fn(&Instance) -> bool) -> Result<Vec<Instance>> {
        let report = client.service(&self.name).await?;
        let found = Vec::from_iter(report.select(self.target.as_deref())?.into_iter().filter(|it| is_fit(it)).cloned());
        if found.is_empty() {
            bail!(Failure(Kind::Failed, format!("no such instance is {what}; {} is {}", self.name, report.state)));
        }
        Ok(found)
    }
}

fn is_running(instance: &Instance) -> bool {
    matches!(instance.state, InstanceState::Ready | InstanceState::Unready)
}

fn port_name(text: &str) -> Result<String, Invalid> {
    Ok(text.trim().to_ascii_lowercase())
}

#[derive(Args)]
pub struct Lookup {
    #[command(flatten)]
    target: Target,
    /// Print only HOST:PORT of this port, one to a line
    #[arg(long, value_name = "NAME", value_parser = port_name)]
    port: Option<String>,
}

impl Lookup {
    pub async fn run(self, common: &Common) -> Result<()> {
        let is_fit = |it: &Instance| {
            it.state == InstanceState::Ready && self.port.as_ref().is_none_or(|port| it.ports.contains_key(port))
        };
        let what = self.port.as_ref().map_or("ready".into(), |port| format!("ready with the port {port:?}"));
        let found = self.target.find(&common.client()?, &what, is_fit).await?;
        let row = |it: &Instance| {
            let ports = it.ports.iter().map(|(name, number)| format!("{name}={number}"));
            [it.name.to_string(), it.host.clone(), Vec::from_iter(ports).join(" ")]
        };
        Ok(match &self.port {
            _ if common.json => output::json(Vec::from_iter(found.iter().map(show::instance))),
            Some(port) => found
                .iter()
                .filter_map(|it| it.address(port))
                .try_for_each(|it| output::line(output::printable(&it, false))),
            None => output::table(["INSTANCE", "HOST", "PORTS"], found.iter().map(row), ""),
        }?)
    }
}

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Signalling {
    #[command(flatten)]
    target: Target,
    /// As in HUP or SIGTERM
    #[arg(value_parser = signal)]
    signal: Signal,
}

fn signal(text: &str) -> Result<Signal, Invalid> {
    let name = format!("SIG{}", text.trim().to_ascii_uppercase().trim_start_matches("SIG"));
    let known = || format!("the signals are {}", SIGNALS.map(|it| it.to_string()).join(", "));
    SIGNALS.into_iter().find(|it| it.to_string() == name).ok_or_else(|| Invalid(known()))
}

impl Signalling {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (client, mut outcomes) = (common.client()?, Vec::new());
        for Instance { name, container, .. } in self.target.find(&client, "running", is_running).await? {
            let Some(container) = container else { continue };
            outcomes.push((
                name,
                match client.signal(container, self.signal).await {
                    Ok(()) => Ok(format!("was sent {}", self.signal)),
                    Err(error @ hawser_client::Error::Refused { code: hawser_client::Code::PermissionDenied, .. }) => {
                        bail!(error)
                    }
                    Err(error) => Err(error.to_string()),
                },
            ));
        }
        report(outcomes, common)
    }
}

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Message {
    #[command(flatten)]
    target: Target,
    /// It is sent with a newline after it
    text: String,
    /// Instances that have no such port are passed over
    #[arg(long, value_name = "NAME", value_parser = port_name)]
    port: String,
    /// How long to read replies from an instance that does not hang up
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Message {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (client, what) = (common.client()?, format!("running with the port {:?}", self.port));
        let found = self.target.find(&client, &what, |it| is_running(it) && it.ports.contains_key(&self.port)).await?;
        let (host, mut outcomes) = (client.connection.host(), Vec::new());
        // So many at once keep within the usual limit of descriptors.
        for some in found.chunks(256) {
            let sending = Vec::from_iter(some.iter().map(|it| {
                let (own, address, line) =
                    (host.clone(), it.address(&self.port).unwrap_or_default(), format!("{}\n", self.text));
                let wait = self.timeout;
                (it.name.clone(), host.spawn(async move { send_message(&own, &address, line.as_bytes(), wait).await }))
            }));
            for (name, reply) in sending {
                outcomes.push((
                    name,
                    reply.await.map(|it| String::from_utf8_lossy(&it).into()).map_err(|it| it.to_string()),
                ));
            }
        }
        report(outcomes, common)
    }
}

/// Prints what each instance said, and fails if any was not reached.
fn report(outcomes: Vec<(InstanceName, Result<String, String>)>, common: &Common) -> Result<()> {
    if common.json {
        let object = |(name, it): &(InstanceName, Result<String, String>)| json!({"instance": name.to_string(), "text": it.as_ref().ok(), "error": it.as_ref().err()});
        output::json(Vec::from_iter(outcomes.iter().map(object)))?;
    }
    let mut failures = String::new();
    for (name, outcome) in outcomes {
        match outcome {
            Ok(_) if common.json => {}
            Ok(text) => {
                text.lines().try_for_each(|it| output::line(format_args!("{name} {}", output::printable(it, true))))?
            }
            Err(cause) => failures += &format!("\n  {name}: {cause}"),
        }
    }
    if failures.is_empty() { Ok(()) } else { bail!(Failure(Kind::Failed, format!("some were not reached:{failures}"))) }
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    target: Target,
    /// Go on, through restarts and updates, until it is paused or deleted
    #[arg(long, short)]
    follow: bool,
    /// Only the last N lines of each container
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
}

/// Whose each container is, going by the id under which it was asked for.
struct Owners<'a> {
    client: &'a Client,
    application: ApplicationId,
    by_request: BTreeMap<i64, InstanceName>,
    /// `None` for one that the cluster has forgotten.
    known: BTreeMap<ContainerId, Option<i64>>,
}

impl Owners<'_> {
    async fn of(&mut self, service: &ServiceName, container: ContainerId) -> Result<Option<&InstanceName>> {
        if !self.known.contains_key(&container) {
            let containers = self.client.details(self.application).await?.containers;
            self.known = containers.iter().map(|it| (it.id, Some(it.request_id))).collect();
            self.known.entry(container).or_default();
            let components = self.client.service(service).await.map(|it| it.components).unwrap_or_default();
            for it in components {
                // The count may have been higher.
                let mut names =
                    (0..INSTANCES).map(|index| InstanceName { component: it.name.clone(), index }).peekable();
                if names.peek().is_some_and(|first| !self.by_request.contains_key(&request_id(first))) {
                    self.by_request.extend(names.map(|name| (request_id(&name), name)));
                }
            }
        }
        Ok(self.known[&container].and_then(|request| self.by_request.get(&request)))
    }
}

impl Logs {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (client, Target { name: service, target }) = (common.client()?, &self.target);
        let report = client.service(service).await?;
        report.select(target.as_deref())?;
        let (application, outputs) = (report.application, vec![Output::Stdout, Output::Stderr]);
        let query = LogQuery {
            application,
            container: None,
            masters: false,
            outputs,
            tail_lines: self.tail,
            follow: self.follow,
        };
        let (mut logs, client) = (client.logs(query).await?, &client.with_patience(None));
        let mut owners = Owners { client, application, by_request: BTreeMap::new(), known: BTreeMap::new() };
        let style = if common.json { Style::Json } else { Style::Prefixed };
        let (mut printer, mut unreadable) =
            (Printer::new(style, |_| Output::Stdout, indicatif::ProgressBar::hidden()), String::new());
        while let Some(event) = logs.next().await? {
            match event {
                LogEvent::Data { container, output, bytes, last } => {
                    let owner = owners.of(service, container).await?;
                    if target.as_ref().is_none_or(|target| owner.is_some_and(|it| it.is_meant_by(target))) {
                        printer.name(container, output, owner.map(ToString::to_string)).await;
                        printer.print(container, output, bytes, last).await?;
                    }
                }
                LogEvent::Dropped { container, bytes } => super::super::logs::warn_of_dropped(container, bytes),
                LogEvent::Report(_) => {}
                LogEvent::Unreadable { node, cause } => unreadable += &format!("\n  {node}: {cause}"),
            }
        }
        printer.finish().await?;
        match unreadable.is_empty() {
            true => Ok(()),
            false => bail!(Failure(Kind::Unavailable, format!("some logs could not be read:{unreadable}"))),
        }
    }
}
