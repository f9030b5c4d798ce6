use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hawser_client::{Client, Connection, Host, Master};
use hawser_dev::{ClusterSpec, DevCluster, Lifetime, Signal};
use hawser_model::*;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

pub const HAWSER: &str = env!("CARGO_BIN_EXE_hawser");
/// Guards against a hang. No test's result depends on it.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub dev: DevCluster,
    pub client: Client,
    pub folder: TempDir,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "{:?}: {}", self.code, self.stderr);
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

pub fn command(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(HAWSER);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub async fn finish(child: tokio::process::Child) -> Ran {
    let output = patiently(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub async fn hawser(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Ran {
    finish(command(arguments).spawn().unwrap()).await
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it hangs")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    patiently(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Each cluster has an address of its own, so that none takes a port that another's stopped server will want again.
pub fn loopback() -> Ipv4Addr {
    let [a, b, c] = Host::system().random();
    Ipv4Addr::new(127, 1 + a % 250, b, 1 + c % 250)
}

pub fn lines(path: impl AsRef<Path>) -> Vec<String> {
    std::fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned).collect()
}

pub fn is_alive(pid: &str) -> bool {
    procfs::process::Process::new(pid.parse().unwrap())
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state != 'Z')
}

/// For a process that a container of the test wrote down.
pub fn signal(pid: &str, signal: Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// The processes that have `folder` in their arguments or their environment.
pub fn processes_in(folder: &Path) -> Vec<String> {
    let mentions = |pid: &str, file| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
            .contains(folder.to_str().unwrap())
    };
    let pids = procfs::process::all_processes().unwrap().flatten().map(|process| process.pid.to_string());
    pids.filter(|pid| mentions(pid, "cmdline") || mentions(pid, "environ")).collect()
}

pub fn task_key() -> AskKey {
    AskKey::new(0, Resources::new(1024, 1))
}

pub fn shell(script: &str) -> LaunchSpec {
    LaunchSpec::command(["sh", "-c", script])
}

/// Exchanges until `count` events have come that `pick` takes.
pub async fn gather<T>(master: &mut Master, count: usize, pick: impl Fn(Event) -> Option<T>) -> Vec<T> {
    let mut picked = Vec::new();
    while picked.len() < count {
        picked.extend(
            patiently(master.exchange(Duration::from_secs(200))).await.unwrap().events.into_iter().filter_map(&pick),
        );
    }
    picked
}

pub async fn grants(master: &mut Master, count: u32) -> Vec<Container> {
    master.ask(task_key(), count);
    gather(master, count as usize, |event| if let Event::Granted(container) = event { Some(container) } else { None })
        .await
}

pub async fn completions(master: &mut Master, count: usize) -> Vec<Finished> {
    gather(master, count, |event| if let Event::Completed(finished) = event { Some(finished) } else { None }).await
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(3, 2, &[]).await
    }

    pub async fn with(servers: u16, nodes: u16, settings: &[&str]) -> Self {
        let cluster = Self::create(servers, nodes, settings).await;
        cluster.dev.up().await.unwrap();
        cluster
    }

    /// It has the defaults of a real cluster, not those of `dev up`.
    pub async fn create(servers: u16, nodes: u16, settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dev = DevCluster::at(&folder.path().join("cluster"), HAWSER.into(), Lifetime::Tied).unwrap();
        let settings = settings.iter().map(|setting| setting.parse().unwrap()).collect();
        dev.create(&ClusterSpec {
            servers,
            nodes,
            ip: loopback(),
            settings,
            ..ClusterSpec::new("admin".parse().unwrap())
        })
        .await
        .unwrap();
        Self { client: dev.client().unwrap().with_patience(Some(PATIENCE)), dev, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `$T` is the test's folder in a script that `run` is given.
    pub fn spawn(&self, arguments: &[&str]) -> tokio::process::Child {
        let arguments = arguments.iter().map(|argument| argument.replace("$T", self.folder.path().to_str().unwrap()));
        command(arguments)
            .env("HAWSER_CONFIG", self.dev.layout.client_config())
            .env("XDG_CACHE_HOME", self.path("cache"))
            .spawn()
            .unwrap()
    }

    pub async fn hawser(&self, arguments: &[&str]) -> Ran {
        finish(self.spawn(arguments)).await
    }

    pub fn shell(&self, script: &str) -> LaunchSpec {
        shell(&script.replace("$T", self.folder.path().to_str().unwrap()))
    }

    pub async fn until_lines(&self, name: &str, count: usize) -> Vec<String> {
        until(async || lines(self.path(name)).len() >= count).await;
        lines(self.path(name))
    }

    /// Its name, once every server that is up has heard of it.
    pub async fn leader(&self) -> String {
        patiently(async {
            loop {
                self.client.nodes().await.unwrap();
                if let Some(leader) = self.client.status().await.unwrap().leader {
                    return leader;
                }
            }
        })
        .await
    }

    pub async fn term(&self) -> u64 {
        self.client.status().await.unwrap().term
    }

    pub async fn kill(&self, name: &str) {
        self.dev.signal(name, Signal::KILL).await.unwrap();
    }

    /// Kills the leader, and starts it again once it has been replaced.
    pub async fn fail_over(&self) {
        let leader = self.leader().await;
        self.kill(&leader).await;
        assert_ne!(self.leader().await, leader);
        self.dev.start(&leader).await.unwrap();
    }

    pub async fn restart_all_servers(&self) {
        for name in self.dev.layout.names(hawser_dev::Kind::Server) {
            self.kill(&name).await;
        }
        self.dev.up().await.unwrap();
    }

    pub async fn master_connection(&self) -> (ApplicationId, Connection) {
        let submitted = self.client.submit(Submission::default()).await.unwrap();
        (submitted.id, self.client.connection.with_token(&submitted.master_token.unwrap()))
    }

    pub async fn master(&self) -> (ApplicationId, Master) {
        let (id, connection) = self.master_connection().await;
        (id, Master::register(&connection, MasterEndpoint::default()).await.unwrap().0)
    }
}

impl Drop for Cluster {
    /// A node that the test killed cannot stop its own containers.
    fn drop(&mut self) {
        let down = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let stopped = runtime.block_on(async { tokio::time::timeout(PATIENCE, self.dev.down()).await });
            runtime.shutdown_background();
            stopped.is_ok()
        };
        let stopped = std::thread::scope(|scope| scope.spawn(down).join()).unwrap_or(false);
        if std::thread::panicking() {
            for site in self.dev.layout.sites().unwrap_or_default() {
                let log = lines(self.dev.layout.log(&site.name));
                println!("--- {}\n{}", site.name, log[log.len().saturating_sub(15)..].join("\n"));
            }
        } else {
            assert!(stopped, "the cluster does not stop");
        }
    }
}
