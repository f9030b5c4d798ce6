//! A service's definition.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::instance::word;
use super::{ComponentName, InstanceName, Placeholder, ServiceName, fill};
use crate::limits::{COMPONENTS, INSTANCES, PORTS, SERVICE_BYTES, TEXT_BYTES, UPLOADS, check_length};
use crate::{FileSource, Invalid, LaunchSpec, LocalFile, MasterSpec, Program, QueuePath, Resources, Shape, Submission};
use crate::{SharedFile, require};

/// For the largest service. It only talks, so it takes no core.
const MASTER_MEMORY_MB: u64 = 256;
/// A master that fails this often in that time will never work.
const MASTER_ATTEMPTS: u32 = 50;
const MASTER_FAILURE_WINDOW: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// So that any of a component's times can be added to a clock.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSpec {
    pub name: ServiceName,
    pub queue: QueuePath,
    pub priority: i32,
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Component {
    pub name: ComponentName,
    pub count: u32,
    pub recipe: Recipe,
    pub restart: Restart,
    /// The pause after a failure. It doubles with each in a row, up to `max_backoff`.
    pub backoff: Duration,
    pub max_backoff: Duration,
    /// It first starts once all of these are ready, and is updated after them.
    pub after: BTreeSet<ComponentName>,
    /// No ready instance is stopped for an update if more than this many would then not be ready.
    pub max_unavailable: u32,
}

/// What an instance is made from. A change of it replaces the instances.
#[derive(Clone, PartialEq, Eq)]
pub struct Recipe {
    pub shape: Shape,
    /// Its arguments and the values of its environment may hold placeholders.
    pub launch: LaunchSpec,
    /// More files, by name, which may hold placeholders.
    pub templates: BTreeMap<String, String>,
    pub ports: Vec<Port>,
    /// How many of the component's instances one node, and one rack, may have.
    pub max_per_node: Option<u32>,
    pub max_per_rack: Option<u32>,
    pub readiness: Readiness,
}

/// A template may hold a secret.
impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recipe({} bytes)", self.bytes())
    }
}

/// Written `http`, for any that is free, or `http=8080`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub number: Option<u32>,
}

impl FromStr for Port {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, number) = text.split_once('=').map_or((text, None), |(name, number)| (name, Some(number.trim())));
        let number = number.map(str::parse).transpose();
        let number = number.map_err(|_| Invalid(format!("{text:?} is not a port like http or http=8080")))?;
        Ok(Self { name: word("a port's name", name.trim())?, number })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    /// It must accept connections. Without one, an instance passes by running.
    pub port: Option<String>,
    /// An HTTP GET of it must give a status from 200 to 399.
    pub path: Option<String>,
    pub interval: Duration,
    /// How long it must pass to be ready.
    pub settle: Duration,
    /// An instance that is not ready for this long has failed.
    pub within: Duration,
}

impl Readiness {
    /// An instance is ready once it has run for `settle`.
    pub fn of_running(settle: Duration) -> Self {
        Self { port: None, path: None, interval: Duration::from_secs(1), settle, within: Duration::from_secs(300) }
    }
}

crate::words! {
    /// An end that is the cluster's doing is followed by a restart in any case.
    Restart { Always = "always", OnFailure = "on-failure", Never = "never" }
}

impl FromStr for Restart {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_meant = |it: &Self| it.to_string().eq_ignore_ascii_case(&text.replace('_', "-"));
        let found = [Self::Always, Self::OnFailure, Self::Never].into_iter().find(is_meant);
        found.ok_or_else(|| Invalid(format!("{text:?} is none of always, on-failure and never")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceChange {
    /// Makes the service, or replaces its definition. One that is paused stays so.
    Apply(Arc<ServiceSpec>),
    Scale(ComponentName, u32),
    Pause,
    Resume,
    Delete,
}

impl fmt::Display for ServiceChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apply(_) => f.write_str("apply a file to"),
            Self::Scale(component, count) => write!(f, "scale {component} to {count} in"),
            Self::Pause => f.write_str("pause"),
            Self::Resume => f.write_str("resume"),
            Self::Delete => f.write_str("delete"),
        }
    }
}

impl Recipe {
    fn bytes(&self) -> usize {
        self.launch.bytes() + self.templates.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>()
    }

