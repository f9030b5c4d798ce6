//! Turns a YARN site's configuration folder into a [`Blueprint`], and accounts for every key in it.

mod containers;
mod nodes;
mod reasons;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};

use crate::properties::{Properties, Value, integer};
use crate::queues::SITE_FILE;
use crate::setting::YARN_NAMES;
use crate::source::Origin;
use crate::xml::Element;
use crate::{Address, Blueprint, ConfigError, Setting, YarnScheduler, read_hosts};

type Result<T> = std::result::Result<T, ConfigError>;

/// A later one overrides an earlier one.
const FILES: [&str; 6] =
    ["hdfs-site.xml", "mapred-site.xml", "core-site.xml", SITE_FILE, "resource-types.xml", "node-resources.xml"];

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Hadoop's keys and variables. They override the files, as Java's `-D` does.
    pub settings: Vec<(String, String)>,
    /// Besides the ResourceManagers, or in place of those of the same names.
    pub servers: Vec<(String, Address)>,
    /// The ResourceManagers go on running, and keep their ports and their clients.
    pub is_beside_yarn: bool,
}

/// A key, an element or a file of the site. Never its value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub key: String,
    /// Its file and line.
    pub origin: String,
}

#[derive(Debug, Default)]
pub struct Import {
    pub blueprint: Blueprint,
    pub used: Vec<Mention>,
    /// By the reason.
    pub ignored: BTreeMap<String, Vec<Mention>>,
    /// What somebody should look at before the cluster is made.
    pub warnings: Vec<String>,
}

struct Importer<'a> {
    folder: PathBuf,
    options: &'a ImportOptions,
    site: Properties,
    /// Keys that were looked at, and could not be used.
    passed_over: BTreeMap<String, String>,
    /// Keys that have Hadoop's default, and are in no file.
    assumed: BTreeSet<String>,
    files_read: BTreeSet<PathBuf>,
    made: Import,
}

impl Import {
    /// `path` is the folder, or a `yarn-site.xml` of any name in it.
    pub fn read(path: &Path, options: &ImportOptions) -> Result<Self> {
        let site_file = if path.is_dir() { path.join(SITE_FILE) } else { path.to_owned() };
        let whole = std::path::absolute(&site_file).map_err(|it| Origin::file(path).error(it))?;
        let (site, passed_over, assumed, files_read, made) = Default::default();
        let mut importer =
            Importer { folder: whole.with_file_name(""), options, site, passed_over, assumed, files_read, made };
        importer.load(&site_file)?;
        importer.queues(&site_file)?;
        importer.renamed_keys()?;
        importer.servers()?;
        importer.nodes()?;
        importer.containers()?;
        importer.account_for_keys();
        if path.is_dir() {
            importer.account_for_files(path)?;
        }
        Ok(importer.made)
    }

    /// The blueprint, and after it in comments all that it lacks.
    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        let comment = |text: &str| format!("# {}", text.replace(char::is_control, " "));
        self.warnings.iter().for_each(|it| _ = writeln!(text, "{}", comment(&format!("Warning: {it}."))));
        text += if text.is_empty() { "" } else { "\n" };
        text += &self.blueprint.to_toml();
        for (why, all) in &self.ignored {
            let _ = writeln!(text, "\n{}", comment(&format!("Ignored: {why}.")));
            all.iter().for_each(|it| _ = writeln!(text, "{}", comment(&format!("  {} ({})", it.key, it.origin))));
        }
        text
    }
}

