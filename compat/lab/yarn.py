"""Apache Hadoop on loopback: a whole YARN to compare with, or only its NodeManagers."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from .tools import CACHE, HADOOP, JAVA_HOME, LOG4J, OPENS, Settings, configure, defines, expect, until

SERVER = "org.apache.hadoop.yarn.server"
ADDRESSES = ["address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address"]
# Below the kernel's ephemeral ports, so that no client takes one before its daemon has started.
PORTS = iter(range(10_000 + os.getpid() % 90 * 100, 20_000))


def free_ports(count: int) -> list[int]:
    """None is given twice: a standby ResourceManager does not listen on its own."""
    return list(islice((port for port in PORTS if not listens(port)), count))


def listens(*ports: int) -> bool:
    """Whether any of them does."""
    for port in ports:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
    return False


@contextmanager
def daemon(root: Path, name: str, *args: str) -> Iterator[subprocess.Popen[bytes]]:
    conf = root / "conf"
    env = {**os.environ, "JAVA_HOME": JAVA_HOME, "HADOOP_CONF_DIR": str(conf), "HADOOP_HOME": str(CACHE)}
    # As Hadoop's own start scripts do.
    env["MALLOC_ARENA_MAX"] = "4"
    with (root / f"{name}.log").open("ab") as log:
        command = [f"{JAVA_HOME}/bin/java", OPENS, "-cp", f"{conf}:{HADOOP}", *args]
        child = subprocess.Popen(command, env=env, cwd=root, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield child
    finally:
        # A NodeManager stops its containers when it is asked to end.
        child.terminate()
        try:
            child.wait(30)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


class NodeManager:
    def __init__(self, root: Path, name: str, host: str, stack: ExitStack) -> None:
        self.root, self.name, self.host, self.stack, self.log = root, name, host, stack, root / f"{name}.log"
        ports = free_ports(4)
        self.address = f"{host}:{ports[0]}"
        # What the site's files need to be this one's.
        self.variables = {"lab.name": name, "lab.host": host, **{f"lab.port{i}": it for i, it in enumerate(ports)}}
        self.start()

    def start(self) -> None:
        self.earlier_text = len(self.log.read_text()) if self.log.exists() else 0
        command = [*defines(self.variables), f"{SERVER}.nodemanager.NodeManager"]
        self.process = self.stack.enter_context(daemon(self.root, self.name, *command))

    def has_said(self, words: str) -> bool:
        """Since it was last started."""
        return words in self.log.read_text()[self.earlier_text :]

    def await_joined(self) -> None:
        until(lambda: self.has_said("Registered with ResourceManager") or self.has_ended(), f"{self.name} to join")
        expect(not self.has_ended(), f"{self.name} did not join; see {self.log}")

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def await_shutdown(self) -> None:
        until(self.has_ended, f"{self.name} to shut down")
        expect(self.has_said("SHUTDOWN signal"), f"{self.name} ended without being told to; see {self.log}")


@contextmanager
def node_managers(root: Path, conf: Path, hosts: Sequence[str] = ("localhost",) * 2) -> Iterator[list[NodeManager]]:
    """For the cluster that `conf` names. Hadoop's shuffle port listens on every interface."""
    if conf != root / "conf":
        shutil.copytree(conf, root / "conf")
    (root / "conf/log4j.properties").write_text(LOG4J)
    own = {
        "hostname": "${lab.host}",
        "bind-host": "${lab.host}",
        "resource.memory-mb": 8192,
        "resource.cpu-vcores": 8,
        "vmem-check-enabled": "false",
        "disk-health-checker.max-disk-utilization-per-disk-percentage": 99,
        "aux-services": "mapreduce_shuffle",
        "local-dirs": f"{root}/${{lab.name}}/local",
        "log-dirs": f"{root}/${{lab.name}}/logs",
        "address": "${lab.host}:${lab.port0}",
        "localizer.address": "${lab.host}:${lab.port1}",
        "webapp.address": "${lab.host}:${lab.port2}",
    }
    configure(root / "conf/yarn-site.xml", {f"yarn.nodemanager.{name}": value for name, value in own.items()})
    configure(root / "conf/mapred-site.xml", {"mapreduce.shuffle.port": "${lab.port3}"})
    with ExitStack() as stack:
        managers = [NodeManager(root, f"nm{number}", host, stack) for number, host in enumerate(hosts, 1)]
        for manager in managers:
            manager.await_joined()
        yield managers


@contextmanager
def resource_managers(root: Path, settings: Settings) -> Iterator[Path]:
    """Two of them, and ZooKeeper. Gives their settings."""
    conf = root / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    zookeeper, *ports = free_ports(11)
    servers = {"rm1": ports[:5], "rm2": ports[5:]}
    own: dict[str, object] = {
        "ha.enabled": "true",
        "ha.rm-ids": ",".join(servers),
        "cluster-id": "lab",
        "recovery.enabled": "true",
        "store.class": f"{SERVER}.resourcemanager.recovery.ZKRMStateStore",
        "zk-address": f"127.0.0.1:{zookeeper}",
    }
    for name, its in servers.items():
        own |= {f"{kind}.{name}": f"localhost:{port}" for kind, port in zip(ADDRESSES, its, strict=True)}
        own[f"hostname.{name}"] = "localhost"
    configure(conf / "yarn-site.xml", {**{f"yarn.resourcemanager.{k}": v for k, v in own.items()}, **settings})
    configure(conf / "core-site.xml", {"hadoop.tmp.dir": root / "tmp", "hadoop.zk.address": own["zk-address"]})
    queues = {"root.queues": "default", "root.default.capacity": 100, "maximum-am-resource-percent": 0.5}
    configure(conf / "capacity-scheduler.xml", {f"yarn.scheduler.capacity.{k}": v for k, v in queues.items()})
    (conf / "log4j.properties").write_text(LOG4J)
    zoo = {
        "dataDir": root / "zk",
        "clientPortAddress": "127.0.0.1",
        "clientPort": zookeeper,
        "admin.enableServer": False,
    }
    (conf / "zoo.cfg").write_text("\n".join(defines(zoo, "")).replace("False", "false") + "\n")
    with ExitStack() as stack:
        stack.enter_context(daemon(root, "zk", "org.apache.zookeeper.server.ZooKeeperServerMain", f"{conf}/zoo.cfg"))
        until(lambda: listens(zookeeper), "ZooKeeper")
        for name in servers:
            main = f"{SERVER}.resourcemanager.ResourceManager"
            stack.enter_context(daemon(root, name, main, f"-Dyarn.resourcemanager.ha.id={name}"))
        # A NodeManager that finds no active ResourceManager sleeps for up to 45 s.
        until(lambda: listens(*(its[2] for its in servers.values())), "an active ResourceManager")
        yield conf


@contextmanager
def yarn(root: Path, settings: Settings) -> Iterator[Path]:
    """A whole one, as large as a development cluster. Gives its settings."""
    with resource_managers(root, settings) as conf, node_managers(root, conf):
        yield conf
