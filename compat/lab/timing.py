"""Times the same jobs on YARN and on Hawser, each with its defaults, turn about in one run."""

import json
import statistics
import time
from pathlib import Path

from .hawser import hawser
from .job import Job
from .recipes import RECIPES
from .tools import install
from .yarn import yarn

MOST_PAUSE_MS = 150
# Of YARN's time.
MOST_SHARE = {"shell-50": 0.5}


def row(work: str, theirs: str, ours: str, target: str, is_met: bool = True) -> bool:
    print(f"{work:<34}{theirs:>10}{ours:>10}  {target}{'' if is_met else ': MISSED'}", flush=True)
    return is_met


def compare(binary: Path, root: Path, names: list[str], repeats: int) -> bool:
    """Prints medians. Returns whether every target was met."""
    for name in names:
        install(RECIPES[name].package)
    met = [row("WORK", "YARN", "HAWSER", "TARGET")]
    with yarn(root / "yarn", {}) as theirs, hawser(binary, root / "cluster") as cluster:
        confs = [theirs, cluster.conf]

        def seconds(name: str, conf: Path) -> float:
            job, began = Job(root, conf), time.monotonic()
            RECIPES[name].run(job)
            return time.monotonic() - began

        def time_both(name: str, work: str) -> bool:
            times = [[seconds(name, conf) for conf in confs] for _ in range(repeats)]
            on_yarn, on_hawser = (statistics.median(column) for column in zip(*times, strict=True))
            most = MOST_SHARE.get(name, 1)
            return row(work, f"{on_yarn:.1f} s", f"{on_hawser:.1f} s", f"x {most}", on_hawser <= on_yarn * most)

        for conf in confs:
            # So that YARN's daemons are warm, and the jars are in the page cache.
            Job(root, conf).program("Probe", "tasks", 30)
        met += [time_both(name, name) for name in names]

        probes = [
            ("ask to grant, ms", "p50_ms", ["grant", "60"]),
            ("submit to process, ms", "p50_ms", ["submit", "15"]),
            ("real containers a second", "tasks_per_s", ["tasks", "200"]),
        ]
        for work, key, mode in probes:
            on_yarn, on_hawser = (json.loads(Job(root, conf).program("Probe", *mode))[key] for conf in confs)
            row(work, str(on_yarn), str(on_hawser), "")

        if "shell-50" in names:
            # YARN's defaults do not count vcores. With this many, they hold back neither side.
            for node in cluster.ask("node", "list"):
                cluster.ask("node", "resize", node["name"], "--vcores", 32)
            met += [time_both("shell-50", "shell-50, 32 vcores a node")]

    pauses = []
    with hawser(binary, root / "failover") as cluster:
        job = Job(root, cluster.conf)
        for _ in range(repeats * 3):
            leader = cluster.leader()
            # The worst case: the client must change servers too.
            address = next(it["address"] for it in cluster.dev("ps") if it["name"] == leader)
            others = [
                it["address"]
                for it in cluster.dev("ps")
                if it["name"].startswith("server") and it["address"] != address
            ]
            kinds = ["address", "scheduler.address"]
            order = {
                f"yarn.resourcemanager.{k}.rm{i + 1}": it for i, it in enumerate([address, *others]) for k in kinds
            }
            job.configure("yarn-site.xml", order)
            pauses.append(
                json.loads(job.program("Probe", "gap", 2, "kill", "-9", cluster.pid(leader)))["longest_gap_ms"]
            )
            cluster.dev("up")
    row("pause, leader killed: median, ms", "", str(statistics.median(pauses)), "")
    worst = max(pauses)
    return row(
        f"pause, worst of {len(pauses)}, ms", "", str(worst), str(MOST_PAUSE_MS), worst <= MOST_PAUSE_MS
    ) and all(met)
