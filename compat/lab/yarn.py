"""Apache Hadoop on loopback: a whole YARN to compare with, or only its NodeManagers."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from .tools import CACHE, HADOOP, JAVA_HOME, LOG4J, OPENS, Settings, configure, defines, until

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
def daemon(root: Path, name: str, *args: str) -> Iterator[None]:
    conf = root / "conf"
    env = {**os.environ, "JAVA_HOME": JAVA_HOME, "HADOOP_CONF_DIR": str(conf), "HADOOP_HOME": str(CACHE)}
    # As Hadoop's own start scripts do.
    env["MALLOC_ARENA_MAX"] = "4"
    with (root / f"{name}.log").open("ab") as log:
        command = [f"{JAVA_HOME}/bin/java", OPENS, "-cp", f"{conf}:{HADOOP}", *args]
        child = subprocess.Popen(command, env=env, cwd=root, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield
    finally:
        # A NodeManager stops its containers when it is asked to end.
        child.terminate()
        try:
            child.wait(30)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


@contextmanager
def node_managers(root: Path, conf: Path) -> Iterator[None]:
    """Two of them, for the cluster that `conf` names. Hadoop's shuffle port listens on every interface."""
    if conf != root / "conf":
        shutil.copytree(conf, root / "conf")
    (root / "conf/log4j.properties").write_text(LOG4J)
    own = {
        "hostname": "localhost",
        "bind-host": "127.0.0.1",
        "resource.memory-mb": 8192,
        "resource.cpu-vcores": 8,
        "vmem-check-enabled": "false",
        "disk-health-checker.max-disk-utilization-per-disk-percentage": 99,
        "aux-services": "mapreduce_shuffle",
        "local-dirs": f"{root}/${{lab.name}}/local",
        "log-dirs": f"{root}/${{lab.name}}/logs",
        "address": "localhost:${lab.port0}",
        "localizer.address": "localhost:${lab.port1}",
        "webapp.address": "localhost:${lab.port2}",
    }
    configure(root / "conf/yarn-site.xml", {f"yarn.nodemanager.{name}": value for name, value in own.items()})
    configure(root / "conf/mapred-site.xml", {"mapreduce.shuffle.port": "${lab.port3}"})
    ports = free_ports(8)
    with ExitStack() as stack:
        for name, its in [("nm1", ports[:4]), ("nm2", ports[4:])]:
            flags = defines({"lab.name": name, **{f"lab.port{i}": port for i, port in enumerate(its)}})
            stack.enter_context(daemon(root, name, *flags, f"{SERVER}.nodemanager.NodeManager"))
        logs = [root / f"{name}.log" for name in ["nm1", "nm2"]]
        until(lambda: all("Registered with ResourceManager" in log.read_text() for log in logs), "the NodeManagers")
        yield


@contextmanager
def yarn(root: Path, settings: Settings) -> Iterator[Path]:
    """ZooKeeper, two ResourceManagers and two NodeManagers, as large as a development cluster's. Gives its settings."""
    conf = root / "conf"
    conf.mkdir(parents=True)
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
        stack.enter_context(node_managers(root, conf))
        yield conf