impl Importer<'_> {
    fn element(&mut self, path: &Path) -> Result<Element> {
        self.files_read.extend(path.canonicalize());
        let root = Element::read(path)?;
        self.files_read.extend(root.includes().into_iter().filter_map(|it| it.canonicalize().ok()));
        Ok(root)
    }

    fn load(&mut self, site_file: &Path) -> Result<()> {
        for name in FILES {
            let path = if name == SITE_FILE { site_file.to_owned() } else { site_file.with_file_name(name) };
            if name == SITE_FILE || path.exists() {
                let root = self.element(&path)?;
                self.site.add(&root, |_| true)?;
            }
        }
        self.load_executor_file();
        self.site.is_whole_site = true;
        self.options.settings.iter().for_each(|(key, value)| self.site.set(key, value));
        // Sites that have copied lines of Hadoop's defaults use these as variables.
        self.assume("yarn.resourcemanager.hostname", servers::EVERYWHERE);
        self.assume("yarn.nodemanager.hostname", servers::EVERYWHERE);
        if self.site.has("hadoop.tmp.dir") {
            self.assume("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/nm-local-dir");
        }
        Ok(())
    }

    fn assume(&mut self, key: &str, value: &str) {
        if !self.site.has(key) {
            self.site.set(key, value);
            self.assumed.insert(key.into());
        }
    }

    fn queues(&mut self, site_file: &Path) -> Result<()> {
        const ROOT: &str = "yarn.scheduler.capacity.root";
        let scheduler = YarnScheduler::of_site(&self.site)?;
        let own = scheduler.file(&self.site, site_file).map(|it| self.element(&it)).transpose()?;
        let has_queues = own.is_some() || self.site.has(&format!("{ROOT}.queues"));
        if scheduler == YarnScheduler::Capacity && !has_queues {
            self.assume(&format!("{ROOT}.queues"), "default");
            self.assume(&format!("{ROOT}.default.capacity"), "100");
            self.warn(
                "there is no capacity-scheduler.xml, so there is one queue, as in the file that Hadoop comes with",
            );
        }
        let file = scheduler.read_into(own.as_ref(), &mut self.site, site_file)?;
        for (origin, element) in file.ignored.iter().filter_map(|it| it.rsplit_once(": ")) {
            self.ignore(element, origin, reasons::SCHEDULER);
        }
        self.made.blueprint.queues = file.queues;
        if has_queues || scheduler != YarnScheduler::Capacity {
            let path = self.folder.join(site_file.file_name().unwrap_or_default());
            self.made.blueprint.for_servers.insert("queue-file".into(), path.to_string_lossy().as_ref().into());
        }
        Ok(())
    }

    /// Those that are ours under another name. Each is a path, or else a number.
    fn renamed_keys(&mut self) -> Result<()> {
        for &(key, ours, _) in YARN_NAMES {
            let Some(value) = self.value(key) else { continue };
            let text = match ours {
                "topology-script" if !self.maps_racks_by_script() => {
                    self.pass_over(key, "Hadoop's racks do not come from it");
                    None
                }
                "nodes.exclude" if self.options.is_beside_yarn => {
                    self.pass_over(key, "it is to list the workers that YARN lends");
                    None
                }
                "topology-script" => self.path(&value, &value.text),
                "nodes.include" | "nodes.exclude" => self.host_file(&value),
                _ => Some(value.parse(integer)?.to_string()),
            };
            text.into_iter().for_each(|text| self.put(key, key, &text));
        }
        Ok(())
    }

    /// Sets what `--set NAME=TEXT` would. If that is refused, Hadoop's `key` is ignored.
    fn put(&mut self, key: &str, name: &str, text: &str) {
        match format!("{name}={text}").parse::<Setting>() {
            Ok(setting) => {
                let Blueprint { for_servers, for_nodes, .. } = &mut self.made.blueprint;
                let tables = [(setting.for_servers, for_servers), (setting.for_nodes, for_nodes)];
                tables.into_iter().filter(|it| it.0).for_each(|(_, table)| setting.put_in(table));
            }
            Err(_) if text.starts_with('-') => self.pass_over(key, "a negative value means the default"),
            Err(error) => self.give_up(key, error.cause),
        }
    }

    fn number_as(&mut self, key: &str, ours: &str, unit: &str) -> Result<()> {
        if let Some(value) = self.value(key) {
            self.put(key, ours, &format!("{}{unit}", value.parse(integer)?));
        }
        Ok(())
    }

    fn host_file(&mut self, value: &Value) -> Option<String> {
        let path = self.path(value, &value.text)?;
        if let Err(error) = read_hosts(path.as_ref()) {
            self.warn(format_args!("a server does not start unless it can read {error}"));
        }
        Some(path)
    }

    fn maps_racks_by_script(&mut self) -> bool {
        const KEY: &str = "net.topology.node.switch.mapping.impl";
        let is_script = self.value(KEY).is_none_or(|it| it.text.contains("ScriptBasedMapping"));
        if !is_script {
            self.give_up(KEY, "racks come only from a script, or from `rack` in each node's file");
        }
        is_script
    }

    /// Trimmed. `None` if it is not set, or has a variable that only Hadoop's start scripts know.
    fn value(&mut self, key: &str) -> Option<Value> {
        let value = self.site.get(key).map_err(|it| self.give_up(key, it.cause.replace(&format!("{key}: "), "")));
        let value = value.ok().flatten()?;
        match value.text.split_once("${").and_then(|(_, rest)| rest.split_once('}')) {
            Some((name, _)) if name.starts_with("env.") => self.give_up(key, format!("${{{name}}} is not set")),
            Some((name, _)) => self.give_up(key, format!("${{{name}}} has no value; give it with --set {name}=VALUE")),
            None if value.text.trim().is_empty() => self.pass_over(key, "it has no value"),
            None => return Some(Value { text: value.text.trim().into(), ..value }),
        }
        None
    }

    fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.site.flag(key)? == Some(true))
    }

    /// A path on the cluster's machines, which is `text` of `value`. One that is relative must be in the folder.
    fn path(&mut self, value: &Value, text: &str) -> Option<String> {
        let local = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
        let path = Some(self.folder.join(local)).filter(|it| local.starts_with('/') || it.is_file());
        if path.is_none() {
            self.give_up(&value.key, "it is not an absolute path on the machine's own disks");
        }
        self.files_read.extend(path.as_ref().and_then(|it| it.canonicalize().ok()));
        path.map(|it| it.to_string_lossy().into())
    }

    fn pass_over(&mut self, key: &str, why: impl Display) {
        self.passed_over.insert(key.into(), why.to_string());
    }

    /// For a key whose loss changes how the cluster behaves.
    fn give_up(&mut self, key: &str, why: impl Display) {
        self.warn(format_args!("{key} is ignored: {why}"));
        self.pass_over(key, why);
    }

    fn warn(&mut self, warning: impl Display) {
        let (all, warning) = (&mut self.made.warnings, warning.to_string());
        all.extend((!all.contains(&warning)).then_some(warning));
    }

    fn ignore(&mut self, key: &str, origin: &str, why: &str) {
        self.made.ignored.entry(why.into()).or_default().push(Mention { key: key.into(), origin: origin.into() });
    }

    fn account_for_keys(&mut self) {
        for (key, is_harmless, why) in reasons::LOSSES {
            if self.site.get(key).ok().flatten().is_some_and(|it| !it.text.trim().eq_ignore_ascii_case(is_harmless)) {
                self.give_up(key, why);
            }
        }
        let site = std::mem::take(&mut self.site);
        site.void.iter().for_each(|(key, origin, why)| self.ignore(key, &origin.0, why));
        for (key, origin, is_used) in site.keys() {
            match self.passed_over.remove(key) {
                _ if self.assumed.contains(key) => {}
                Some(why) => self.ignore(key, &origin.0, &why),
                None if is_used => self.made.used.push(Mention { key: key.into(), origin: origin.0.clone() }),
                None => self.ignore(key, &origin.0, reasons::for_key(key, &origin.0)),
            }
        }
    }

    fn account_for_files(&mut self, folder: &Path) -> Result<()> {
        let entries = folder.read_dir().map_err(|it| Origin::file(folder).error(it))?;
        let paths = BTreeSet::from_iter(entries.flatten().map(|it| it.path()));
        for path in paths {
            if !path.canonicalize().is_ok_and(|it| self.files_read.contains(&it)) {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                self.ignore(&name, &folder.to_string_lossy(), reasons::for_file(&name));
            }
        }
        Ok(())
    }
}
