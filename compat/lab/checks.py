"""Each check makes its own cluster in its own folder, and raises `Wrong` if Hawser falls short."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .hawser import OPEN_TO_NODE_MANAGERS, Hawser, hawser, repeated
from .job import YARN_CLI, Job
from .recipes import RECIPES, shell
from .rehearsal import rehearsal
from .rmadmin import rmadmin
from .schedules import same_shares
from .storage import STORAGE_CHECKS
from .storm import storm
from .tools import COMPAT, Wrong, configure, expect, install, until
from .yarn import free_ports, node_managers, yarn

# Takes the binary, and an empty folder.
Check = Callable[[Path, Path], None]


def runs(name: str, binary: Path, root: Path) -> None:
    install(RECIPES[name].package)
    with hawser(binary, root / "cluster") as cluster:
        RECIPES[name].run(Job(root, cluster.conf))
        cluster.expect_undisturbed()
        leftovers = "node-*/local/usercache/*/appcache/*"
        until(lambda: not list(cluster.dir.glob(leftovers)), "the applications' folders to be removed")


def outlives_leaders(name: str, binary: Path, root: Path) -> None:
    install(RECIPES[name].package)
    with hawser(binary, root / "cluster") as cluster:
        with cluster.leaders_killed(every=5):
            RECIPES[name].run(Job(root, cluster.conf))
        cluster.expect_undisturbed()


def outlives_agents(name: str, binary: Path, root: Path) -> None:
    install(RECIPES[name].package)
    with hawser(binary, root / "cluster") as cluster:
        job = Job(root, cluster.conf)
        with repeated(cluster.upgrade_agents, every=1):
            RECIPES[name].run(job)
        cluster.expect_undisturbed()
        expect("Status : FAILED" not in job.log.read_text(), f"a task or a map's output was lost; see {job.log}")


def running_task(cluster: Hawser) -> tuple[Any, Any] | None:
    """A master, and one of its tasks: one on another node, if there is one."""
    for application in cluster.applications():
        running = [it for it in application["containers"] if it["state"] == "RUNNING"]
        if len(running) > 1 and running[0]["master"]:
            return running[0], max(running[1:], key=lambda it: bool(it["node"] != running[0]["node"]))
    return None


def recovers(name: str, victim: str, binary: Path, root: Path) -> None:
    install(RECIPES[name].package)
    with hawser(binary, root / "cluster") as cluster, ThreadPoolExecutor() as threads:
        job = threads.submit(RECIPES[name].run, Job(root, cluster.conf, attempts=2))
        master, task = until(lambda: running_task(cluster), "a task to run")
        if victim == "node":
            os.kill(cluster.pid(task["node"]), signal.SIGKILL)
            cluster.kill_processes("HAWSER_NODE", task["node"])
        else:
            cluster.kill_processes("CONTAINER_ID", master["id"])
        job.result()
        attempts = 2 if victim == "master" or task["node"] == master["node"] else 1
        first = cluster.applications()[0]
        expect((first["attempts"], first["final_status"]) == (attempts, "SUCCEEDED"), f"it ended as {first}")


def stock_nodes(binary: Path, root: Path) -> None:
    install("shell")
    with (
        hawser(binary, root / "cluster", "--nodes", 0, *OPEN_TO_NODE_MANAGERS) as cluster,
        node_managers(root, cluster.conf),
    ):
        with cluster.leaders_killed(every=5):
            for name in ["shell", "wordcount"]:
                RECIPES[name].run(Job(root, cluster.conf))
        cluster.expect_undisturbed()
        until(lambda: not list(root.glob("nm*/local/usercache/*/appcache/*")), "their folders to be removed")
        for log in root.glob("nm*.log"):
            expect(log.read_text().count("Registered with ResourceManager") == 1, f"{log.stem} registered again")
        # One of our own beside them: reducers fetch from both kinds, and our own jobs keep to ours.
        cluster.dev("add", "node")
        RECIPES["wordcount"].run(Job(root, cluster.conf))
        expect(cluster.ask("run", "--count", 10, "true")["final_status"] == "SUCCEEDED", "our own job failed")


def same_answers(stock: bool, binary: Path, root: Path) -> None:
    """Every difference must be in the manual's table, and everything in that table must be one."""
    alike = {"yarn.cluster.max-application-priority": 10, "yarn.scheduler.maximum-allocation-vcores": 8}
    with yarn(root / "yarn", alike) as conf:
        theirs = json.loads(Job(root, conf).program("Differential"))
    options = ["--nodes", 0, *OPEN_TO_NODE_MANAGERS] if stock else []
    with (
        hawser(binary, root / "cluster", *options) as cluster,
        node_managers(root, cluster.conf) if stock else nullcontext(),
    ):
        ours = json.loads(Job(root, cluster.conf).program("Differential"))
    differences = {call for call in theirs | ours if theirs.get(call) != ours.get(call)}
    (root / "answers.json").write_text(json.dumps({"yarn": theirs, "hawser": ours}, indent=1))
    table = (COMPAT.parent / "docs/hadoop.md").read_text().partition("## What differs")[2].partition("\n## ")[0]
    documented = {call for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for call in re.findall("`(.*?)`", cell)}
    # With stock NodeManagers, what a node answers does not differ.
    documented -= {call for call in documented if stock and call.startswith("node.")}
    lines = [f"{call}: YARN {theirs.get(call)}; Hawser {ours.get(call)}" for call in sorted(differences ^ documented)]
    expect(not lines, "the manual is wrong about these:\n" + "\n".join(lines))
    print(f"  {len(ours)} answers, of which {len(differences)} differ")


