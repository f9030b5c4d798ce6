//! A container harms only itself. The scripts keep to what BusyBox has, since `.ci/cgroups-v2` runs these too.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_client::{Client, Host, Master};
use hawser_config::ClientConfig;
use hawser_dev::Signal;
use hawser_model::*;
use hawser_server::{Founding, folder};
use walkdir::WalkDir;

use crate::support::*;

/// Fills this many mebibytes, and keeps them.
pub fn hog(mebibytes: u64) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 | sleep 300")
}

pub async fn start(master: &mut Master, size: Resources, launch: &LaunchSpec) -> Container {
    master.ask(AskKey::new(0, size), 1);
    let granted = |event| if let Event::Granted(container) = event { Some(container) } else { None };
    let container = gather(master, 1, granted).await.remove(0);
    master.launcher().start(&container, launch).await.unwrap();
    container
}

/// No other container of the master may end meanwhile.
pub async fn run(master: &mut Master, size: Resources, launch: &LaunchSpec) -> Exit {
    let id = start(master, size, launch).await.id;
    let [finished] = completions(master, 1).await.try_into().unwrap();
    assert_eq!(finished.id, id, "{}", finished.exit);
    finished.exit
}

pub fn small() -> Resources {
    Resources::new(100, 1)
}

#[track_caller]
pub fn ended(exit: &Exit, code: i32, cause: &str) {
    assert!(exit.code.0 == code && exit.diagnostics.contains(cause), "{exit}");
}

pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

impl Cluster {
    /// The processes and files of node-1's containers, apart from their logs.
    pub fn leftovers(&self) -> Vec<String> {
        let data = self.dev.layout.data("node-1");
        let name = |pid: &String| lines(format!("/proc/{pid}/comm")).concat();
        let processes =
            processes_in(&data).into_iter().filter(|pid| !["hawser", "hawser-nursery"].contains(&&*name(pid)));
        let files = ["containers", "local/scratch"].into_iter().flat_map(|it| fs::read_dir(data.join(it))).flatten();
        processes.chain(files.map(|it| format!("{it:?}"))).collect()
    }

    pub async fn first_node(&self) -> NodeReport {
        self.client.nodes().await.unwrap().remove(0)
    }

    /// A cluster whose node keeps users apart, and a client for each of them. Anyone may write in `$T`.
    pub async fn of_users<const N: usize>(settings: &[&str], users: [&str; N]) -> (Self, [Client; N]) {
        let mut cluster = Self::create(1, 1, &[&["run-as=submitter", "min-uid=2"], settings].concat()).await;
        let (layout, address) = (cluster.dev.layout.clone(), cluster.dev.site("server-1").unwrap().address);
        let founding = Founding::new(&Host::system(), [("server-1".into(), address.to_string())], QueueTree::default());
        fs::remove_dir_all(layout.data("server-1")).unwrap();
        folder::create(&layout.data("server-1"), &founding, 0).await.unwrap();
        let person = |user: &str, is_admin| Principal::Person { user: user.parse().unwrap(), is_admin };
        for (file, key, value) in [
            (layout.config("server-1"), "join-key", founding.join_key().reveal()),
            (layout.config("node-1"), "token", founding.token(&Principal::Node)),
            (layout.client_config(), "token", founding.token(&person("admin", true))),
        ] {
            let others = lines(&file).into_iter().filter(|line| !line.starts_with(key));
            fs::write(file, Vec::from_iter([format!("{key} = {value:?}")].into_iter().chain(others)).join("\n"))
                .unwrap();
        }
        set_mode(&cluster.folder, 0o777);
        set_mode(&layout.0, 0o755);
        cluster.dev.up().await.unwrap();
        cluster.client = cluster.dev.client().unwrap();
        let config = |user| ClientConfig {
            servers: vec![address.clone()],
            token: founding.token(&person(user, false)).parse().unwrap(),
        };
        (cluster, users.map(|user| Client::new(Host::system(), &config(user))))
    }
}

