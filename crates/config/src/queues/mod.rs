//! Queue files: our TOML, and those of YARN's schedulers.

mod capacity;
mod capacity_checks;
mod fair;
mod fair_rules;
mod mappings;
mod own;
mod site;

use std::path::{Path, PathBuf};

use hawser_model::QueueTree;

use crate::ConfigError;
use crate::properties::Properties;
use crate::source::{Origin, read_text};
use crate::xml::Element;
pub(crate) use own::read_part;
pub use own::to_toml;
pub use site::{YarnScheduler, is_scheduler_key};

pub(crate) const SITE_FILE: &str = "yarn-site.xml";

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
        // It has the site's variables, and its users' groups.
        let core = site_file.as_deref().or(is_site.then_some(path)).map(|it| it.with_file_name("core-site.xml"));
        if let Some(core) = core.filter(|it| it.is_file()) {
            properties.add(&Element::read(&core)?, is_scheduler_key)?;
        }
        match &site_file {
            Some(file) => properties.add(&Element::read(file)?, is_scheduler_key)?,
            None if is_site => properties.add(&root, is_scheduler_key)?,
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
