//! Whom containers run as, their limits and their images.

use super::nodes::{items, key};
use super::{Importer, Result};
use crate::source::{Origin, read_text};

pub(super) const EXECUTOR_FILE: &str = "container-executor.cfg";
/// What YARN's default executor comes to: one account for all containers, but not one that can read the node's token.
const SHARED_ACCOUNT: &str = "nobody";

impl Importer<'_> {
    pub(super) fn containers(&mut self) -> Result<()> {
        let class = self.value(&key("container-executor.class"));
        if class.is_some_and(|it| it.text.ends_with(".LinuxContainerExecutor")) {
            self.accounts()?;
            self.images();
            if self.is_on(&key("linux-container-executor.cgroups.strict-resource-usage"))? {
                self.for_nodes("cpu-limit", "quota");
            }
        } else {
            self.for_nodes("run-as", SHARED_ACCOUNT);
            self.warn(format_args!(
                "containers run as {SHARED_ACCOUNT}, so start the nodes as root; with `run-as = \"agent\"` they run as the \
                 node's own account, as in YARN, and can read its token"
            ));
        }
        // The queues round each ask as YARN did, so its limit needs no more than that.
        self.for_nodes("hadoop.memory-step", self.made.blueprint.queues.scheduling.increment.memory_mb as i64);
        Ok(())
    }

    /// Lines of `KEY=VALUE`. Often only root can read it.
    pub(super) fn load_executor_file(&mut self) {
        let path = self.folder.join(EXECUTOR_FILE);
        match path.exists().then(|| read_text(&path)) {
            Some(Ok(text)) => {
                self.files_read.extend(path.canonicalize());
                for (number, line) in (1..).zip(text.lines()) {
                    if let Some((name, value)) = line.split('#').next().unwrap_or_default().split_once('=') {
                        self.site.set_from(Origin::line(&path, number), name, value);
                    }
                }
            }
            Some(Err(error)) => self.warn(format_args!("cannot read {error}")),
            None => {}
        }
    }

    fn accounts(&mut self) -> Result<()> {
        let own = |name: &str| key(&format!("linux-container-executor.nonsecure-mode.{name}"));
        let is_secure =
            self.value("hadoop.security.authentication").is_some_and(|it| it.text.eq_ignore_ascii_case("kerberos"));
        let account = match is_secure || self.site.flag(&own("limit-users"))? == Some(false) {
            true => "submitter".into(),
            false => self.value(&own("local-user")).map_or(SHARED_ACCOUNT.into(), |it| it.text),
        };
        self.for_nodes("run-as", account);
        self.number_as("min.user.id", "min-uid", "")
    }

    fn images(&mut self) {
        let runtimes = self.value(&key("runtime.linux.allowed-runtimes"));
        if !runtimes.is_some_and(|it| items(&it.text).any(|it| it.eq_ignore_ascii_case("docker"))) {
            return;
        }
        // A name that is no host's is one of Docker Hub's users, and to trust all of the Hub would be more than was meant.
        let registries =
            self.list_of("docker.trusted.registries", "registries", |it| it.contains(['.', ':']) && !it.contains('/'));
        if registries.is_empty() {
            self.warn("no image can run until `image-sources` names where they come from");
        } else {
            self.put("docker.trusted.registries", "image-sources", &registries.join(","));
        }
        let mut mounts = Vec::new();
        for mode in ["ro", "rw"] {
            let is_plain = |it: &str| it.starts_with('/') && !it.contains(':');
            let paths = self.list_of(&format!("docker.allowed.{mode}-mounts"), "plain paths", is_plain);
            mounts.extend(paths.iter().map(|it| format!("{it}:{mode}")));
        }
        if !mounts.is_empty() {
            self.for_nodes("image-mounts", mounts);
        }
    }

    /// The items that suit. The others are a warning.
    fn list_of(&mut self, key: &str, kind: &str, suits: fn(&str) -> bool) -> Vec<String> {
        let text = self.value(key).map(|it| it.text).unwrap_or_default();
        let (kept, others): (Vec<_>, Vec<_>) = items(&text).map(String::from).partition(|it| suits(it));
        if !others.is_empty() {
            self.warn(format_args!("of {key}, only {kind} are kept, and not {}", others.join(", ")));
        }
        kept
    }
}
