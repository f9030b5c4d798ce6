"""Draws queue files and scenarios, and compares how they settle on Hadoop's schedulers and on ours."""

import json
import random
import subprocess
from pathlib import Path
from typing import Any

from .job import Job
from .tools import HADOOP, expect

USERS = ["ann", "bob", "cy"]
GROUPS = "ann=a;bob=staff,b;cy=staff"


def tree(draw: random.Random, path: str = "root") -> dict[str, list[str]]:
    """The children of each queue."""
    is_parent = path == "root" or (path.count(".") < 2 and draw.random() < 0.3)
    names = ["a", "b", "default"] if path == "root" else [path[-1] + "1", path[-1] + "2"]
    children = [f"{path}.{name}" for name in names[: draw.randint(2, 3)] if is_parent]
    return {path: children} | {name: its for child in children for name, its in tree(draw, child).items()}


def capacity(draw: random.Random, queues: dict[str, list[str]]) -> str:
    # Not both: Hadoop keeps a user's part idle for an application that it will not let run.
    holds_back = draw.random() < 0.5
    settings: dict[str, object] = {"maximum-am-resource-percent": draw.choice([1, 0.1, 0.02]) if holds_back else 1}
    calculator = draw.choice(["Default", "Dominant"])
    settings["resource-calculator"] = f"org.apache.hadoop.yarn.util.resource.{calculator}ResourceCalculator"
    settings["queue-mappings"] = draw.choice(["", "", "u:%user:%primary_group", f"g:staff:{list(queues)[-1]}"])
    for path, children in queues.items():
        if children:
            settings[f"{path}.queues"] = ",".join(child.rpartition(".")[2] for child in children)
            shares = draw.choice([[50, 50], [25, 75]] if len(children) == 2 else [[25, 25, 50], [50, 25, 25]])
            unit = draw.choice(["", "w"])
            settings |= {f"{child}.capacity": f"{share}{unit}" for child, share in zip(children, shares, strict=True)}
        limits: dict[str, list[object]] = {"maximum-capacity": [50, 75]}
        if holds_back:
            limits["max-parallel-apps"] = [1, 2]
        elif not children:
            limits["minimum-user-limit-percent"] = [25, 50]
        if not children:
            limits |= {"user-limit-factor": [-1, 0.5, 2, 10], "ordering-policy": ["fair"]}
        settings |= {
            f"{path}.{key}": draw.choice(it) for key, it in limits.items() if path != "root" and draw.random() < 0.35
        }
    rows = (
        f"<property><name>yarn.scheduler.capacity.{k}</name><value>{v}</value></property>" for k, v in settings.items()
    )
    return f"<configuration>{''.join(rows)}</configuration>"


def fair(draw: random.Random, queues: dict[str, list[str]]) -> str:
    def queue(path: str) -> str:
        limits: dict[str, list[object]] = {
            "weight": [2, 3, 0.5],
            "minResources": ["20480 mb, 20 vcores", "61440 mb, 60 vcores"],
            "maxResources": ["30720 mb, 30 vcores", "50%"],
            "maxRunningApps": [1, 2],
            "schedulingPolicy": ["fifo"] if not queues[path] else [policy],
        }
        own = (f"<{key}>{draw.choice(it)}</{key}>" for key, it in limits.items() if draw.random() < 0.3)
        return f"<queue name='{path.rpartition('.')[2]}'>{''.join(own)}{''.join(map(queue, queues[path]))}</queue>"

    policy = draw.choice(["fair", "drf"])
    usual = f"<defaultQueueSchedulingPolicy>{policy}</defaultQueueSchedulingPolicy>"
    usual += draw.choice(["", "", "<userMaxAppsDefault>1</userMaxAppsDefault>"])
    named = "<rule name='specified' create='false'/>"
    rules = draw.choice(
        [
            "",
            f"{named}<rule name='secondaryGroupExistingQueue'/><rule name='default'/>",
            f"{named}<rule name='nestedUserQueue'><rule name='primaryGroup'/></rule>",
        ]
    )
    rules = rules and f"<queuePlacementPolicy>{rules}</queuePlacementPolicy>"
    return f"<allocations>{usual}{''.join(map(queue, queues['root']))}{rules}</allocations>"


def scenario(seed: int) -> dict[str, Any]:
    draw = random.Random(seed)
    queues, write = tree(draw), draw.choice([capacity, fair])
    leaves: list[str | None] = [path for path, children in queues.items() if not children]
    # One size for all: with several, what is left on each node depends on the order of its heartbeats.
    memory, vcores = draw.choice([(1024, 1), (1024, 1), (2000, 1), (1024, 2)])
    steps: list[dict[str, object]] = []
    for number in range(6):
        step = {"submit": f"A{number}", "user": draw.choice(USERS), "queue": draw.choice([*leaves, *leaves, None])}
        steps.append({**step, "count": draw.choice([5, 30, 200]), "memory_mb": memory, "vcores": vcores})
        steps += [{"settle": True}] * (number == 5 or draw.random() < 0.25)
    return {
        "scheduler": write.__name__,
        "queues_xml": write(draw, queues),
        "site": {"hadoop.user.group.static.mapping.overrides": GROUPS},
        "nodes": [{"count": 12, "memory_mb": 10240, "vcores": 10}],
        "steps": steps,
    }


def is_alike(theirs: Any, ours: Any) -> bool:
    """A tie for a last container may go either way, and the same container is then missing elsewhere."""
    pairs = [(it, own.get(name, {})) for all_, own in zip(theirs, ours, strict=True) for name, it in all_.items()]
    return all(
        it.get("queue") == own.get("queue") and abs(it.get("running", 0) - own.get("running", 0)) <= 1
        for it, own in pairs
    )


def same_shares(seeds: range, binary: Path, root: Path) -> None:
    (root / "conf").mkdir()
    job, files = Job(root, root / "conf", seconds=1200), [root / f"{seed}.json" for seed in seeds]
    (job.conf / "log4j.properties").write_text("log4j.rootLogger=OFF\n")
    for seed, file in zip(seeds, files, strict=True):
        file.write_text(json.dumps(scenario(seed)))
    lines = job.java("Schedules", *files, classpath=f"{job.dir}:{job.compile('Schedules')}:{HADOOP}").splitlines()
    wrong, exact = [], 0
    for file, theirs in zip(files, map(json.loads, lines), strict=True):
        played = subprocess.run([binary, "simulate", "--json", file], capture_output=True, text=True, check=False)
        ours = json.loads(played.stdout) if played.returncode == 0 else None
        exact += theirs == ours
        if theirs != ours and not (theirs and ours and is_alike(theirs, ours)):
            wrong.append(f"{file.name}:\n  Hadoop {json.dumps(theirs)}\n  Hawser {json.dumps(ours)} {played.stderr}")
    print(f"  {exact} of {len(files)} are the same, and {len(files) - exact - len(wrong)} within one container")
    expect(not wrong, "these settle differently:\n" + "\n".join(wrong))