    /// What an instance runs, given the value of each placeholder.
    pub fn fill(&self, mut value: impl FnMut(Placeholder) -> Result<String, Invalid>) -> Result<LaunchSpec, Invalid> {
        let mut filled = |place: &str, text: &str| {
            fill(text, &mut value).map_err(|cause| Invalid(format!("in {}, {cause}", place.escape_debug())))
        };
        let mut launch = self.launch.clone();
        for argument in &mut launch.arguments {
            let text = str::from_utf8(argument).map_err(|_| Invalid("an argument is not UTF-8".into()))?;
            *argument = filled("the command", text)?.into();
        }
        for (name, text) in &mut launch.environment {
            *text = filled(name, text)?;
        }
        for (name, text) in &self.templates {
            let source = FileSource::Inline(Bytes::from(filled(name, text)?));
            launch.files.push(LocalFile { name: name.clone(), source });
        }
        Ok(launch)
    }

    /// Those that tell of other instances.
    pub fn references(&self) -> BTreeSet<Placeholder> {
        let mut found = BTreeSet::new();
        drop(self.fill(|placeholder| {
            found.extend(placeholder.component().is_some().then_some(placeholder));
            Ok(String::new())
        }));
        found
    }

    fn check_has_port(&self, name: &str) -> Result<(), Invalid> {
        require!(self.ports.iter().any(|port| port.name == name), "there is no port {name:?} among the `ports`");
        Ok(())
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.shape.size.validate()?;
        require!(self.launch.program == Program::Named, "a component runs a program that it names");
        require!(
            ![self.max_per_node, self.max_per_rack].contains(&Some(0)),
            "`max-per-node` and `max-per-rack` are at least 1"
        );
        require!(self.ports.len() <= PORTS, "a component has at most {PORTS} ports");
        for (at, Port { name, number }) in self.ports.iter().enumerate() {
            require!(word("a port's name", name)? == *name, "a port's name is in lower case, and {name:?} is not");
            require!(number.is_none_or(|it| (1..=65_535).contains(&it)), "the port {name} is not from 1 to 65535");
            let is_same = |other: &Port| other.name == *name || (number.is_some() && other.number == *number);
            require!(!self.ports[..at].iter().any(is_same), "the port {name} is given twice");
        }
        let Readiness { port, path, settle, within, .. } = &self.readiness;
        port.iter().try_for_each(|port| self.check_has_port(port))?;
        if let Some(path) = path {
            check_length("`ready-path`", path.len(), TEXT_BYTES)?;
            require!(port.is_some(), "`ready-path` needs `ready-port`");
            let is_plain = path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic());
            require!(is_plain, "`ready-path` begins with / and has no spaces, unlike {path:?}; write %20 for one");
        }
        require!(settle < within, "`ready-within` must be longer than `ready-after`, which is {settle:?}");
        Ok(())
    }
}

