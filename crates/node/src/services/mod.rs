//! YARN's auxiliary services: the built-in shuffle's name, and a JVM for the others, which outlives the agent.
//!
//! ```text
//! command                       how the JVM was started; it ends when this changes or goes
//! lock                          held by the JVM for as long as it lives
//! wanted/APPLICATION@SERVICE    from the agent: the user, a newline, and what the launch gave the service
//! known/APPLICATION@SERVICE     from the JVM: empty, or why the service refused
//! info/SERVICE                  from the JVM: what the service tells masters of itself
//! state/SERVICE/  log
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_config::{NodeConfig, write_private};
use hawser_hadoop_wire::shuffle;
use hawser_host::Host;
use hawser_model::{ApplicationId, Invalid, User, require};
use tokio::time::{Instant, sleep};

use crate::local::{entries, remove};
use crate::logs;

const FOLDER: &str = "services";
const SOURCE: (&str, &str) = ("ServiceHost.java", include_str!("ServiceHost.java"));
const COMMAND: &str = "command";
const LOCK: &str = "lock";
const LOG: &str = "log";
const WANTED: &str = "wanted";
const KNOWN: &str = "known";
const INFO: &str = "info";
const LOG_BYTES: u64 = 64 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Between the starts of a JVM that keeps failing.
const START_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// How long a container waits for its services: enough for their JVM to start on a busy machine.
const ANSWER_WAIT: Duration = Duration::from_secs(60);
const STOP_WAIT: Duration = Duration::from_secs(15);
const POLL_EVERY: Duration = Duration::from_millis(20);

/// The services that a node offers. By default, only the built-in shuffle.
#[derive(Clone, Default)]
pub struct Services {
    folder: PathBuf,
    hosted: Arc<[String]>,
}

impl Services {
    pub(crate) fn new(config: &NodeConfig) -> Self {
        Self { folder: config.data.join(FOLDER), hosted: config.hadoop.services.as_slice().into() }
    }

    pub fn check(&self, name: &str) -> Result<(), Invalid> {
        let all = Vec::from_iter([shuffle::SERVICE].into_iter().chain(self.hosted.iter().map(String::as_str)));
        require!(all.contains(&name), "there is no service {name:?} on this node, only {}", all.join(" and "));
        Ok(())
    }

    /// What each that has started tells masters of itself. `port` is the node's.
    pub fn info(&self, port: u16) -> BTreeMap<String, Vec<u8>> {
        let read = |name: &String| Some((name.clone(), fs::read(self.folder.join(INFO).join(name)).ok()?));
        self.hosted.iter().filter_map(read).chain([(shuffle::SERVICE.into(), shuffle::service_info(port))]).collect()
    }

    /// Returns once each hosted service that a launch names knows of its application.
    pub(crate) async fn introduce(
        &self,
        host: &Host,
        application: ApplicationId,
        user: &User,
        service_data: &BTreeMap<String, Bytes>,
    ) -> io::Result<()> {
        for (name, data) in service_data.iter().filter(|(name, _)| *name != shuffle::SERVICE) {
            self.check(name).map_err(io::Error::other)?;
            let [wanted, known] = [WANTED, KNOWN].map(|it| self.folder.join(it).join(format!("{application}@{name}")));
            let request = [user.as_str().as_bytes(), b"\n", data].concat();
            host.blocking(move || if wanted.exists() { Ok(()) } else { write_private(&wanted, &request) }).await?;
            let deadline = Instant::now() + ANSWER_WAIT;
            while !known.exists() && Instant::now() < deadline {
                sleep(POLL_EVERY).await;
            }
            let silent = |_| format!("it does not answer; see {}", self.folder.join(LOG).display());
            let refusal = fs::read_to_string(known).unwrap_or_else(silent);
            if !refusal.is_empty() {
                return Err(io::Error::other(format!("the service {name}: {refusal}")));
            }
        }
        Ok(())
    }

