//! A service's file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_model::limits::LAUNCH_BYTES;
use hawser_model::service::{Component, Readiness, Recipe, ServiceSpec};
use hawser_model::{LaunchSpec, Mebibytes, Resources, Shape};

use crate::{ConfigError, Keys, read_text};

/// The components lack what only a client can add.
pub struct ServiceFile {
    pub spec: ServiceSpec,
    /// One for each component.
    pub needs: Vec<Needs>,
}

pub struct Needs {
    /// Paths, and URLs.
    pub files: Vec<PathBuf>,
    pub image: Option<String>,
    pub mounts: Vec<String>,
}

impl ServiceFile {
    /// Its paths start from its own folder.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (mut keys, folder) = (Keys::parse_text(&read_text(path)?, path)?, path.parent().unwrap_or(path));
        let mut spec = ServiceSpec {
            name: keys.required("name")?,
            queue: keys.optional("queue")?.unwrap_or_default(),
            priority: keys.optional("priority")?.unwrap_or_default(),
            components: Vec::new(),
        };
        let (tables, mut needs) = (keys.tables("component")?, Vec::new());
        keys.note_if_missing("component", tables.is_empty());
        keys.finish()?;
        for mut table in tables {
            spec.components.push(component(&mut table, folder)?);
            needs.push(Needs::take(&mut table, folder)?);
            table.finish()?;
        }
        spec.validate().map_err(|cause| keys.error(cause))?;
        Ok(Self { spec, needs })
    }
}

impl Needs {
    fn take(keys: &mut Keys, folder: &Path) -> Result<Self, ConfigError> {
        let place = |it: String| if it.contains(":/") && !it.starts_with('.') { it.into() } else { folder.join(it) };
        let files = keys.list("files")?.into_iter().map(place).collect();
        let (image, mounts) = (keys.optional::<String>("image")?, keys.list("mounts")?);
        match &image {
            Some(image) if image.is_empty() => Err(keys.error("`image` is empty")),
            None if !mounts.is_empty() => Err(keys.error("`mounts` are for an `image`")),
            _ => Ok(Self { files, image, mounts }),
        }
    }
}

fn component(keys: &mut Keys, folder: &Path) -> Result<Component, ConfigError> {
    let (name, command) = (keys.required("name")?, keys.words("command")?);
    keys.note_if_missing("command", command.is_empty());
    let launch = LaunchSpec { environment: keys.texts("env")?, ..LaunchSpec::command(command) };
    let default = Component::new(name, launch);
    let (size, any) = (&default.recipe.shape.size, Duration::ZERO);
    let memory = keys.optional("memory")?.unwrap_or(Mebibytes(size.memory_mb));
    let size = Resources::new(memory.0, keys.optional("vcores")?.unwrap_or(size.vcores))
        .with(Resources::GPU, keys.optional("gpus")?.unwrap_or(0));
    let recipe = Recipe {
        shape: Shape { size, partition: keys.optional("label")? },
        templates: templates(keys, folder)?,
        ports: keys.list("ports")?,
        max_per_node: keys.optional("max-per-node")?,
        max_per_rack: keys.optional("max-per-rack")?,
        readiness: readiness(keys, &default.recipe.readiness)?,
        launch: default.recipe.launch,
    };
    let backoff = keys.duration("backoff", any, default.backoff)?;
    Ok(Component {
        name: default.name,
        count: keys.optional("count")?.unwrap_or(default.count),
        recipe,
        restart: keys.optional("restart")?.unwrap_or(default.restart),
        backoff,
        max_backoff: keys.duration("max-backoff", any, default.max_backoff.max(backoff))?,
        after: keys.list("after")?.into_iter().collect(),
        max_unavailable: keys.optional("max-unavailable")?.unwrap_or(default.max_unavailable),
    })
}

fn readiness(keys: &mut Keys, default: &Readiness) -> Result<Readiness, ConfigError> {
    let (port, any) = (keys.optional::<String>("ready-port")?.map(|it| it.to_ascii_lowercase()), Duration::ZERO);
    Ok(Readiness {
        path: keys.optional("ready-path")?,
        interval: keys.duration("ready-interval", any, default.interval)?,
        settle: keys.duration("ready-after", any, if port.is_some() { any } else { default.settle })?,
        within: keys.duration("ready-within", any, default.within)?,
        port,
    })
}

/// Each is kept byte for byte, since it is for another program to read.
fn templates(keys: &mut Keys, folder: &Path) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut templates = BTreeMap::new();
    for path in keys.list::<PathBuf>("templates")?.into_iter().map(|it| folder.join(it)) {
        let error = |cause: &dyn std::fmt::Display| keys.error(format!("the template {}: {cause}", path.display()));
        let facts = std::fs::metadata(&path).map_err(|cause| error(&cause))?;
        if !facts.is_file() || facts.len() > LAUNCH_BYTES as u64 {
            return Err(error(&format!("it is not a file of at most {} MiB", LAUNCH_BYTES >> 20)));
        }
        let text = std::fs::read_to_string(&path).map_err(|cause| error(&cause))?;
        if templates.insert(path.file_name().unwrap_or_default().to_string_lossy().into_owned(), text).is_some() {
            return Err(error(&"another has the same name"));
        }
    }
    Ok(templates)
}
