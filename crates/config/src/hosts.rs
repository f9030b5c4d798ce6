//! Lists of hosts, as YARN's include and exclude files have them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hawser_model::HostLists;

use crate::{ConfigError, read_text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFiles {
    pub include: Option<PathBuf>,
    pub exclude: Option<PathBuf>,
}

impl HostFiles {
    /// `None` if neither is named.
    pub fn read(&self) -> Result<Option<HostLists>, ConfigError> {
        let read = |file: &Option<PathBuf>| file.as_deref().map_or(Ok(BTreeSet::new()), read_hosts);
        let lists = HostLists { include: read(&self.include)?, exclude: read(&self.exclude)? };
        Ok((*self != Self::default()).then_some(lists))
    }
}

/// Names with any white space between them. A `#` begins a comment.
pub fn read_hosts(path: &Path) -> Result<BTreeSet<String>, ConfigError> {
    let (text, error) = (read_text(path)?, |cause| ConfigError { origin: path.display().to_string(), cause });
    if text.trim_start().starts_with('<') {
        return Err(error("a host list in XML is not supported; write one name on each line".into()));
    }
    let names = text.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let lists = HostLists { include: names.map(str::to_lowercase).collect(), exclude: BTreeSet::new() };
    if let Some(joined) = lists.include.iter().find(|name| name.contains(',')) {
        return Err(error(format!("{joined:?} has a comma; write one name on each line")));
    }
    lists.validate().map_err(|cause| error(cause.0)).map(|()| lists.include)
}
