//! `hawser logs`.

use anyhow::{Result, bail};
use clap::Args;
use hawser_client::{LogEvent, LogQuery, Output};
use hawser_model::{ApplicationId, ContainerId, Invalid};

use crate::Common;
use crate::failure::{Failure, Kind};
use crate::printer::{Printer, Style};

#[derive(Args)]
pub struct Logs {
    /// An application, for all its tasks, or one container
    #[arg(value_parser = subject)]
    id: (ApplicationId, Option<ContainerId>),
    /// Go on until it ends
    #[arg(long, short)]
    follow: bool,
    /// Only the last N lines of each container
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Print stderr, and not stdout
    #[arg(long)]
    stderr: bool,
    /// Print the master's, and not the tasks'
    #[arg(long)]
    master: bool,
    /// Begin each line with its container's id
    #[arg(long)]
    prefix: bool,
}

fn subject(text: &str) -> Result<(ApplicationId, Option<ContainerId>), Invalid> {
    match text.trim().starts_with("container") {
        true => text.parse().map(|container: ContainerId| (container.application(), Some(container))),
        false => text.parse().map(|application| (application, None)),
    }
}

pub(super) fn warn_of_dropped(container: ContainerId, bytes: u64) {
    crate::output::note(format_args!(
        "warning: {bytes} bytes from {container} are gone; its node keeps only `log-size`"
    ));
}

impl Logs {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (application, container) = self.id;
        let outputs = vec![if self.stderr { Output::Stderr } else { Output::Stdout }];
        let query = LogQuery {
            application,
            container,
            masters: self.master,
            outputs,
            tail_lines: self.tail,
            follow: self.follow,
        };
        let mut logs = common.client()?.logs(query).await?;
        let style = match container {
            _ if common.json => Style::Json,
            _ if self.prefix => Style::Prefixed,
            Some(_) => Style::Raw,
            None => Style::Lines,
        };
        let (mut printer, mut unreadable, mut was_found) =
            (Printer::new(style, |_| Output::Stdout, indicatif::ProgressBar::hidden()), Vec::new(), false);
        while let Some(event) = logs.next().await? {
            match event {
                LogEvent::Data { container, output, bytes, last } => {
                    was_found = true;
                    printer.print(container, output, bytes, last).await?;
                }
                LogEvent::Dropped { container, bytes } => warn_of_dropped(container, bytes),
                LogEvent::Report(_) => {}
                LogEvent::Unreadable { node, cause } => unreadable.push(format!("\n  {node}: {cause}")),
            }
        }
        printer.finish().await?;
        match container {
            _ if !unreadable.is_empty() => {
                bail!(Failure(Kind::Unavailable, format!("some logs could not be read:{}", unreadable.concat())))
            }
            Some(container) if !was_found => bail!(Failure(
                Kind::Refused,
                format!("no node has logs of {container}: it has not started, or they have expired")
            )),
            _ => Ok(()),
        }
    }
}
