//! What `yarn-site.xml` says about scheduling, whichever the scheduler.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use hawser_model::{
    Amount, Factor, Invalid, Names, Otherwise, QueuePath, QueueSpec, QueueTree, Resources, Rule, Scheduling,
};

use super::{QueueFile, capacity, fair};
use crate::ConfigError;
use crate::properties::{Properties, count, millis};
use crate::source::Origin;
use crate::xml::Element;

const CLASS: &str = "yarn.resourcemanager.scheduler.class";
const PACKAGE: &str = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.";
const GROUPS: &str = "hadoop.user.group.static.mapping.overrides";
const HEARTBEAT: &str = "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms";
const ACLS: &str = "yarn.acl.enable";
pub(super) const MAX_PRIORITY: &str = "yarn.cluster.max-application-priority";

/// Whether a key of `yarn-site.xml` concerns the queues.
pub fn is_scheduler_key(key: &str) -> bool {
    let starts = ["yarn.scheduler.", "yarn.resourcemanager.monitor.", "yarn.resourcemanager.scheduler.monitor."];
    starts.iter().any(|start| key.starts_with(start)) || [CLASS, GROUPS, HEARTBEAT, ACLS, MAX_PRIORITY].contains(&key)
}

pub(super) fn names_a_scheduler(root: &Element) -> bool {
    root.children.iter().any(|it| it.child("name").is_some_and(|name| name.text.trim() == CLASS))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum YarnScheduler {
    Capacity,
    Fair,
    Fifo,
}

impl FromStr for YarnScheduler {
    type Err = Invalid;

    /// Its class, or its plain name.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match &*text.strip_prefix(PACKAGE).unwrap_or(text).to_ascii_lowercase() {
            "capacity" | "capacity.capacityscheduler" => Ok(Self::Capacity),
            "fair" | "fair.fairscheduler" => Ok(Self::Fair),
            "fifo" | "fifo.fifoscheduler" => Ok(Self::Fifo),
            _ => Err(Invalid(format!("{text} is not Hadoop's Capacity, Fair or FIFO scheduler"))),
        }
    }
}

impl YarnScheduler {
    pub(crate) fn of_site(site: &Properties) -> Result<Self, ConfigError> {
        Ok(site.parse(CLASS, str::parse)?.unwrap_or(Self::Capacity))
    }

    /// Its own file, for the site's file at `path`. One that is named by a path of the cluster's is also sought beside that.
    pub(crate) fn file(self, site: &Properties, path: &Path) -> Option<PathBuf> {
        let named = (self == Self::Fair).then(|| site.get("yarn.scheduler.fair.allocation.file").ok()?);
        let named = named.flatten().map(|it| PathBuf::from(it.text.trim()));
        match (self, named) {
            (Self::Fair, Some(named)) => {
                let own = path.with_file_name("").join(&named);
                Some(
                    named
                        .file_name()
                        .map(|it| path.with_file_name(it))
                        .filter(|it| it.is_file() && !own.is_file())
                        .unwrap_or(own),
                )
            }
            (Self::Fair, None) => Some(path.with_file_name("fair-scheduler.xml")).filter(|it| it.is_file()),
            (Self::Capacity, _) => Some(path.with_file_name("capacity-scheduler.xml")).filter(|it| it.is_file()),
            (Self::Fifo, _) => None,
        }
    }

    pub(super) fn read(
        self,
        own: Option<&Element>,
        mut site: Properties,
        path: &Path,
    ) -> Result<QueueFile, ConfigError> {
        let mut file = self.read_into(own, &mut site, path)?;
        file.ignored.extend(site.ignored());
        Ok(file)
    }

    /// Lists only the elements that it ignores. The keys, those of the scheduler's own file too, are left in `site`.
    pub(crate) fn read_into(
        self,
        own: Option<&Element>,
        site: &mut Properties,
        path: &Path,
    ) -> Result<QueueFile, ConfigError> {
        if let (Self::Capacity, Some(own)) = (self, own) {
            site.add(own, |_| true)?;
        }
        let mut draft = Draft::new(site, path)?;
        match self {
            Self::Capacity => capacity::read(site, &mut draft)?,
            Self::Fair => fair::read(own, site, &mut draft)?,
            Self::Fifo => draft.fifo(),
        }
        let Draft { scheduling, queues, templates, rules, ignored, origin, .. } = draft;
        Ok(QueueFile {
            queues: QueueTree::new(scheduling, queues, templates, rules).map_err(|it| origin.error(it))?,
            ignored,
        })
    }
}

/// A tree that is being read. It begins with its root.
pub(super) struct Draft {
    pub scheduling: Scheduling,
    pub queues: Vec<QueueSpec>,
    pub templates: Vec<QueueSpec>,
    pub rules: Vec<Rule>,
    pub ignored: Vec<String>,
    pub origin: Origin,
    /// Hadoop enforces none unless the site says so. Where the site is not known, it is safer to.
    pub enforces_acls: bool,
    pub heartbeat: Duration,
}

impl Draft {
    fn new(site: &Properties, path: &Path) -> Result<Self, ConfigError> {
        let size = |key: &str| site.parse(&format!("yarn.scheduler.{key}"), count).map(|it| it.map(u64::from));
        let (memory, vcores) = (size("minimum-allocation-mb")?, size("minimum-allocation-vcores")?);
        let smallest = Resources::new(memory.unwrap_or(1024).max(1), vcores.unwrap_or(1));
        let mut root = QueueSpec::parent(QueuePath::root());
        for (resource, key) in
            [(Resources::MEMORY, "maximum-allocation-mb"), (Resources::VCORES, "maximum-allocation-vcores")]
        {
            root.max_container.named.extend(size(key)?.map(|most| (resource.to_owned(), Amount::Fixed(most))));
        }
        let groups = site.parse(GROUPS, |text| {
            let users = text.split(';').map(str::trim).filter(|it| !it.is_empty());
            let users = users.map(|it| it.split_once('=').unwrap_or((it, "")));
            users.map(|(user, groups)| Ok((user.trim().parse()?, groups.parse::<Names>()?))).collect()
        })?;
        Ok(Self {
            scheduling: Scheduling {
                increment: smallest.clone(),
                smallest,
                groups: groups.unwrap_or_default(),
                ..Default::default()
            },
            queues: vec![root],
            templates: Vec::new(),
            rules: Vec::new(),
            ignored: Vec::new(),
            origin: Origin::file(path),
            enforces_acls: site.flag(ACLS)?.unwrap_or(!site.is_whole_site),
            heartbeat: site.parse(HEARTBEAT, millis)?.unwrap_or(Duration::from_secs(1)),
        })
    }

    /// One queue, whichever is named, with no priorities and no limit on masters.
    fn fifo(&mut self) {
        let (scheduling, path) = (&mut self.scheduling, "root.default");
        (scheduling.counts_vcores, scheduling.reserves, scheduling.max_priority) = (false, false, Some(0));
        let leaf = QueueSpec::leaf(path.parse().expect("it is a plain name"));
        self.queues.push(QueueSpec { master_share: Some(Factor::UNLIMITED), ..leaf });
        self.rules.push(Rule::to(path, Otherwise::Reject));
    }
}
