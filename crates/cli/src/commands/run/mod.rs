//! `hawser run`.

mod terms;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hawser_client::job::{self, Files, JOB_FILE, Job};
use hawser_client::{Client, LogEvent, LogQuery, Master, Output, Submitted};
use hawser_config::Logging;
use hawser_dev::{ClusterSpec, DevCluster, Lifetime};
use hawser_model::{
    ApplicationId, ApplicationReport, LaunchSpec, LocalFile, Mebibytes, Partition, QueuePath, Resources, Shape,
    Submission,
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::app::outcome;
use crate::failure::{Failure, Kind, if_unknown};
use crate::printer::{Printer, Style};
use crate::{Common, json, logging, output};

#[derive(Args)]
pub struct Run {
    /// Start a throwaway cluster of 3 servers and 2 nodes for the job
    #[arg(long, conflicts_with_all = ["detach", "image"])]
    local: bool,
    /// How many copies to run. Each has HAWSER_TASK_INDEX, from 0, and HAWSER_TASK_COUNT
    #[arg(long, default_value_t = 1, value_name = "N")]
    count: u32,
    /// For each task
    #[arg(long, default_value = "1G", value_name = "SIZE")]
    memory: Mebibytes,
    /// For each task
    #[arg(long, default_value_t = 1, value_name = "N")]
    vcores: u64,
    /// For each task
    #[arg(long, default_value_t = 0, value_name = "N")]
    gpus: u64,
    /// With "default", the cluster's rules choose
    #[arg(long, default_value_t)]
    queue: QueuePath,
    /// Higher is served sooner
    #[arg(long, default_value_t = 0, value_name = "N", allow_negative_numbers = true)]
    priority: i32,
    /// Run on the nodes with this label
    #[arg(long)]
    label: Option<Partition>,
    /// [default: the program's name]
    #[arg(long)]
    name: Option<String>,
    /// Submitting again with the same key gives the same application
    #[arg(long)]
    key: Option<String>,
    /// For `app list --tag` and `app kill --tag`, and for other jobs' --near and --avoid
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Put a file or folder, or one at an hdfs:, s3a:, http(s): or file: URL, in each task's working folder
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Run in this OCI image: a registry's, such as python:3, or oci:/FOLDER[:TAG] on the nodes
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Show one of the paths that the nodes allow inside the image
    #[arg(long = "mount", value_name = "SOURCE:TARGET[:ro]", requires = "image")]
    mounts: Vec<String>,
    /// Set an environment variable
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    environment: Vec<(String, String)>,
    /// How often to run a failed task again
    #[arg(long, default_value_t = 2, value_name = "N")]
    retries: u32,
    /// Print the application's id, and leave it running
    #[arg(long)]
    detach: bool,
    /// The program and its arguments, which no shell sees
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    terms: terms::Options,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

/// Signals that end the job. They are caught from the start, so that none falls between a submission and its watch.
struct Interrupts(Vec<Signal>);

impl Interrupts {
    fn catch(with_hangup: bool) -> io::Result<Self> {
        let kinds =
            [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(with_hangup.then(SignalKind::hangup));
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) {
        std::future::poll_fn(|context| match self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        })
        .await;
    }
}

/// As it is under `nohup`.
pub fn hangup_is_ignored() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign & 1 << (SignalKind::hangup().as_raw_value() - 1) != 0)
}

impl Run {
    pub async fn run(self, common: &Common) -> Result<()> {
        let files = Files::gather(&self.files).map_err(|error| Failure(Kind::Usage, format!("--file {error}")))?;
        // What is wrong is said before anything is sent.
        self.submission(files.ready.iter().cloned().chain(files.large.iter().map(|it| it.with_token(String::new()))))?;
        if !self.local {
            return self.run_on(&common.client()?, files, &mut Interrupts::catch(false)?, common).await;
        }
        // The cluster ends with this process in any case, and a hangup should not leave its folder behind.
        let mut interrupts = Interrupts::catch(!hangup_is_ignored())?;
        let folder = tempfile::Builder::new().prefix("hawser-local-").tempdir()?;
        let cluster = DevCluster::at(folder.path(), std::env::current_exe()?, Lifetime::Tied)?;
        cluster.create(&ClusterSpec::new(super::local_user()?)).await?;
        cluster.up().await?;
        self.run_on(&cluster.client()?, files, &mut interrupts, common).await
    }

