//! `hawser service`.

mod instances;
mod show;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use hawser_client::job::Files;
use hawser_client::{Client, ClientConfig, Code, Connection, Error, Host};
use hawser_config::{ConfigError, Logging, ServiceFile};
use hawser_model::service::{ComponentName, ServiceChange, ServiceName, ServiceReport, ServiceSpec, ServiceState};
use hawser_model::{ApplicationId, Invalid};
use serde_json::json;
use tokio::time::sleep;

use crate::failure::{Failure, Kind, if_unknown};
use crate::{Common, logging, output};

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum Service {
    /// Start the service that a file defines, or roll a changed file out
    Apply {
        file: PathBuf,
        /// Only check the file, which needs no cluster
        #[arg(long, conflicts_with = "wait")]
        dry_run: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// List the services
    List,
    /// Show a service and its instances
    Status { name: ServiceName },
    /// Change how many instances a component has, until the next `apply`
    #[command(allow_missing_positional = true)]
    Scale {
        name: ServiceName,
        /// May be left out if there is only one
        component: Option<ComponentName>,
        count: u32,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop a service and give its resources back, but keep its definition and its files
    Pause(Named),
    /// Start a service that is paused, or has stopped
    Resume(Named),
    /// Stop a service, and forget it
    Delete(Named),
    /// Print the addresses of the instances that are ready
    Lookup(instances::Lookup),
    /// Print the output of the instances, each line after its instance's name
    Logs(instances::Logs),
    /// Send a signal to instances
    Signal(instances::Signalling),
    /// Send a line to a port of each instance, and print the replies
    Message(instances::Message),
}

#[derive(Args)]
pub struct Wait {
    /// Return once it has taken effect. Exits with 1 if an instance fails before it is ready
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub struct Named {
    name: ServiceName,
    #[command(flatten)]
    wait: Wait,
}

impl Service {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (name, change, Wait { wait }) = match self {
            Self::Apply { file, dry_run, wait } => {
                let (spec, files) = read(&file)?;
                if dry_run {
                    let json = || output::json(json!({"name": spec.name.as_str(), "valid": true}));
                    return Ok(if common.json {
                        json()
                    } else {
                        output::line(format_args!("{} is valid", spec.name))
                    }?);
                }
                let spec = with_uploads(&common.client()?, spec, files).await?;
                (spec.name.clone(), ServiceChange::Apply(spec.into()), wait)
            }
            Self::Scale { name, component: Some(component), count, wait } => {
                (name, ServiceChange::Scale(component, count), wait)
            }
            Self::Scale { name, component: None, count, wait } => {
                let [only] = &common.client()?.service(&name).await?.components[..] else {
                    bail!(Invalid(format!("{name} has several components; name one before the count")));
                };
                (name, ServiceChange::Scale(only.name.clone(), count), wait)
            }
            Self::Pause(Named { name, wait }) => (name, ServiceChange::Pause, wait),
            Self::Resume(Named { name, wait }) => (name, ServiceChange::Resume, wait),
            Self::Delete(Named { name, wait }) => (name, ServiceChange::Delete, wait),
            Self::List => return Ok(show::list(&common.client()?.services().await?, common)?),
            Self::Status { name } => return Ok(show::status(&common.client()?.service(&name).await?, common)?),
            Self::Lookup(lookup) => return lookup.run(common).await,
            Self::Logs(logs) => return logs.run(common).await,
            Self::Signal(signalling) => return signalling.run(common).await,
            Self::Message(message) => return message.run(common).await,
        };
        make(&name, &change, wait, common).await
    }
}

/// Also gives each component's files. What is wrong is said before anything is sent.
fn read(path: &Path) -> Result<(ServiceSpec, Vec<Files>)> {
    let (ServiceFile { mut spec, needs }, mut all) = (ServiceFile::read(path)?, Vec::new());
    let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
    for (component, needs) in spec.components.iter_mut().zip(needs) {
        let mut files =
            Files::gather(&needs.files).map_err(|it| error(format!("component {}: {it}", component.name)))?;
        let (image, launch) = (needs.image.iter(), &mut component.recipe.launch);
        launch.environment.extend(image.flat_map(|image| hawser_node::image_variables(image, &needs.mounts)));
        launch.files = std::mem::take(&mut files.ready);
        all.push(files);
    }
    let mut whole = spec.clone();
    for (component, files) in whole.components.iter_mut().zip(&all) {
        component.recipe.launch.files.extend(files.large.iter().map(|it| it.with_token(String::new())));
    }
    whole.validate().map_err(|it| error(it.0))?;
    Ok((spec, all))
}

async fn with_uploads(client: &Client, mut spec: ServiceSpec, files: Vec<Files>) -> Result<ServiceSpec> {
    for (component, files) in spec.components.iter_mut().zip(files) {
        for file in files.large {
            component.recipe.launch.files.push(file.send(client, |content| content).await?);
        }
    }
    Ok(spec)
}

async fn make(name: &ServiceName, change: &ServiceChange, waits: bool, common: &Common) -> Result<()> {
    let (client, advice) = (common.client()?, format!("see `hawser service status {name}`, or run this again"));
    let changed = client.change_service(name, change).await.map_err(|error| if_unknown(error, &advice))?;
    let deed = match change {
        ServiceChange::Apply(_) if changed.before.is_none() => "created",
        ServiceChange::Apply(_) => "applied",
        ServiceChange::Scale(..) => "scaled",
        ServiceChange::Pause => "paused",
        ServiceChange::Resume => "resumed",
        ServiceChange::Delete => "deleted",
    };
    match common.json {
        true => output::json(json!({"name": name.as_str(), "change": deed, "cluster_id": changed.cluster.to_string()})),
        false => output::line(format_args!("{deed} {name} on cluster {}", changed.cluster)),
    }?;
    match (change, changed.before) {
        _ if !waits => Ok(()),
        (ServiceChange::Pause | ServiceChange::Delete, Some(before)) => until_gone(&client, before.application).await,
        _ => until_ready(&client.with_patience(None), name).await,
    }
}

async fn until_gone(client: &Client, application: ApplicationId) -> Result<()> {
    loop {
        match client.with_patience(None).report(application).await {
            Ok(report) if report.live_containers > 0 || report.has_master_container => sleep(LOOK_EVERY).await,
            Ok(_) | Err(Error::Refused { code: Code::NotFound, .. }) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

async fn until_ready(client: &Client, name: &ServiceName) -> Result<()> {
    let bar = indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    loop {
        let ServiceReport { state, remark, instances, .. } = client.service(name).await?;
        match state {
            ServiceState::Ready | ServiceState::Paused => return Ok(()),
            ServiceState::Changing => bar.set_message(output::printable(&remark, false)),
            ServiceState::Stalled | ServiceState::Stopped => {
                let failed = instances.iter().filter(|it| it.failures > 0).take(3);
                let causes = String::from_iter(failed.map(|it| format!("\n  {}: {}", it.name, it.last_failure)));
                bail!(Failure(Kind::Failed, format!("{name} is {state}: {remark}{causes}")));
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// A service's master, as a node starts it.
pub async fn master() -> Result<()> {
    logging::start(Logging::default(), io::stdout);
    Ok(hawser_client::service::run_master(&Connection::open(Host::system(), &ClientConfig::find()?)).await?)
}
