"""What the shuffle costs a node: Hadoop's ShuffleHandler in a NodeManager, and Hawser's agent, under the same load."""

import json
from pathlib import Path

from .hawser import hawser
from .job import Job
from .timing import row
from .yarn import node_managers, resource_managers

LEAST_RATIO = 2
# What one map has for one reducer, in KiB. A block of 128 MiB among 8,000, 1,000 and 128 reducers.
SIZES = [16, 128, 1024]


def compare_shuffles(binary: Path, root: Path, seconds: int) -> bool:
    """Returns whether the target was met at every size."""
    met = [row("SHUFFLE, MiB FOR EACH CPU SECOND", "YARN", "HAWSER", "TARGET")]
    with (
        resource_managers(root / "yarn", {}) as conf,
        node_managers(root / "yarn", conf, ["localhost"]) as [manager],
        hawser(binary, root / "cluster", "--nodes", 1) as cluster,
    ):
        sides = [(Job(root, conf, seconds=3600), manager.process.pid)]
        sides += [(Job(root, cluster.conf, seconds=3600), cluster.pid("node-1"))]
        for size in SIZES:
            figures = (json.loads(job.program("ShuffleLoad", pid, seconds, size << 10)) for job, pid in sides)
            theirs, ours = (it["mb_per_cpu_s"] for it in figures)
            work, target = f"parts of {size} KiB: x {ours / theirs:.1f}", f"x {LEAST_RATIO}"
            met += [row(work, str(theirs), str(ours), target, ours >= theirs * LEAST_RATIO)]
    return all(met)
