//! A node as it describes itself, and what operators decide about it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::limits::{ATTRIBUTES, NAME_BYTES, NODES, TEXT_BYTES, check_length};
use crate::names::{check_name, host_and_port};
use crate::terms::check_word;
use crate::{Invalid, NodeName, Partition, Rack, Resources, UnixMs, require};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: NodeName,
    /// Where masters start containers, and clients read logs.
    pub address: String,
    pub rack: Rack,
    pub partition: Option<Partition>,
    pub capacity: Resources,
    /// Set for one of Hadoop's own NodeManagers.
    pub stock: Option<NodeManager>,
    /// Of its agent.
    pub version: String,
    /// How it keeps containers apart.
    pub executor: String,
    /// Why it should be given nothing.
    pub problem: Option<String>,
    /// For the constraints of asks.
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeManager {
    pub web_port: u32,
}

impl NodeSpec {
    /// One of our own, in the default rack, with no label.
    pub fn new(name: NodeName, address: String, capacity: Resources) -> Self {
        let (rack, partition, stock, executor, problem, attributes) = Default::default();
        Self {
            name,
            address,
            rack,
            partition,
            capacity,
            stock,
            version: crate::VERSION.into(),
            executor,
            problem,
            attributes,
        }
    }

    /// The parts of its address. Hadoop's clients know a node by these.
    pub fn host_and_port(&self) -> (&str, u16) {
        host_and_port(&self.address)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("the node's address", &self.address)?;
        check_length("the node's version", self.version.len(), NAME_BYTES)?;
        check_length("the node's executor", self.executor.len(), NAME_BYTES)?;
        check_length("the node's problem", self.problem.as_ref().map_or(0, String::len), TEXT_BYTES)?;
        require!(self.attributes.len() <= ATTRIBUTES, "a node has at most {ATTRIBUTES} attributes");
        self.attributes
            .iter()
            .flat_map(|(name, value)| [name, value])
            .try_for_each(|it| check_word("an attribute", it))?;
        self.capacity.validate()
    }
}

crate::words! {
    /// Only a running node is given containers.
    NodeState {
        Running = "RUNNING",
        /// Silent for too long. Its containers have been given up.
        Lost = "LOST",
        /// It says that it has a problem. Its containers go on.
        Unhealthy = "UNHEALTHY",
        /// It is being drained.
        Decommissioning = "DECOMMISSIONING",
        /// It has been drained, and can be switched off.
        Decommissioned = "DECOMMISSIONED",
        /// The cluster has been restored, and does not yet know what the node runs.
        New = "NEW",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    /// When whatever is left is stopped.
    pub deadline: UnixMs,
    pub reason: String,
    /// The host lists began it, and only they can end it.
    pub is_by_lists: bool,
    pub is_over: bool,
}

impl Drain {
    /// The time to give a drain that is to stop nothing.
    pub const UNLIMITED: Duration = Duration::from_millis(u64::MAX);

    pub fn has_deadline(&self) -> bool {
        self.deadline.0 < u64::MAX
    }
}

/// What operators have set in place of a node's own settings. It lasts through the node's restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// If not, `label` means nothing.
    pub sets_label: bool,
    pub label: Option<Partition>,
    pub memory_mb: Option<u64>,
    pub vcores: Option<u64>,
}

impl Overrides {
    /// Adds later ones.
    pub fn extend(&mut self, later: &Self) {
        if later.sets_label {
            (self.sets_label, self.label) = (true, later.label.clone());
        }
        (self.memory_mb, self.vcores) = (later.memory_mb.or(self.memory_mb), later.vcores.or(self.vcores));
    }

    pub fn applied_to(&self, mut spec: NodeSpec) -> NodeSpec {
        if self.sets_label {
            spec.partition = self.label.clone();
        }
        spec.capacity.memory_mb = self.memory_mb.unwrap_or(spec.capacity.memory_mb);
        spec.capacity.vcores = self.vcores.unwrap_or(spec.capacity.vcores);
        spec
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    /// Without a time, it is the leader's setting.
    Drain {
        within: Option<Duration>,
        reason: String,
    },
    Resume,
    Override(Overrides),
    /// Goes back to the node's own settings.
    Reset,
}

impl NodeEdit {
    pub fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::Drain { reason, .. } => check_length("the reason", reason.len(), TEXT_BYTES),
            Self::Override(it) => Resources::new(it.memory_mb.unwrap_or(1), it.vcores.unwrap_or(1)).validate(),
            Self::Resume | Self::Reset => Ok(()),
        }
    }
}

/// Which nodes may run containers. An entry is a node's name or the host in its address, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostLists {
    /// When it is empty, every node is included.
    pub include: BTreeSet<String>,
    pub exclude: BTreeSet<String>,
}

impl HostLists {
    /// Why the node may not, if it may not.
    pub fn bar(&self, node: &NodeSpec) -> Option<&'static str> {
        let names = [node.name.as_str(), node.host_and_port().0].map(str::to_lowercase);
        let is_in = |list: &BTreeSet<String>| names.iter().any(|name| list.contains(name));
        match () {
            () if is_in(&self.exclude) => Some("it is in the exclude list"),
            () => (!self.include.is_empty() && !is_in(&self.include)).then_some("it is not in the include list"),
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        require!(self.include.len().max(self.exclude.len()) <= NODES, "a host list has at most {NODES} entries");
        self.include.iter().chain(&self.exclude).try_for_each(|host| check_name("a host's name", host))
    }
}
