"""The Storm cluster of examples/storm, as a service."""

import shutil
import subprocess
from pathlib import Path

from .hawser import hawser
from .job import JVM
from .tools import COMPAT, JAVA_HOME, expect, install, until

SUM_OF_SQUARES = sum(number * number for number in range(1, 1001))


def jdk(folder: Path, tool: str, *args: object) -> None:
    command = [f"{JAVA_HOME}/bin/{tool}", *map(str, args)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
    expect(done.returncode == 0, f"{tool} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")


def storm(binary: Path, root: Path) -> None:
    example, jars = root / "example", install("storm")
    shutil.copytree(COMPAT.parent / "examples/storm", example, ignore=shutil.ignore_patterns("lib"))
    (example / "lib").symlink_to(jars)
    lints = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]
    jdk(root, "javac", *lints, "-cp", f"{jars}/*", "-d", "classes", example / "Sum.java")
    jdk(root, "jar", "cf", "sum.jar", "-C", "classes", ".")

    with hawser(binary, root / "cluster") as cluster:

        def containers() -> dict[str, str]:
            return {it["name"]: it["container"] for it in cluster.ask("service", "status", "storm")["instances"]}

        def add_up(name: str, supervisors: list[str]) -> None:
            [nimbus] = cluster.ask("service", "lookup", "storm", "nimbus")
            address, out = f"{nimbus['host']}:{nimbus['ports']['thrift']}", root / name
            options = [*JVM.split(), "-Dstorm.jar=sum.jar", "-cp", f"sum.jar:{jars}/*"]
            jdk(root, "java", *options, "Sum", address, name, len(supervisors), out)
            until(out.exists, f"the topology {name} to finish", 300)
            expect(out.read_text() == f"{SUM_OF_SQUARES} [{', '.join(supervisors)}]", f"it wrote {out.read_text()}")

        cluster.ask("service", "apply", example / "service.toml", "--wait")
        [reply] = cluster.ask("service", "message", "storm", "ruok", "--port", "client")
        expect(reply["text"] == "imok", f"ZooKeeper said {reply}")
        add_up("first", ["supervisor-0"])

        # The first topology keeps its worker, so the next runs on the new supervisors.
        before = containers()
        cluster.fail_over()
        cluster.ask("service", "scale", "storm", "supervisor", 3, "--wait")
        add_up("scaled", ["supervisor-1", "supervisor-2"])
        expect(before.items() <= containers().items(), "scaling restarted an instance")

        cluster.ask("service", "pause", "storm", "--wait")
        expect(not any(it["used_memory_mb"] for it in cluster.ask("node", "list")), "a paused service holds memory")
        shutil.rmtree(example)
        cluster.ask("service", "scale", "storm", "supervisor", 2)
        cluster.ask("service", "resume", "storm", "--wait")
        add_up("resumed", ["supervisor-0", "supervisor-1"])
        cluster.ask("service", "delete", "storm", "--wait")
