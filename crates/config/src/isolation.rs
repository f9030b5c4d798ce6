//! How a node confines its containers.

use std::path::PathBuf;
use std::str::FromStr;

use hawser_model::{Invalid, Mebibytes, require};

use crate::ConfigError;
use crate::file::Keys;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsolationSettings {
    /// Without it, the strongest that the machine allows.
    pub executor: Option<ExecutorKind>,
    pub run_as: RunAs,
    /// Accounts below it are the system's.
    pub min_uid: u32,
    /// Where containers' cgroups are made, in place of the agent's own.
    pub cgroup: Option<PathBuf>,
    pub cpu_limit: CpuLimit,
    /// Threads count too.
    pub process_limit: u32,
    /// Without it, half of what is free on its disk when a container starts.
    pub scratch_limit: Option<Mebibytes>,
    /// The memory limit of one of Hadoop's commands is rounded up to a multiple of this.
    pub hadoop_memory_step: Mebibytes,
    /// Without any, NVIDIA's are looked for.
    pub gpu_devices: Vec<PathBuf>,
    pub images: ImageSettings,
}

impl IsolationSettings {
    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let settings = Self {
            executor: keys.optional("executor")?,
            run_as: keys.optional("run-as")?.unwrap_or(RunAs::Submitter),
            min_uid: keys.optional("min-uid")?.unwrap_or(1000),
            cgroup: keys.optional::<AbsolutePath>("cgroup")?.map(|it| it.0),
            cpu_limit: keys.optional("cpu-limit")?.unwrap_or(CpuLimit::Weight),
            process_limit: keys.optional("process-limit")?.unwrap_or(8192),
            scratch_limit: keys.optional("scratch-limit")?,
            hadoop_memory_step: keys.optional("hadoop.memory-step")?.unwrap_or(Mebibytes(1024)),
            gpu_devices: absolute_paths(keys, "gpu-devices")?,
            images: ImageSettings::take(keys)?,
        };
        let least = [
            ("min-uid", settings.min_uid.into(), 1),
            ("process-limit", settings.process_limit.into(), 16),
            ("scratch-limit", settings.scratch_limit.map_or(1, |it| it.0), 1),
            ("hadoop.memory-step", settings.hadoop_memory_step.0, 1),
        ];
        match least.into_iter().find(|(_, value, least)| value < least) {
            Some((key, _, least)) => Err(keys.error(format!("`{key}` must be at least {least}"))),
            None => Ok(settings),
        }
    }
}

/// From the weakest. Each can do all that the one before can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExecutorKind {
    Process,
    Cgroups,
    Oci,
}

impl FromStr for ExecutorKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "process" => Ok(Self::Process),
            "cgroups" => Ok(Self::Cgroups),
            "oci" => Ok(Self::Oci),
            _ => Err(Invalid(format!("{text:?} is not one of process, cgroups and oci"))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunAs {
    Submitter,
    /// Whoever started the agent, whose token every container can then read.
    Agent,
    Account(String),
}

impl FromStr for RunAs {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(!text.is_empty(), "it is submitter, agent, or the name of an account");
        Ok(match text.to_ascii_lowercase().as_str() {
            "submitter" => Self::Submitter,
            "agent" => Self::Agent,
            _ => Self::Account(text.into()),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuLimit {
    /// Busy containers share the cores in proportion to their vcores.
    Weight,
    /// And none gets more than its vcores' part of the machine, even when the rest is idle.
    Quota,
}

impl FromStr for CpuLimit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "weight" => Ok(Self::Weight),
            "quota" => Ok(Self::Quota),
            _ => Err(Invalid(format!("{text:?} is neither weight nor quota"))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSettings {
    /// Images come from nowhere else.
    pub sources: Vec<ImageSource>,
    /// The paths that a container may ask to see inside its image.
    pub mounts: Vec<AllowedMount>,
    /// A file of registries' passwords, as `docker login` writes it.
    pub credentials: Option<PathBuf>,
    /// Past this size, layers that no container uses are removed.
    pub cache_size: Mebibytes,
}

impl ImageSettings {
    fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        Ok(Self {
            sources: keys.comma_list("image-sources")?,
            mounts: keys.comma_list("image-mounts")?,
            credentials: keys.optional_path("image-credentials")?,
            cache_size: keys.optional("image-cache-size")?.unwrap_or(Mebibytes(20 << 10)),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageSource {
    /// `host` or `host:port`, in lower case.
    Registry { name: String, is_plain_http: bool },
    /// The image layouts in and beneath a folder.
    Folder(PathBuf),
}

impl FromStr for ImageSource {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.starts_with('/') {
            return Ok(Self::Folder(text.into()));
        }
        let lower = text.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, name) = lower.split_once("://").unwrap_or(("https", &lower));
        require!(
            ["http", "https"].contains(&scheme) && !name.is_empty() && !name.contains(['/', ' ', '@', '*']),
            "{text:?} is neither a registry, like docker.io or http://host:5000, nor an absolute path"
        );
        Ok(Self::Registry { name: name.into(), is_plain_http: scheme == "http" })
    }
}

/// `PATH`, `PATH:ro` or `PATH:rw`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedMount {
    pub path: PathBuf,
    pub is_writable: bool,
}

impl FromStr for AllowedMount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (path, mode) = text.split_once(':').unwrap_or((text, "ro"));
        let mode = mode.to_ascii_lowercase();
        require!(["ro", "rw"].contains(&&*mode), "{text:?} is not like /data, /data:ro or /data:rw");
        Ok(Self { path: path.parse::<AbsolutePath>()?.0, is_writable: mode == "rw" })
    }
}

struct AbsolutePath(PathBuf);

impl FromStr for AbsolutePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.starts_with('/'), "{text:?} is not an absolute path");
        Ok(Self(text.into()))
    }
}

pub(crate) fn absolute_paths(keys: &mut Keys, key: &'static str) -> Result<Vec<PathBuf>, ConfigError> {
    let paths = Vec::from_iter(keys.comma_list::<AbsolutePath>(key)?.into_iter().map(|it| it.0));
    match paths.iter().enumerate().find(|(position, path)| paths[..*position].contains(path)) {
        Some((_, twice)) => Err(keys.error(format!("`{key}` names {} twice", twice.display()))),
        None => Ok(paths),
    }
}
