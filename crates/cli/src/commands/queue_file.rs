//! The arguments that name a queue file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use hawser_config::{QueueFile, Setting, Site};
use hawser_model::QueueTree;

use crate::failure::{Failure, Kind};
use crate::output;

#[derive(Args)]
pub struct File {
    /// Our TOML, a capacity-scheduler.xml, a fair-scheduler.xml, or a yarn-site.xml with one of those beside it
    file: PathBuf,
    /// The yarn-site.xml that goes with it [default: the one beside it, if there is one]
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// One of the scheduler's keys of yarn-site.xml
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

impl File {
    pub fn read(self) -> Result<QueueFile> {
        if let Some(other) = self.settings.iter().find(|it| !it.for_queues) {
            bail!(Failure(Kind::Usage, format!("`{}` is not one of the scheduler's keys", other.key)));
        }
        read(&self.file, self.site, &self.settings)
    }
}

fn read(path: &Path, site: Option<PathBuf>, settings: &[Setting]) -> Result<QueueFile> {
    let settings = settings.iter().filter(|it| it.for_queues).map(|it| (it.key.clone(), it.value.clone()));
    let file = QueueFile::read(path, &Site { file: site, settings: settings.collect() })?;
    warn_of(&file.ignored);
    Ok(file)
}

pub fn warn_of(ignored: &[String]) {
    ignored.iter().for_each(|what| output::note(format_args!("warning: not acted on: {what}")));
}

/// For `--queues`, with the `--set` of the same command.
pub fn or_default(path: Option<&Path>, settings: &[Setting]) -> Result<QueueTree> {
    match (path, settings.iter().find(|it| it.for_queues)) {
        (Some(path), _) => Ok(read(path, None, settings)?.queues),
        (None, Some(it)) => {
            bail!(Failure(Kind::Usage, format!("`{}` goes with one of YARN's queue files; give --queues", it.key)))
        }
        (None, None) => Ok(QueueTree::default()),
    }
}
