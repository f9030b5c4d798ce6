"""Hadoop's own `yarn rmadmin` against Hawser, with stock NodeManagers."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .draining import held, held_until_draining
from .hawser import OPEN_TO_NODE_MANAGERS, Hawser, hawser
from .job import Job
from .tools import Wrong, configure, expect, install, until
from .yarn import NodeManager, node_managers


class Admin:
    def __init__(self, root: Path, cluster: Hawser) -> None:
        self.root, self.cluster, self.job = root, cluster, Job(root, cluster.conf, seconds=900)

    def run(self, *args: object) -> str:
        return self.job.yarn("rmadmin", *args)

    def is_refused(self, words: str, *args: object) -> None:
        """At once: Hadoop's client retries some errors for as long as it is let."""
        job = Job(self.root, self.cluster.conf, seconds=60)
        with suppress(Wrong):
            job.yarn("rmadmin", *args)
            job.log.write_text("it succeeded")
        expect(words in job.log.read_text(), f"`rmadmin {args[0]}` should fail with {words!r}; see {job.log}")

    def node(self, manager: NodeManager) -> Any:
        port = manager.address.rpartition(":")[2]
        return next(it for it in self.cluster.ask("node", "list") if it["address"].endswith(f":{port}"))


def write_queues(path: Path, **shares: int) -> None:
    settings = {"queues": ",".join(shares), **{f"{name}.capacity": share for name, share in shares.items()}}
    path.unlink(missing_ok=True)
    configure(path, {f"yarn.scheduler.capacity.root.{key}": value for key, value in settings.items()})


def service_states(admin: Admin) -> None:
    for _before_and_after_a_failover in range(2):
        states = re.findall(r":(\d+)\s+(active|standby)", admin.run("-getAllServiceState"))
        leader = next(it["address"] for it in admin.cluster.ask("status")["servers"] if it["role"] == "leader")
        active = [f"127.0.0.1:{port}" for port, state in states if state == "active"]
        expect(len(states) == 3 and active == [leader], f"{leader} leads, and rmadmin says {states}")
        admin.cluster.fail_over()
    admin.run("-checkHealth", "rm1")
    admin.is_refused("not supported", "-refreshServiceAcl")


def queues(admin: Admin, file: Path) -> None:
    def paths() -> list[str]:
        return [it["path"] for it in admin.cluster.ask("queue", "list")]

    write_queues(file, default=100, spare=0)
    admin.run("-refreshQueues")
    expect(paths() == ["root", "root.default", "root.spare"], f"the queues are {paths()}")
    write_queues(file, default=70, other=50)
    admin.is_refused("add up to 120", "-refreshQueues")
    expect("root.other" not in paths(), "a bad file was applied")


def labels_and_sizes(admin: Admin, manager: NodeManager) -> None:
    address = admin.node(manager)["address"]
    admin.run("-addToClusterNodeLabels", "fast(exclusive=true),spare")
    listed = admin.job.yarn("cluster", "--list-node-labels")
    expect("<fast:exclusivity=true>" in listed and "<spare:" in listed, f"the labels are {listed}")
    admin.is_refused("not exclusive", "-addToClusterNodeLabels", "shared(exclusive=false)")
    admin.run("-replaceLabelsOnNode", f"{address}=fast")
    expect("Node-Labels : fast" in admin.job.yarn("node", "-status", address), "the node lacks its label")
    admin.is_refused("absent.invalid", "-replaceLabelsOnNode", f"{address}=spare absent.invalid=fast")
    expect(admin.node(manager)["label"] == "fast", "a refused change was made in part")
    admin.run("-replaceLabelsOnNode", address.rpartition(":")[0])
    admin.run("-removeFromClusterNodeLabels", "fast,spare")
    expect("fast" not in admin.job.yarn("cluster", "--list-node-labels"), "the label is still there")

    for size, words in [((4096, 3), ["4096", "3"]), ((8192, 8), ["memory-mb=8Gi,vcores=8"])]:
        admin.run("-updateNodeResource", address, *words)
        node = admin.node(manager)
        expect((node["memory_mb"], node["vcores"], node["label"]) == (*size, None), f"it is {node}")


def exclusion(admin: Admin, exclude: Path, manager: NodeManager) -> None:
    def let_back_in() -> None:
        exclude.write_text("")
        admin.run("-refreshNodes")
        manager.start()
        manager.await_joined()

    # More containers than the other node can hold.
    with held_until_draining(Job(admin.root, admin.cluster.conf), 9, manager.address):
        exclude.write_text(f"{manager.host}\n")
        expect("completed in" in admin.run("-refreshNodes", "-g", 600, "-client"), "rmadmin did not see it end")
    manager.await_shutdown()
    admin.cluster.expect_undisturbed()
    manager.start()
    until(manager.has_ended, "the excluded NodeManager to be turned away")
    expect(not manager.has_said("Registered with ResourceManager"), "an excluded NodeManager joined")
    let_back_in()

    # Without -g nothing is waited for, and the job does not succeed.
    was_cut_short = False
    with suppress(Wrong), held(Job(admin.root, admin.cluster.conf), 9):
        exclude.write_text(f"{manager.host}\n")
        admin.run("-refreshNodes")
        try:
            manager.await_shutdown()
            was_cut_short = True
        finally:
            # Its master would go on calling the node for many minutes.
            admin.cluster.ask("app", "kill", admin.cluster.ask("app", "list")[0]["id"])
    expect(was_cut_short, f"the NodeManager outlasted its exclusion; see {manager.log}")
    let_back_in()

    admin.cluster.ask("node", "drain", admin.node(manager)["name"], "--wait")
    manager.await_shutdown()


def rmadmin(binary: Path, root: Path) -> None:
    install("shell")
    file, exclude = root / "capacity-scheduler.xml", root / "exclude"
    exclude.touch()
    with hawser(binary, root / "closed", "--servers", 1, "--nodes", 0) as closed:
        Admin(root, closed).is_refused("hadoop.allow-without-token", "-refreshQueues")
    files = ["--set", f"queue-file={file}", "--set", f"yarn.resourcemanager.nodes.exclude-path={exclude}"]
    with (
        hawser(binary, root / "cluster", "--nodes", 0, *OPEN_TO_NODE_MANAGERS, *files) as cluster,
        node_managers(root, cluster.conf, ["127.0.0.1", "127.0.0.2"]) as (stays, goes),
    ):
        admin = Admin(root, cluster)
        service_states(admin)
        queues(admin, file)
        labels_and_sizes(admin, goes)
        exclusion(admin, exclude, goes)
        expect(admin.node(stays)["state"] == "RUNNING" and not stays.has_ended(), "the other node was disturbed")