pub async fn master_of(client: &Client) -> Master {
    let token = client.submit(Submission::default()).await.unwrap().master_token.unwrap();
    Master::register(&client.connection.with_token(&token), MasterEndpoint::default()).await.unwrap().0
}

pub fn cgroups_named(part: &str) -> Vec<PathBuf> {
    let all = WalkDir::new("/sys/fs/cgroup").into_iter().filter_entry(|it| it.file_type().is_dir()).flatten();
    all.filter(|it| it.file_name().to_string_lossy().contains(part)).map(|it| it.into_path()).collect()
}

pub const TIGHT_LIMITS: [&str; 2] = ["process-limit=64", "scratch-limit=50M"];

/// The node must have [`TIGHT_LIMITS`]. `launch` makes a launch of a script.
pub async fn bad_neighbours_harm_only_themselves(cluster: &Cluster, launch: impl Fn(&str) -> LaunchSpec) {
    let ((id, mut master), has_cgroups) =
        (cluster.master().await, cluster.first_node().await.spec.executor != "process");
    let quiet = start(&mut master, small(), &launch("echo > $T/quiet; until [ -e $T/done ]; do sleep 0.1; done")).await;
    cluster.until_lines("quiet", 1).await;
    let cgroups = || cgroups_named(&id.to_string().replace("application", ""));
    assert_eq!(cgroups().is_empty(), !has_cgroups);

    // No process is over the limit by itself, and one has left its parent.
    let hogs = format!("(setsid sh -c '{0}' &); {0} & sleep 300", hog(70));
    let exit = run(&mut master, small(), &launch(&hogs)).await;
    let peak = exit.peak.unwrap().peak_memory_mb;
    ended(&exit, -104, &format!("its limit is {}, and its peak was {}; ask for more", Mebibytes(100), Mebibytes(peak)));
    assert!((95..160).contains(&peak), "{exit}");

    let storm = "storm() { [ $1 = 0 ] || { storm $(($1 - 1)) & storm $(($1 - 1)) & }; sleep 300; }
        storm 5 & i=0; while [ $((i += 1)) -le 100 ]; do sleep 300 & done; wait";
    let exit = run(&mut master, Resources::new(1024, 1), &launch(storm)).await;
    match has_cgroups {
        true => ended(&exit, 2, "it had reached its limit of 64 processes"),
        false => ended(&exit, 137, "processes and threads; its limit is 64"),
    }

    let filler = "mkdir deep; for part in 1 2 3 4; do dd if=/dev/zero of=deep/$part bs=1M count=30; done; sleep 300";
    let exit = run(&mut master, Resources::new(1024, 1), &launch(filler)).await;
    ended(&exit, 137, &format!("of scratch space; its limit is {}", Mebibytes(50)));

    // Each process is gone before it can be found. It gives up in the end, should it not be stopped.
    let hopper = "trap '' TERM; export HOP='[ $0 -gt 20000 ] && exec touch $T/escaped; setsid sh -c \"$HOP\" $(($0 + 1)) &'; sh -c \"$HOP\" 0; sleep 0.2";
    ended(&run(&mut master, small(), &launch(hopper)).await, 0, "");
    assert!(!has_cgroups || !cluster.path("escaped").exists());

    let daemon =
        "(setsid sh -c 'trap \"\" TERM; echo > $T/daemon; sleep 300' &); until [ -e $T/daemon ]; do sleep 0.1; done";
    ended(&run(&mut master, small(), &launch(daemon)).await, 0, "");

    fs::write(cluster.path("done"), "").unwrap();
    let last = completions(&mut master, 1).await.remove(0);
    assert_eq!((last.id, last.exit.code), (quiet.id, ExitCode::SUCCESS));
    assert_eq!((cgroups(), cluster.first_node().await.state), (vec![], NodeState::Running));
    until(async || cluster.leftovers().is_empty()).await;
}

