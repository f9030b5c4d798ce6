//! The names in a service, and how its instances stand.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::ServiceSpec;
use crate::limits::{INSTANCES, NAME_BYTES, PORTS, REMARK_BYTES, check_length};
use crate::{ApplicationId, ContainerId, Invalid, NodeName, QueuePath, UnixMs, User, require};

/// With an instance's index after it, it is still a label in DNS.
const WORD_BYTES: usize = 50;

/// Such a word is safe in a path, a variable's name and a placeholder.
pub(super) fn word(what: &str, text: &str) -> Result<String, Invalid> {
    check_length(what, text.len(), WORD_BYTES)?;
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    require!(is_plain, "{text:?} cannot be {what}: begin with a letter, and use letters, digits and dashes");
    Ok(text.to_ascii_lowercase())
}

macro_rules! words_as_names {
    ($($name:ident = $what:literal;)+) => {$(
        /// Letter case does not count.
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                word($what, text).map(|name| Self(name.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )+};
}

words_as_names! {
    ServiceName = "a service's name";
    ComponentName = "a component's name";
}

/// As in `web-0`. It outlasts the instance's containers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceName {
    pub component: ComponentName,
    pub index: u32,
}

impl InstanceName {
    /// `target` names a component, or one instance.
    pub fn is_meant_by(&self, target: &str) -> bool {
        [self.component.as_str(), &self.to_string()].iter().any(|name| name.eq_ignore_ascii_case(target.trim()))
    }
}

impl FromStr for InstanceName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.rsplit_once('-').and_then(|(component, index)| Some((component, index.parse().ok()?)));
        let (component, index) = parts.ok_or_else(|| Invalid(format!("{text:?} is not an instance like web-0")))?;
        Ok(Self { component: component.parse()?, index })
    }
}

impl fmt::Display for InstanceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.component, self.index)
    }
}

crate::words! {
    InstanceState {
        /// For a container, another component, or the end of its backoff.
        Waiting = "WAITING",
        /// It has a container, and waits for its ports or for the addresses in its settings.
        Placed = "PLACED",
        /// It has been started, and does not pass its check.
        Unready = "UNREADY",
        Ready = "READY",
        Stopping = "STOPPING",
        /// These two have ended, and are not to be restarted.
        Done = "DONE",
        Failed = "FAILED",
    }
}

/// All that a master must remember of an instance. The cluster keeps it, for lookups and for the next master.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub name: InstanceName,
    pub state: InstanceState,
    pub container: Option<ContainerId>,
    /// These three say where it is, or last was.
    pub node: Option<NodeName>,
    pub host: String,
    pub ports: BTreeMap<String, u32>,
    /// Stands for its recipe.
    pub revision: u64,
    /// Stands for the addresses of others that it was started with.
    pub peers: u64,
    /// Whether it has been ready with this recipe.
    pub is_proven: bool,
    pub starts: u64,
    /// In a row.
    pub failures: u32,
    pub last_failure: String,
}

impl Instance {
    pub fn new(name: InstanceName, revision: u64) -> Self {
        let (container, node, host, ports, peers, is_proven, starts, failures, last_failure) = Default::default();
        let state = InstanceState::Waiting;
        Self { name, state, container, node, host, ports, revision, peers, is_proven, starts, failures, last_failure }
    }

    /// As `host:port`.
    pub fn address(&self, port: &str) -> Option<String> {
        self.ports.get(port).map(|number| format!("{}:{number}", self.host))
    }
}

crate::words! {
    ServiceState {
        /// Some instance is yet to be started, replaced or stopped.
        Changing = "CHANGING",
        Ready = "READY",
        /// An instance has failed before it was ever ready, and no other is replaced until it is.
        Stalled = "STALLED",
        Paused = "PAUSED",
        /// Its application has ended, and not by a pause.
        Stopped = "STOPPED",
    }
}

/// What a master is told of its service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brief {
    pub version: u64,
    pub spec: Arc<ServiceSpec>,
    /// The definition before the update that is under way.
    pub former: Option<Arc<ServiceSpec>>,
    /// As they were last published.
    pub instances: Vec<Instance>,
    /// The master's own node.
    pub home: Option<NodeName>,
    /// Which of that and the instances' nodes are being drained.
    pub draining: BTreeSet<NodeName>,
}

/// How a master finds its service, going by one version of the definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub version: u64,
    pub state: ServiceState,
    /// What it waits for. It never quotes an instance's output.
    pub remark: String,
}

impl Default for Standing {
    fn default() -> Self {
        Self { version: 0, state: ServiceState::Changing, remark: String::new() }
    }
}

/// What has changed since a master last published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    /// Rises within an attempt. One that is not above the last is a duplicate, and does nothing.
    pub sequence: u64,
    pub changed: Vec<Instance>,
    pub removed: Vec<InstanceName>,
    pub standing: Standing,
}

impl Publication {
    /// Those of an earlier definition may still be stopping.
    pub const MOST_INSTANCES: usize = 2 * INSTANCES as usize;

    pub fn validate(&self) -> Result<(), Invalid> {
        let most = Self::MOST_INSTANCES;
        require!(self.changed.len().max(self.removed.len()) <= most, "a publication names at most {most} instances");
        check_length("a service's remark", self.standing.remark.len(), REMARK_BYTES)?;
        for Instance { host, ports, last_failure, .. } in &self.changed {
            check_length("an instance's host", host.len(), NAME_BYTES)?;
            check_length("an instance's failure", last_failure.len(), REMARK_BYTES)?;
            require!(ports.len() <= PORTS, "an instance has at most {PORTS} ports");
            ports.keys().try_for_each(|name| word("a port's name", name).map(drop))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComponentReport {
    pub name: ComponentName,
    pub count: u32,
    pub ready: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceReport {
    pub name: ServiceName,
    pub user: User,
    pub queue: QueuePath,
    /// Rises with each change.
    pub version: u64,
    pub changed_at: UnixMs,
    pub state: ServiceState,
    pub remark: String,
    /// Its latest. Each resumption makes a new one.
    pub application: ApplicationId,
    /// Its master's too.
    pub live_containers: u64,
    pub components: Vec<ComponentReport>,
    /// Left out of a list.
    pub instances: Vec<Instance>,
}

impl ServiceReport {
    /// `target` names a component or one instance. Without it, they all are meant.
    pub fn select(&self, target: Option<&str>) -> Result<Vec<&Instance>, Invalid> {
        let Some(target) = target.map(|it| it.trim().to_ascii_lowercase()) else {
            return Ok(self.instances.iter().collect());
        };
        let is_meant = |it: &&Instance| it.name.is_meant_by(&target);
        let (meant, names) =
            (Vec::from_iter(self.instances.iter().filter(is_meant)), self.components.iter().map(|it| it.name.as_str()));
        // It may have been scaled away, or paused.
        let component = target.parse::<InstanceName>().map_or_else(|_| target.clone(), |it| it.component.to_string());
        require!(
            !meant.is_empty() || names.clone().any(|name| name == component),
            "{} has no component or instance {target:?}; its components are {}",
            self.name,
            Vec::from_iter(names).join(", ")
        );
        Ok(meant)
    }
}
