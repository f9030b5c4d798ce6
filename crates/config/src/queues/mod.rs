//! Queue files: our TOML, and those of YARN's schedulers.

mod capacity;
mod capacity_checks;
mod fair;
mod fair_rules;
mod mappings;
mod own;
mod properties;
mod site;
mod xml;

use std::io::Read;
use std::path::{Path, PathBuf};

use hawser_model::QueueTree;

use crate::ConfigError;
pub use own::to_toml;
use properties::Properties;
pub use site::{YarnScheduler, is_scheduler_key};
use xml::Element;

const FILE_BYTES: u64 = 16 << 20;
const SITE_FILE: &str = "yarn-site.xml";

#[derive(Debug, Default)]
pub struct QueueFile {
    pub queues: QueueTree,
    /// Each key or element that is not acted on, after where it stands.
    pub ignored: Vec<String>,
}

/// What one of YARN's files needs from `yarn-site.xml`.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Without it, the one beside the file is read, if there is one.
    pub file: Option<PathBuf>,
    /// These override it.
    pub settings: Vec<(String, String)>,
}

/// Reads UTF-8, or UTF-16 that begins with its mark. A byte that is neither matters only if it is in a name or a value.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|cause| error(cause.to_string()))? as u64 {
        ..=FILE_BYTES => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        _ => Err(error(format!("it is over the size limit of {} MiB", FILE_BYTES >> 20))),
    }
}

impl QueueFile {
    /// Our TOML, a `capacity-scheduler.xml`, a `fair-scheduler.xml`, or a `yarn-site.xml` that leads to one of those.
    pub fn read(path: &Path, site: &Site) -> Result<Self, ConfigError> {
        let text = read_text(path)?;
        let is_xml =
            text.trim_start().starts_with('<') || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("xml"));
        if !is_xml {
            // More likely cut short than meant, and applying it would remove every queue.
            if text.parse::<toml::Table>().is_ok_and(|it| it.is_empty()) {
                return Err(
                    Origin::file(path).error("it sets nothing; for one queue, write `queue = [{name = 'default'}]`")
                );
            }
            let ignored = site.settings.iter().map(|(key, _)| format!("setting: {key}")).collect();
            return Ok(Self { queues: own::read(&text, path)?, ignored });
        }
        let root = Element::parse(&text, path)?;
        let (beside, mut properties) = (path.with_file_name(SITE_FILE), Properties::default());
        let is_site = path.ends_with(SITE_FILE) || site::names_a_scheduler(&root);
        let site_file = site.file.clone().or_else(|| beside.is_file().then_some(beside)).filter(|_| !is_site);
        match &site_file {
            Some(file) => properties.add_site(&Element::read(file)?)?,
            None if is_site => properties.add_site(&root)?,
            None => {}
        }
        properties.is_whole_site = is_site || site_file.is_some();
        site.settings.iter().for_each(|(key, value)| properties.set(key, value));
        let scheduler = YarnScheduler::of_site(&properties)?;
        match &*root.name {
            _ if is_site => {
                let own_file = scheduler.file(&properties, path).map(|file| Element::read(&file)).transpose()?;
                scheduler.read(own_file.as_ref(), properties, path)
            }
            "allocations" => YarnScheduler::Fair.read(Some(&root), properties, path),
            "configuration" => YarnScheduler::Capacity.read(Some(&root), properties, path),
            other => Err(root.origin.error(format!("it begins with <{other}>, not <configuration> or <allocations>"))),
        }
    }

    /// The text of a scheduler's file, which may be empty, with all that a site sets. Includes start from `path`.
    pub fn parse(
        scheduler: YarnScheduler,
        text: &str,
        site: &[(String, String)],
        path: &Path,
    ) -> Result<Self, ConfigError> {
        let root = (!text.trim().is_empty()).then(|| Element::parse(text, path)).transpose()?;
        let mut properties = Properties::default();
        properties.is_whole_site = true;
        site.iter().for_each(|(key, value)| properties.set(key, value));
        YarnScheduler::of_site(&properties)?;
        scheduler.read(root.as_ref(), properties, path)
    }

    pub fn parse_toml(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Ok(Self { queues: own::read(text, path)?, ignored: Vec::new() })
    }
}

/// Where something stands in a file.
#[derive(Clone, Debug)]
struct Origin(String);

impl Origin {
    fn line(path: &Path, line: usize) -> Self {
        Self(format!("{}:{line}", path.display()))
    }

    fn file(path: &Path) -> Self {
        Self(path.display().to_string())
    }

    fn error(&self, cause: impl ToString) -> ConfigError {
        ConfigError { origin: self.0.clone(), cause: cause.to_string() }
    }
}

/// Finds the line of any byte of a text.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    fn at(&self, byte: usize) -> usize {
        self.0.partition_point(|&end| end < byte) + 1
    }
}