    fn submission(&self, files: impl IntoIterator<Item = LocalFile>) -> Result<Submission> {
        let size = Resources::new(self.memory.0, self.vcores).with(Resources::GPU, self.gpus);
        let image = self.image.iter().flat_map(|image| hawser_node::image_variables(image, &self.mounts));
        let launch = LaunchSpec {
            environment: self.environment.iter().cloned().chain(image).collect(),
            files: files.into_iter().collect(),
            ..LaunchSpec::command(self.command.iter().map(|argument| argument.as_bytes()))
        };
        let job = Job {
            count: self.count,
            retries: self.retries,
            shape: Shape { size, partition: self.label.clone() },
            launch,
            terms: self.terms.terms(&self.tags),
        };
        let program =
            || std::path::Path::new(&self.command[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let submission = Submission {
            name: self.name.clone().unwrap_or_else(program),
            key: self.key.clone(),
            queue: self.queue.clone(),
            priority: self.priority,
            tags: self.tags.iter().cloned().collect(),
            ..job.submission()?
        };
        submission.validate()?;
        Ok(submission)
    }

    async fn run_on(&self, client: &Client, files: Files, interrupts: &mut Interrupts, common: &Common) -> Result<()> {
        let mut submission = tokio::select! {
            biased;
            () = interrupts.next() => return Err(Failure(Kind::Failed, "interrupted; nothing was submitted".into()).into()),
            files = send(client, files) => self.submission(files?)?,
        };
        let key = submission.key.get_or_insert_with(|| client.fresh_key());
        let advice = format!("run the same command with `--key {key}`, which gives the application if it was made");
        let Submitted { id, cluster, .. } =
            client.submit(submission).await.map_err(|error| if_unknown(error, &advice))?;
        if io::stderr().is_terminal() || !(self.detach || self.local) {
            output::note(format_args!("submitted {id} to cluster {cluster}"));
        }
        if self.detach {
            let json = || output::json(json!({"id": id.to_string(), "cluster_id": cluster.to_string()}));
            return Ok(if common.json { json() } else { output::line(id) }?);
        }
        let report = tokio::select! {
            biased;
            () = interrupts.next() => {
                let advice = format!("see `hawser app status {id}`");
                client.kill(id).await.map_err(|error| if_unknown(error, &advice))?;
                client.report(id).await?
            }
            report = self.follow(client.with_patience(None), id, common) => report?,
        };
        if common.json {
            output::json(json::application(&report))?;
        }
        outcome(&report)
    }

    async fn follow(&self, client: Client, id: ApplicationId, common: &Common) -> Result<ApplicationReport> {
        let outputs = vec![Output::Stdout, Output::Stderr];
        let query =
            LogQuery { application: id, container: None, masters: false, outputs, tail_lines: None, follow: true };
        let mut logs = client.logs(query).await?;
        // With --json, stdout is for the report alone.
        let route: fn(Output) -> Output = if common.json { |_| Output::Stderr } else { |output| output };
        let style =
            ProgressStyle::with_template("[{bar:30}] {pos}/{len} tasks done, {wide_msg}")?.progress_chars("=> ");
        let bar = ProgressBar::new(self.count.into()).with_style(style);
        let mut printer = Printer::new(if self.count == 1 { Style::Raw } else { Style::Lines }, route, bar);
        let unwritable =
            |error| Failure(Kind::Failed, format!("cannot print the output of {id}, which is left running: {error}"));
        let (mut last, mut missing) = (None, Vec::new());
        while let Some(event) = logs.next().await? {
            match event {
                LogEvent::Data { container, output, bytes, last } => {
                    printer.print(container, output, bytes, last).await.map_err(unwritable)?;
                }
                LogEvent::Dropped { container, bytes } => super::logs::warn_of_dropped(container, bytes),
                LogEvent::Report(report) => {
                    printer.show_progress(&report);
                    last = Some(*report);
                }
                LogEvent::Unreadable { node, cause } => {
                    missing.push(format!("warning: output from {node} may be missing: {cause}"));
                }
            }
        }
        printer.finish().await.map_err(unwritable)?;
        missing.into_iter().for_each(output::note);
        Ok(last.expect("logs begin with a report"))
    }
}

async fn send(client: &Client, Files { mut ready, large }: Files) -> Result<Vec<LocalFile>> {
    let style = ProgressStyle::with_template("[{bar:30}] {bytes}/{total_bytes} of {wide_msg}")?.progress_chars("=> ");
    for file in large {
        let bar = ProgressBar::new(file.upload.bytes).with_style(style.clone()).with_message(file.name.clone());
        let sent = file.send(client, |content| bar.clone().with_position(0).wrap_read(content)).await;
        bar.finish_and_clear();
        ready.push(sent?);
    }
    Ok(ready)
}

/// The built-in master, as a node starts it.
pub async fn master() -> Result<()> {
    logging::start(Logging::default(), io::stdout);
    let job = Job::decode(&std::fs::read(JOB_FILE)?)?;
    let (master, registration) = Master::from_environment().await?;
    tracing::info!(attempt = %registration.attempt, inherited = registration.containers.len(), tasks = job.count, "registered");
    Ok(job::run_master(job, master, registration).await?)
}
