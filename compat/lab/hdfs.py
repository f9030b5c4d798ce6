"""A real HDFS on loopback: two NameNodes of one name service, and DataNodes."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .job import JVM
from .tools import HADOOP, JAVA_HOME, LOG4J, configure, defines, expect, until
from .yarn import daemon, free_ports, listens

PACKAGE = "org.apache.hadoop.hdfs"
URL = "hdfs://lab"


class Hdfs:
    def __init__(self, root: Path) -> None:
        self.root, self.conf = root, root / "conf"
        self.name_nodes: dict[str, subprocess.Popen[bytes]] = {}
        # What a client needs in its hdfs-site.xml.
        self.settings: dict[str, object] = {}

    def java(self, *args: object) -> str:
        command = [f"{JAVA_HOME}/bin/java", *JVM.split(), "-cp", f"{self.conf}:{HADOOP}", *map(str, args)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=300, check=False)
        expect(done.returncode == 0, f"{args} failed: {done.stderr[-2000:]}")
        return done.stdout

    def shell(self, *args: object) -> str:
        """As `hdfs dfs` does, and as the superuser."""
        return self.java("org.apache.hadoop.fs.FsShell", *args)

    def activate(self, name: str) -> None:
        self.java(f"{PACKAGE}.tools.DFSHAAdmin", "-transitionToActive", "--forceactive", name)

    def fail_over(self) -> None:
        """Kills the NameNode that clients try first."""
        self.name_nodes["nn1"].kill()
        self.name_nodes["nn1"].wait()
        self.activate("nn2")


@contextmanager
def hdfs(root: Path, hosts: Sequence[str] = ("localhost",)) -> Iterator[Hdfs]:
    """With a DataNode that calls itself each of `hosts`. Each block has one copy."""
    it, ports = Hdfs(root), dict(zip(["nn1", "nn2"], free_ports(2), strict=True))
    it.conf.mkdir(parents=True)
    it.settings = {
        "dfs.nameservices": "lab",
        "dfs.ha.namenodes.lab": ",".join(ports),
        "dfs.client.failover.proxy.provider.lab": f"{PACKAGE}.server.namenode.ha.ConfiguredFailoverProxyProvider",
        "dfs.replication": 1,
        **{f"dfs.namenode.rpc-address.lab.{name}": f"127.0.0.1:{port}" for name, port in ports.items()},
    }
    own = {
        "namenode.name.dir": f"file://{root}/${{lab.name}}",
        "namenode.shared.edits.dir": f"file://{root}/edits",
        "namenode.safemode.extension": 0,
        "namenode.datanode.registration.ip-hostname-check": "false",
        "datanode.data.dir": f"file://{root}/${{lab.name}}",
        **{f"namenode.http-address.lab.{name}": f"127.0.0.1:{free_ports(1)[0]}" for name in ports},
        **{f"datanode.{kind}": "127.0.0.1:0" for kind in ["address", "ipc.address", "http.address"]},
    }
    configure(it.conf / "hdfs-site.xml", {**it.settings, **{f"dfs.{name}": value for name, value in own.items()}})
    configure(it.conf / "core-site.xml", {"fs.defaultFS": URL, "hadoop.tmp.dir": root / "tmp"})
    (it.conf / "log4j.properties").write_text(LOG4J)
    # Maven's jars lack the web pages, without whose folders no daemon starts.
    for pages in ["hdfs", "datanode", "static"]:
        (it.conf / "webapps" / pages).mkdir(parents=True)

    def name_node(name: str) -> list[str]:
        return [f"-Dlab.name={name}", f"{PACKAGE}.server.namenode.NameNode", f"-Ddfs.ha.namenode.id={name}"]

    it.java(*name_node("nn1"), "-format", "-force")
    shutil.copytree(root / "nn1", root / "nn2")
    with ExitStack() as stack:
        for name in ports:
            it.name_nodes[name] = stack.enter_context(daemon(root, name, *JVM.split(), *name_node(name)))
        until(lambda: all(listens(port) for port in ports.values()), f"the NameNodes; see {root}", 60)
        for number, host in enumerate(hosts, 1):
            data_node = [f"{PACKAGE}.server.datanode.DataNode", *defines({"dfs.datanode.hostname": host})]
            stack.enter_context(daemon(root, f"dn{number}", *JVM.split(), f"-Dlab.name=dn{number}", *data_node))
        it.activate("nn1")
        logs = [root / f"{name}.log" for name in ports]
        until(lambda: all(log.read_text().count("Adding new storage ID") >= len(hosts) for log in logs), "DataNodes")
        yield it