def token_renewal(interval: int, seconds: int, binary: Path, root: Path) -> None:
    setting = f"yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs={interval}"
    with hawser(binary, root / "cluster", "--set", setting) as cluster, ThreadPoolExecutor() as threads:
        job = Job(root, cluster.conf)
        master = threads.submit(job.program, "Renewal", seconds, job.dir / "fail-over")
        while not master.done():
            if until(lambda: master.done() or (job.dir / "fail-over").exists(), "the master") and not master.done():
                cluster.fail_over()
                (job.dir / "fail-over").unlink()
        seen = json.loads(master.result())
        expect(seen["renewals"] >= seconds // interval - 2 and seen["failovers"] == 2, f"it saw {seen}")
        cluster.expect_undisturbed()


def placement(binary: Path, root: Path) -> None:
    """DistributedShell registers its constraints, and then sends scheduling requests with tags."""
    install(RECIPES["shell"].package)
    for number, (rule, nodes) in enumerate([("db(2),NOTIN,NODE,db", 2), ("db(1):web(1),IN,NODE,db", 1)]):
        with hawser(binary, root / f"cluster-{number}") as cluster:
            shell(Job(root, cluster.conf), 2, f"touch {root}/node-{number}-$NM_PORT", {"-placement_spec": rule})
        expect(len(list(root.glob(f"node-{number}-*"))) == nodes, f"{rule} should use {nodes} nodes")


def yarn_command(binary: Path, root: Path) -> None:
    with hawser(binary, root / "cluster") as cluster:
        job = Job(root, cluster.conf)

        def shows(words: str, *args: object) -> None:
            expect(re.search(words, job.yarn(*args)), f"`yarn {args[0]} {args[1]}` lacks {words}; see {job.log}")

        app = cluster.ask("run", "--detach", "--name", "sleeper", "sleep", 600)["id"]
        task = until(lambda: running_task(cluster), "the task")[1]["id"]
        attempt = f"{app.replace('application', 'appattempt')}_000001"
        shows(rf"{app}\s+sleeper.*RUNNING", "application", "-list")
        shows("updated", "application", "-appId", app, "-updatePriority", 3)
        shows("updated", "application", "-appId", app, "-updateLifetime", 3600)
        shows("Successfully", "application", "-appId", app, "-changeQueue", "default")
        shows(r"(?s)Priority : 3.*State : RUNNING.*RemainingTime : 3\d\d\d", "application", "-status", app)
        shows(rf"{attempt}\s+RUNNING", "applicationattempt", "-list", app)
        shows("AMContainer : container_", "applicationattempt", "-status", attempt)
        shows(rf"{task}.*RUNNING", "container", "-list", attempt)
        shows("State : RUNNING", "container", "-status", task)
        shows("Total Nodes:2", "node", "-list", "-showDetails")
        shows("Memory-Capacity : 8192MB", "node", "-status", cluster.ask("node", "list")[0]["address"])
        shows(r"State : RUNNING\s+Capacity : 100", "queue", "-status", "default")
        shows("root.default", "queue", "-list", "all")
        shows("Node Labels", "cluster", "--list-node-labels")
        expect_top_shows(job, app)
        shows("Signalling", "container", "-signal", task, "FORCEFUL_SHUTDOWN")
        until(lambda: 137 in [it["exit_code"] for it in cluster.applications()[0]["containers"]], "the signal")
        job.yarn("applicationattempt", "-fail", attempt)
        shows(rf"(?s){attempt}\s+FAILED.*_000002", "applicationattempt", "-list", app)
        job.yarn("application", "-kill", app)
        shows(rf"{app}.*KILLED", "application", "-list", "-appStates", "KILLED")


def expect_top_shows(job: Job, app: str) -> None:
    screen = job.dir / "top"
    with screen.open("w") as out:
        command = [*job.java_command(), f"{YARN_CLI}.TopCLI", "-rows", "40", "-cols", "200"]
        top = subprocess.Popen(
            command, env={**os.environ, "TERM": "vt100"}, stdin=subprocess.PIPE, stdout=out, stderr=out
        )
    try:
        until(lambda: app in screen.read_text() or top.poll() is not None, "`yarn top`")
    finally:
        top.kill()
        top.wait()
    expect(re.search(rf"(?s)2 total, 2 active.*1 running.*{app}", screen.read_text()), f"see {screen}")


def site_settings(binary: Path, root: Path) -> None:
    """A folder that was written for YARN, with Hadoop's own retry settings."""
    install("shell")
    ports, site, home = free_ports(4), root / "site", {"HOME": str(root)}
    site.mkdir()
    own: dict[str, object] = {"ha.enabled": "true", "ha.rm-ids": "a,b"}
    for name, (client, master) in {"a": ports[:2], "b": ports[2:]}.items():
        own |= {f"address.{name}": f"localhost:{client}", f"scheduler.address.{name}": f"localhost:{master}"}
    configure(site / "yarn-site.xml", {f"yarn.resourcemanager.{name}": value for name, value in own.items()})
    with hawser(binary, root / "cluster") as cluster:
        cluster.dev("down")
        # Real servers are on machines of their own, and have the same ports.
        for name, its in [("server-1", ports[:2]), ("server-2", ports[2:]), ("server-3", [])]:
            with (cluster.dir / f"{name}.toml").open("a") as file:
                file.write(f"hadoop.listen = {[f'127.0.0.1:{port}' for port in its]}\n")
        cluster.dev("up")

        stranger = Job(root, site, seconds=60)
        with suppress(Wrong):
            stranger.yarn("application", "-list")
        expect(re.search("AccessControlException.*hawser hadoop-conf", stranger.log.read_text()), f"see {stranger.log}")

        cluster.ask("hadoop-conf", site, "--token-only", env=home)
        job = Job(root, site)
        job.env |= home
        with ThreadPoolExecutor() as threads:
            running = threads.submit(shell, job)
            until(lambda: running.done() or cluster.applications(), "the application")
            cluster.fail_over()
            running.result()
        cluster.expect_undisturbed()


def token_stays_home(binary: Path, root: Path) -> None:
    """MapReduce and Spark copy all their submitter's tokens, and here they are given its settings too."""
    install("spark")
    with hawser(binary, root / "cluster") as cluster, ThreadPoolExecutor() as threads:
        # The password is the last but two of the token's parts, and the only one of 32 bytes.
        secret = re.findall(rb"(?s)\x20(.{32})\x13RM_DELEGATION_TOKEN", (cluster.dir / "hadoop-token").read_bytes())[0]
        for name in ["wordcount", "spark-cluster"]:
            job, seen = threads.submit(RECIPES[name].run, Job(root, cluster.conf)), set[Path]()
            while not job.done():
                for path in cluster.dir.glob("node-*/containers/*/launch"):
                    with suppress(OSError):
                        held = path.read_bytes() + (path.parent / "work/container_tokens").read_bytes()
                        expect(secret not in held, f"{path.parent.name} has the user's token")
                        seen.add(path)
                with suppress(TimeoutError):
                    job.result(0.1)
            job.result()
            expect(len(seen) >= 3, f"only {len(seen)} containers were looked at")


def probes(binary: Path, root: Path) -> None:
    with hawser(binary, root / "cluster", *OPEN_TO_NODE_MANAGERS) as cluster:
        job = Job(root, cluster.conf)
        modes: list[list[object]] = [["grant", 5], ["submit", 2], ["tasks", 30], ["churn", 20, 2, 1, 200]]
        for mode in [["gap", 1, "kill", "-9", cluster.pid(cluster.leader())], *modes]:
            figures = json.loads(job.program("Probe", *mode))
            expect(figures.pop("registered_again", 0) == 0 and all(figures.values()), f"{mode[0]} gave {figures}")


def under_chaos(binary: Path, root: Path) -> None:
    install("shell")
    workload = json.dumps([str(COMPAT / "run"), "job", "shell", "wordcount"])
    faults = ["kill-leader", "freeze-leader", "kill-all-servers", "partition", "delay", "restart-server"]
    (root / "run.toml").write_text(f"duration = '40s'\nseed = 1\nworkload = {workload}\nfaults = {faults}\n")
    verdict = Hawser(binary, root).ask("chaos", "run", root / "run.toml", "--out", root / "out")
    expect(verdict["faults"] and "wordcount ok" in (root / "out/cluster/workload.log").read_text(), f"{verdict}")


def java_lints(_binary: Path, root: Path) -> None:
    (root / "conf").mkdir()
    job = Job(root, root / "conf")
    own = {"FlinkCount": "flink/pyflink/lib", "TwillHello": "twill", "SamzaCount": "samza"}
    for source in sorted((COMPAT / "java").glob("*.java")):
        package, _, inside = own.get(source.stem, "hadoop").partition("/")
        job.compile(source.stem, f"{install(package) / inside}/*")


CHECKS: dict[str, Check] = {
    "java-lints": java_lints,
    **{f"runs/{name}": partial(runs, name) for name in RECIPES},
    **{f"failover/{name}": partial(outlives_leaders, name) for name in RECIPES},
    **{
        f"recovery/{name}-{victim}": partial(recovers, name, victim)
        for name in ["wordcount", "spark-cluster", "flink"]
        for victim in ["master", "node"]
    },
    **{f"upgrade/{name}": partial(outlives_agents, name) for name in ["terasort", "spark-cluster"]},
    "schedules": partial(same_shares, range(200)),
    "stock-nodes": stock_nodes,
    "differential/own-nodes": partial(same_answers, False),
    "differential/stock-nodes": partial(same_answers, True),
    "renewal/quick": partial(token_renewal, 3, 12),
    "renewal/long": partial(token_renewal, 20, 120),
    "placement": placement,
    "yarn-command": yarn_command,
    "rmadmin": rmadmin,
    "rehearsal": rehearsal,
    **STORAGE_CHECKS,
    "site-settings": site_settings,
    "token-stays-home": token_stays_home,
    "probes": probes,
    "storm": storm,
    "chaos": under_chaos,
}