impl Component {
    /// With the defaults of a service's file.
    pub fn new(name: ComponentName, launch: LaunchSpec) -> Self {
        let second = Duration::from_secs(1);
        let readiness = Readiness::of_running(second);
        let shape = Resources::new(1024, 1).into();
        Self {
            name,
            count: 1,
            recipe: Recipe {
                shape,
                launch,
                templates: BTreeMap::new(),
                ports: Vec::new(),
                max_per_node: None,
                max_per_rack: None,
                readiness,
            },
            restart: Restart::Always,
            backoff: second,
            max_backoff: 60 * second,
            after: BTreeSet::new(),
            max_unavailable: 1,
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = InstanceName> {
        (0..self.count).map(|index| InstanceName { component: self.name.clone(), index })
    }

    fn validate(&self, service: &ServiceSpec) -> Result<(), Invalid> {
        let is_plain = self.name.as_str().parse::<InstanceName>().is_err() && self.name.as_str() != "port";
        require!(is_plain, "a component's name is not `port`, and does not end in a dash and a number");
        require!(self.max_unavailable > 0, "`max-unavailable` must be at least 1");
        require!(self.backoff <= self.max_backoff, "`backoff` is longer than `max-backoff`");
        let Readiness { interval, within, .. } = self.recipe.readiness;
        let is_fit = |time| (SHORTEST_PAUSE..=LONGEST_PAUSE).contains(&time);
        let times = [self.backoff, self.max_backoff, interval, within];
        require!(times.into_iter().all(is_fit), "a backoff, an interval or a deadline is from 10ms to 7 days");
        self.after.iter().try_for_each(|other| service.component(other).map(drop))?;
        self.recipe.validate()?;
        self.recipe.fill(|it| self.check_placeholder(service, &it).map(|()| "0".into()))?.validate()
    }

    fn check_placeholder(&self, service: &ServiceSpec, placeholder: &Placeholder) -> Result<(), Invalid> {
        use Placeholder::*;
        let subject = placeholder.component().map_or(Ok(self), |name| service.component(name))?;
        if let HostOf(instance) | PortOf(instance, _) = placeholder {
            require!(instance.index < subject.count, "there is no {instance}, as the count is {}", subject.count);
        }
        match placeholder {
            Port(port) | PortOf(_, port) | AddressesOf(_, port) => subject.recipe.check_has_port(port),
            Service | Instance | Index | Host | HostOf(_) | CountOf(_) | HostsOf(_) => Ok(()),
        }
    }
}

impl ServiceSpec {
    /// The type of a service's application.
    pub const KIND: &str = "SERVICE";
    /// The `hawser` subcommand that runs a service's master.
    pub const MASTER_COMMAND: &str = "service-master";

    pub fn component(&self, name: &ComponentName) -> Result<&Component, Invalid> {
        let names = || Vec::from_iter(self.components.iter().map(|it| it.name.as_str())).join(", ");
        let found = self.components.iter().find(|it| it.name == *name);
        found.ok_or_else(|| Invalid(format!("there is no component {name}; the components are {}", names())))
    }

    pub fn scaled(&self, name: &ComponentName, count: u32) -> Result<Self, Invalid> {
        self.component(name)?;
        let mut scaled = self.clone();
        scaled.components.iter_mut().filter(|it| it.name == *name).for_each(|it| it.count = count);
        Ok(scaled)
    }

    /// The tokens of the files that the servers must keep for it.
    pub fn upload_tokens(&self) -> impl Iterator<Item = &str> {
        let files = self.components.iter().flat_map(|it| &it.recipe.launch.files);
        let shared =
            files.filter_map(|file| if let FileSource::Shared(it) = &file.source { Some(&**it) } else { None });
        shared.filter_map(SharedFile::upload_token)
    }

    /// The application that runs it. Its master runs where the first component does.
    pub fn submission(&self) -> Submission {
        let shapes = || self.components.iter().map(|it| &it.recipe.shape);
        let partition = shapes().next().and_then(|shape| shape.partition.clone());
        let master = MasterSpec {
            shape: Shape { size: Resources::new(MASTER_MEMORY_MB, 0), partition },
            launch: LaunchSpec { program: Program::Hawser, ..LaunchSpec::command([Self::MASTER_COMMAND]) },
            max_attempts: MASTER_ATTEMPTS,
            keep_containers: true,
            failure_window: Some(MASTER_FAILURE_WINDOW),
        };
        Submission {
            name: self.name.to_string(),
            kind: Self::KIND.into(),
            queue: self.queue.clone(),
            priority: self.priority,
            master: Some(master),
            needs: shapes().max_by_key(|shape| shape.size.memory_mb).cloned(),
            ..Submission::default()
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let components = &self.components;
        require!((1..=COMPONENTS).contains(&components.len()), "a service has from 1 to {COMPONENTS} components");
        let instances: u64 = components.iter().map(|it| u64::from(it.count)).sum();
        require!(instances <= INSTANCES.into(), "a service has at most {INSTANCES} instances, not {instances}");
        let bytes = components.iter().map(|it| it.recipe.bytes()).sum();
        check_length("the service, with its templates and small files,", bytes, SERVICE_BYTES)?;
        let uploads = BTreeSet::from_iter(self.upload_tokens()).len();
        require!(uploads <= UPLOADS, "a service has at most {UPLOADS} large files; put them in a folder");
        for (at, component @ Component { name, .. }) in components.iter().enumerate() {
            require!(components[..at].iter().all(|it| it.name != *name), "two components are named {name}");
            component.validate(self).map_err(|cause| Invalid(format!("component {name}: {cause}")))?;
        }
        self.check_can_start()
    }

    /// A component waits for those in its `after`, and for whatever keeps an address that it names from being known.
    fn check_can_start(&self) -> Result<(), Invalid> {
        let awaited_by = |component: &Component| {
            let references = component.recipe.references();
            let placed = references.iter().filter(|it| !matches!(it, Placeholder::CountOf(_)));
            let named = placed.filter_map(|it| self.component(it.component()?).ok());
            BTreeSet::from_iter(named.chain([component]).flat_map(|it| it.after.iter().cloned()))
        };
        let mut waiting = BTreeMap::from_iter(self.components.iter().map(|it| (&it.name, awaited_by(it))));
        while let Some((&free, _)) = waiting.iter().find(|(_, all)| all.iter().all(|it| !waiting.contains_key(it))) {
            waiting.remove(free);
        }
        let names = Vec::from_iter(waiting.keys().map(|name| name.as_str())).join(", ");
        require!(waiting.is_empty(), "{names} could never start: `after` and the placeholders wait in a circle");
        Ok(())
    }
}