    /// Tells the services that these applications have ended, or with `None`, that all have.
    pub(crate) fn clear(&self, applications: Option<&[ApplicationId]>) -> io::Result<()> {
        let application = |path: &Path| path.file_name()?.to_str()?.split_once('@')?.0.parse().ok();
        let has_ended = |id| applications.is_none_or(|ended| ended.contains(&id));
        let wanted = entries(&self.folder.join(WANTED))?;
        wanted.iter().filter(|it| application(it).is_some_and(has_ended)).try_for_each(|it| remove(it))
    }
}

/// Keeps the JVM running.
pub(crate) struct Jvm {
    folder: PathBuf,
    command: Vec<OsString>,
}

impl Jvm {
    /// A JVM from before that has other settings is told to end.
    pub fn prepare(config: &NodeConfig, local_folders: &[PathBuf]) -> io::Result<Option<Self>> {
        let (folder, hadoop) = (std::path::absolute(config.data.join(FOLDER))?, &config.hadoop);
        if hadoop.services.is_empty() {
            return remove(&folder.join(COMMAND)).map(|()| None);
        }
        let conf_dir = hadoop.conf_dir_in_effect();
        let classpath = std::env::join_paths(conf_dir.iter().chain(&hadoop.service_classpath));
        let java = std::env::var_os("JAVA_HOME").map_or("java".into(), |home| Path::new(&home).join("bin/java"));
        let local_folders = Vec::from_iter(local_folders.iter().map(|it| it.as_os_str())).join(",".as_ref());
        let mut command = vec![java.into_os_string()];
        command.extend(hadoop.service_options.split_whitespace().map(Into::into));
        command.extend(["-cp".into(), classpath.map_err(io::Error::other)?, SOURCE.0.into(), local_folders]);
        command.push(hadoop.services.join(",").into());

        for part in [WANTED, KNOWN, INFO] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part))?;
        }
        write_private(&folder.join(SOURCE.0), SOURCE.1.as_bytes())?;
        write_private(&folder.join(COMMAND), command.join("\n".as_ref()).as_encoded_bytes())?;
        Ok(Some(Self { folder, command }))
    }

    pub async fn keep_running(self) {
        loop {
            let pause = match self.start_unless_running() {
                Ok(false) => LOOK_EVERY,
                Ok(true) => {
                    tracing::info!(log = %self.folder.join(LOG).display(), "started the JVM of the auxiliary services");
                    START_AT_MOST_EVERY
                }
                Err(error) => {
                    tracing::warn!(java = ?self.command[0], %error, "cannot start the auxiliary services");
                    START_AT_MOST_EVERY
                }
            };
            sleep(pause).await;
        }
    }

    fn start_unless_running(&self) -> io::Result<bool> {
        let log = File::options().create(true).append(true).open(self.folder.join(LOG))?;
        drop(logs::rotate(&log, LOG_BYTES));
        let Some(lock) = take_lock(&self.folder)? else { return Ok(false) };
        let mut java = tokio::process::Command::new(&self.command[0]);
        // In a group of its own, which signals for the agent do not reach. Its input is the lock.
        java.args(&self.command[1..]).current_dir(&self.folder).process_group(0);
        java.stdin(lock).stdout(log.try_clone()?).stderr(log).spawn().map(|_| true)
    }
}

/// `None` while the JVM lives.
fn take_lock(folder: &Path) -> io::Result<Option<File>> {
    let lock = File::create(folder.join(LOCK))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Ends the JVM of the node whose data folder this is, if it has one. The agent must not be running.
pub(crate) async fn stop(data: &Path) -> io::Result<()> {
    let (folder, deadline) = (data.join(FOLDER), Instant::now() + STOP_WAIT);
    remove(&folder.join(COMMAND))?;
    while folder.exists() && take_lock(&folder)?.is_none() {
        if Instant::now() > deadline {
            return Err(io::Error::other(format!("the JVM that runs in {} does not end", folder.display())));
        }
        sleep(POLL_EVERY).await;
    }
    Ok(())
}
