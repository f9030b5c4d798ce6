//! Brings the files that a launch names by URL into its user's cache.

mod unpack;
mod upload;
mod worker;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use hawser_api::{Convert, stored};
use hawser_config::NodeConfig;
use hawser_model::{ApplicationId, FileSource, LaunchSpec, SharedFile, User, Visibility};
use prost::Message;

use crate::cache::Entry;
use crate::local::Home;
pub use worker::fetch_files;

/// The `hawser` subcommand that calls [`fetch_files`].
pub const FETCH_COMMAND: &str = "fetch";
/// Those of a container's variables that fetching goes by.
const VARIABLES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "SSL_CERT_FILE",
];

/// A whole copy, which the cache keeps for as long as this lasts.
pub(crate) struct Fetched {
    /// In the working folder.
    pub name: String,
    pub copy: PathBuf,
    _hold: File,
}

impl Fetched {
    /// For a failure to put it in the working folder.
    pub fn blame(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("cannot place the file {:?}: {error}", self.name))
    }
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn name_in_cache(file: &SharedFile) -> String {
    file.url.file_name().unwrap_or_else(|| "file".into())
}

fn blame(name: &str, file: &SharedFile, error: io::Error) -> io::Error {
    let source = if file.upload_token().is_some() { "the servers".into() } else { file.url.to_string() };
    io::Error::other(format!("cannot fetch {name:?} from {source}: {error}"))
}

pub(crate) fn shared_files(launch: &LaunchSpec) -> impl Iterator<Item = (&str, &SharedFile)> {
    launch
        .files
        .iter()
        .filter_map(|it| if let FileSource::Shared(file) = &it.source { Some((&*it.name, &**file)) } else { None })
}

/// What a supervisor is told. None of the node's credentials is in it.
pub(crate) fn settings(config: &NodeConfig, home: &Home, user: &User, id: ApplicationId) -> stored::FetchSettings {
    let bytes = |path: PathBuf| path.as_os_str().as_bytes().to_vec();
    stored::FetchSettings {
        user: user.to_string(),
        application: id.to_wire(),
        user_cache: bytes(home.user_cache()),
        application_cache: bytes(home.application_cache()),
        cache_size_mb: config.hadoop.cache_size.0,
        hadoop_conf_dir: config.hadoop.conf_dir_in_effect().map(bytes),
        s3_endpoint: config.storage.s3.endpoint.clone(),
        s3_region: config.storage.s3.region.clone(),
        servers: Vec::new(),
        denied_networks: config.storage.denied_networks.iter().map(ToString::to_string).collect(),
    }
}

/// In a supervisor. `spawn` starts a process with the container's rights and no others.
pub(crate) fn fetch(
    supervision: &stored::Supervision,
    launch: &LaunchSpec,
    spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
) -> io::Result<Vec<Fetched>> {
    let Some(settings) = &supervision.fetch else { return Ok(Vec::new()) };
    let application = ApplicationId::from_wire(settings.application).map_err(io::Error::other)?;
    let (mut all, mut missing) = (Vec::new(), Vec::new());
    for (name, file) in shared_files(launch) {
        let cache = match file.visibility {
            Visibility::Application if launch.hadoop().is_some() => &settings.application_cache,
            // Even a public file is kept for each user apart: one must not write what another runs.
            _ => &settings.user_cache,
        };
        let SharedFile { url, modified, unpack, pattern, .. } = file;
        // An upload's token names its content.
        let is_fixed = file.has_time() || file.upload_token().is_some();
        let version = if is_fixed { modified.0.to_string() } else { application.to_string() };
        let key = format!("{version} {unpack} {pattern:?} {:?} {:?} {url}", url.user_info, url.query);
        let (entry, _hold) = Entry::hold(path_of(cache), &key).map_err(|error| blame(name, file, error))?;
        if !entry.whole().try_exists()? {
            let entry = entry.0.as_os_str().as_bytes().into();
            missing.push(stored::fetch_job::Wanted { name: name.into(), file: file.to_wire(), entry });
        }
        all.push(Fetched { name: name.into(), copy: entry.whole().join(name_in_cache(file)), _hold });
    }
    if !missing.is_empty() {
        let mut worker = Command::new("/proc/self/exe");
        worker.arg0(path_of(&supervision.hawser_path)).arg(FETCH_COMMAND).env_clear();
        worker.envs(launch.environment.iter().filter(|(name, _)| VARIABLES.contains(&name.as_str())));
        // An empty cache of Kerberos tickets, in place of any that the account has on this machine.
        worker.env("KRB5CCNAME", "MEMORY:none");
        let worker = spawn(worker.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()));
        let worker = worker.map_err(|error| io::Error::other(format!("cannot start fetching its files: {error}")))?;
        oversee(worker, &stored::FetchJob { settings: Some(settings.clone()), files: missing })?;
    }
    Ok(all)
}

fn oversee(mut worker: Child, job: &stored::FetchJob) -> io::Result<()> {
    let (Some(mut input), Some(mut errors)) = (worker.stdin.take(), worker.stderr.take()) else {
        unreachable!("both are piped")
    };
    let (job, mut said) = (job.encode_to_vec(), Vec::new());
    // If this fails, the worker says why.
    drop(input.write_all(&[&(job.len() as u32).to_le_bytes(), &*job].concat()));
    errors.read_to_end(&mut said)?;
    match (worker.wait()?, String::from_utf8_lossy(&said).trim()) {
        (status, _) if status.success() => Ok(()),
        (status, "") => Err(io::Error::other(format!("the fetching of its files ended with {status}"))),
        (_, cause) => Err(io::Error::other(cause.strip_prefix("error: ").unwrap_or(cause))),
    }
}