#[tokio::test]
async fn bad_neighbours_harm_only_themselves_as_plain_processes() {
    let cluster = Cluster::with(1, 1, &[&TIGHT_LIMITS[..], &["executor=process"]].concat()).await;
    bad_neighbours_harm_only_themselves(&cluster, |script| cluster.shell(script)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn bad_neighbours_harm_only_themselves_in_cgroups() {
    let (cluster, []) = Cluster::of_users(&[&TIGHT_LIMITS[..], &["run-as=nobody"]].concat(), []).await;
    let version = if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() { "cgroups-v2" } else { "cgroups-v1" };
    assert_eq!(cluster.first_node().await.spec.executor, version);
    bad_neighbours_harm_only_themselves(&cluster, |script| cluster.shell(script)).await;
}

async fn limits_hold_without_an_agent_and_use_is_reported(executor: &str) {
    let cluster = Cluster::with(1, 1, &[executor]).await;
    let (_, mut master) = cluster.master().await;
    // Forks share their parent's pages, which must not count for each of them.
    let forks = "pages=$(head -c 12000000 /dev/zero | tr '\\0' a); for i in 1 2 3 4 5 6 7 8 9 10 11 12; do (sleep 1; :) & done; wait
        until [ $(cut -d' ' -f14 /proc/$$/stat) -ge 30 ]; do i=0; while [ $((i += 1)) -le 5000 ]; do :; done; done";
    let exit = run(&mut master, small(), &cluster.shell(forks)).await;
    let used = exit.peak.unwrap();
    assert!(exit.code.0 == 0 && used.cpu_ms >= 300 && (11..100).contains(&used.peak_memory_mb), "{exit}: {used:?}");

    let late = format!("echo $$ > $T/pid; until [ -e $T/go ]; do sleep 0.1; done; {}", hog(200));
    start(&mut master, small(), &cluster.shell(&late)).await;
    let pid = cluster.until_lines("pid", 1).await.remove(0);
    cluster.kill("node-1").await;
    fs::write(cluster.path("go"), "").unwrap();
    until(async || !is_alive(&pid)).await;
    cluster.dev.start("node-1").await.unwrap();
    ended(&completions(&mut master, 1).await[0].exit, -104, "killed for memory");
}

#[tokio::test]
async fn a_plain_process_is_held_to_its_memory_without_an_agent_and_its_use_is_reported() {
    limits_hold_without_an_agent_and_use_is_reported("executor=process").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_cgroup_is_held_to_its_memory_without_an_agent_and_its_use_is_reported() {
    limits_hold_without_an_agent_and_use_is_reported("executor=cgroups").await;
}

#[tokio::test]
async fn an_applications_use_is_summed_through_a_failover_and_a_wasteful_one_is_told() {
    let cluster = Cluster::with(3, 1, &[]).await;
    for (memory_mb, is_wasteful) in [(100, false), (2000, true)] {
        let (id, mut master) = cluster.master().await;
        let (size, launch) = (Resources::new(memory_mb, 1), shell("dd if=/dev/zero of=/dev/null bs=50M count=1"));
        let first = run(&mut master, size.clone(), &launch).await.peak.unwrap();
        cluster.fail_over().await;
        let second = run(&mut master, size, &launch).await.peak.unwrap();
        master.finish(FinalStatus::Succeeded, "").await.unwrap();

        let sum = cluster.client.report(id).await.unwrap().consumed;
        assert!((50..70).contains(&first.peak_memory_mb), "{first:?}");
        assert_eq!(
            (sum.peak_memory_mb, sum.asked_memory_mb, sum.cpu_ms),
            (first.peak_memory_mb + second.peak_memory_mb, 2 * memory_mb, first.cpu_ms + second.cpu_ms)
        );
        let status = cluster.hawser(&["app", "status", &id.to_string()]).await.ok();
        assert_eq!(status.contains("it asked for far more memory than it used"), is_wasteful, "{status}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn cgroups_have_weights_and_quotas_and_go_with_a_supervisor_that_is_killed() {
    // Each vcore is a fortieth of a core.
    let vcores = format!("vcores={}", std::thread::available_parallelism().unwrap().get() * 40);
    let cluster = Cluster::with(1, 1, &["cpu-limit=quota", &vcores]).await;
    let (_, mut master) = cluster.master().await;
    let spinner =
        "echo $PPID > $T/supervisor; (setsid env -i sh -c 'echo $$ > $T/pid; while :; do :; done' &); sleep 300";
    let id = start(&mut master, Resources::new(100, 4), &cluster.shell(spinner)).await.id.to_string();
    let pid = cluster.until_lines("pid", 1).await.remove(0);
    let read = |files: [&str; 2]| {
        cgroups_named(&id).iter().flat_map(|it| files.map(|file| lines(it.join(file)))).flatten().collect::<Vec<_>>()
    };
    assert!(["4096", "400"].contains(&&*read(["cpu.shares", "cpu.weight"]).concat()));
    assert!(["10000", "10000 100000"].contains(&&*read(["cpu.cfs_quota_us", "cpu.max"]).concat()));
    until(async || read(["cpu.stat", ""]).iter().any(|it| it.starts_with("nr_throttled") && !it.ends_with(" 0"))).await;

    signal(&lines(cluster.path("supervisor"))[0], Signal::KILL);
    assert_eq!(completions(&mut master, 1).await[0].exit.code, ExitCode::ABORTED);
    assert!(!is_alive(&pid) && cgroups_named(&id).is_empty());
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_built_in_master_outlives_sending_a_file_to_many_tasks_in_its_cgroup() {
    let cluster = Cluster::with(1, 1, &["executor=cgroups", "memory=100G", "vcores=300"]).await;
    fs::write(cluster.path("file"), vec![1; 500_000]).unwrap();
    let report = cluster
        .hawser(&["run", "--json", "--count", "250", "--memory", "64", "--file", "$T/file", "true"])
        .await
        .json();
    assert_eq!((&report["final_status"], &report["attempts"]), (&"SUCCEEDED".into(), &1.into()));
}

#[tokio::test]
async fn no_container_is_disturbed_when_the_nursery_is_killed() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let (_, mut master) = cluster.master().await;
    let script = "cut -d' ' -f4 /proc/$PPID/stat > $T/nursery; until [ -e $T/done ]; do sleep 0.1; done";
    start(&mut master, small(), &cluster.shell(script)).await;
    let nursery = cluster.until_lines("nursery", 1).await.remove(0);
    signal(&nursery, Signal::KILL);
    until(async || !is_alive(&nursery)).await;
    start(&mut master, small(), &cluster.shell("echo > $T/done")).await;
    assert!(completions(&mut master, 2).await.iter().all(|it| it.exit.code == ExitCode::SUCCESS));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_container_runs_as_its_submitter_and_reads_nothing_of_the_agents_or_anothers() {
    let users = ["nobody", "bin", "daemon", "root", "no-such-account"];
    let (cluster, [nobody, bin, refused @ ..]) = Cluster::of_users(&[], users).await;
    let (mut first, mut second) = (master_of(&nobody).await, master_of(&bin).await);
    let script = "echo secret > file; echo secret > /dev/stdout; echo $PWD/file /proc/$$/environ /proc/$PPID/environ > $T/paths; sleep 300";
    let held = start(&mut first, small(), &cluster.shell(script)).await.id;
    let (data, paths) = (cluster.dev.layout.data("node-1"), cluster.until_lines("paths", 1).await.remove(0));
    let agents = ["journal", "lock", "../node-1.toml", "../client.toml", &format!("containers/{held}/launch")]
        .map(|it| data.join(it));
    let log = data.join(format!("logs/{}/{held}/stdout", held.application()));
    let secrets = Vec::from_iter(agents.into_iter().chain([log]).chain(paths.split(' ').map(PathBuf::from)));
    assert!(secrets.iter().all(|it| it.exists()), "{secrets:?}");

    let script = format!(
        "exec > $T/seen; grep -E '^(Uid|Gid|Groups|CapPrm|NoNewPrivs)' /proc/self/status; echo $USER
         for it in {secrets}; do head -c1 $it > /dev/null && echo read $it; done; kill -0 $PPID && echo signalled; true",
        secrets = Vec::from_iter(secrets.iter().map(|it| it.to_str().unwrap())).join(" ")
    );
    ended(&run(&mut second, small(), &cluster.shell(&script)).await, 0, "");
    let seen =
        Vec::from_iter(lines(cluster.path("seen")).iter().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
    assert_eq!(seen, ["Uid: 2 2 2 2", "Gid: 2 2 2 2", "Groups: 2", "CapPrm: 0000000000000000", "NoNewPrivs: 1", "bin"]);

    // Files are fetched with the account's rights too.
    let path = cluster.dev.layout.config("node-1");
    let source = FileSource::Shared(Box::new(SharedFile::at(format!("file://{}", path.display()).parse().unwrap())));
    let fetch = LaunchSpec { files: vec![LocalFile { name: "token".into(), source }], ..shell("true") };
    ended(&run(&mut second, small(), &fetch).await, -1000, "Permission denied");

    for (client, cause) in
        refused.iter().zip(["daemon is a system account", "root is a system account", "no account named"])
    {
        let mut master = master_of(client).await;
        // Often enough that the node would be set aside if it took the blame.
        for _ in 0..4 {
            ended(&run(&mut master, small(), &shell("true")).await, -1000, cause);
        }
    }
    assert_eq!(cluster.first_node().await.state, NodeState::Running);
    assert_eq!(first.exchange(Duration::ZERO).await.unwrap().events, []);
}

#[tokio::test]
async fn a_node_that_could_not_keep_its_token_from_containers_does_not_start() {
    let cluster = Cluster::create(1, 1, &["run-as=submitter"]).await;
    let start = async || cluster.hawser(&["node", "start", "$T/cluster/node-1.toml"]).await;
    if !rustix::process::geteuid().is_root() {
        return start().await.fails(2, "only root can start containers as other accounts");
    }
    start().await.fails(2, "containers could not reach");
    set_mode(cluster.dev.layout.config("node-1"), 0o644);
    start().await.fails(2, "containers could read it");
}

/// The devices are stand-ins.
#[tokio::test]
async fn no_two_containers_share_a_gpu_even_across_a_restart() {
    let devices = tempfile::tempdir().unwrap();
    let all = ["a", "b", "c"].map(|name| devices.path().join(name).to_str().unwrap().to_owned());
    all.iter().for_each(|device| fs::write(device, "").unwrap());
    let cluster = Cluster::with(1, 1, &[&format!("gpu-devices={}", all.join(","))]).await;
    assert_eq!(cluster.first_node().await.spec.capacity.amount_of(Resources::GPU), 3);
    let (_, mut master) = cluster.master().await;
    let script = format!(
        "for it in {}; do cat $it && open=$open${{it##*/}}; done; echo \"$CUDA_VISIBLE_DEVICES/$open $HAWSER_GPU_DEVICES\" >> $T/seen; sleep 300",
        all.join(" ")
    );
    let take = async |master: &mut Master, gpus, turn: usize| {
        let id = start(master, small().with(Resources::GPU, gpus), &cluster.shell(&script)).await.id;
        (id, cluster.until_lines("seen", turn).await.remove(turn - 1))
    };
    let (first, none) = (take(&mut master, 1, 1).await, take(&mut master, 0, 2).await);
    cluster.kill("node-1").await;
    cluster.dev.up().await.unwrap();
    let second = take(&mut master, 2, 3).await;
    master.release(first.0);
    let third = take(&mut master, 1, 4).await;

    let can_mount =
        rustix::thread::capabilities(None).unwrap().effective.contains(rustix::thread::CapabilitySet::SYS_ADMIN);
    let views = if can_mount { ["0/a", "/", "0,1/bc", "0/a"] } else { ["0/abc", "/abc", "1,2/abc", "0/abc"] };
    let own = [&all[..1], &[], &all[1..], &all[..1]].map(|it| it.join(","));
    assert_eq!([first.1, none.1, second.1, third.1], [0, 1, 2, 3].map(|it| format!("{} {}", views[it], own[it])));
}
