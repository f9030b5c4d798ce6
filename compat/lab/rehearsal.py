"""Runs the manual's rehearsal, as it is written there, beside a live YARN."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from .draining import held, held_until_draining, port, ports_of
from .hawser import Hawser
from .job import YARN_CLI, Job
from .recipes import RECIPES
from .tools import COMPAT, JAVA_HOME, configure, expect, install, until
from .yarn import free_ports, node_managers, resource_managers

# YARN excludes whole hosts, so the one that moves has an address of its own.
STAYS, MOVES = "127.0.0.1", "127.0.0.2"


class Terminal:
    """Runs lines of the manual. Those that end in `&` go on until `stack` is closed."""

    def __init__(self, root: Path, variables: dict[str, object], stack: ExitStack) -> None:
        self.root, self.stack = root, stack
        self.env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        self.log = stack.enter_context((root / "terminal.log").open("ab"))
        self.daemons: list[subprocess.Popen[bytes]] = []

    def run(self, block: str) -> None:
        for line in (it.partition("  #")[0].strip() for it in block.splitlines()):
            if line.startswith("export "):
                name, _, value = line.removeprefix("export ").partition("=")
                self.env[name] = value.replace("$PWD", str(self.root))
                continue
            command = ["sh", "-c", f"exec {line.removesuffix('&')}"]
            child = subprocess.Popen(
                command, env=self.env, cwd=self.root, stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log
            )
            self.stack.callback(stop, child)
            if line.endswith("&"):
                self.daemons.append(child)
            else:
                expect(child.wait(300) == 0, f"`{line}` failed; see {self.log.name}")


def stop(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    child.wait()


def commands(root: Path, binary: Path, yarn: Job) -> Path:
    """A folder for the PATH, with `hawser` and `yarn rmadmin`."""
    folder = root / "bin"
    folder.mkdir()
    (folder / "hawser").symlink_to(binary)
    java = shlex.join([*yarn.java_command(), f"{YARN_CLI}.RMAdminCLI"])
    (folder / "yarn").write_text(f'#!/bin/sh\nshift\nexec {java} "$@"\n')
    (folder / "yarn").chmod(0o755)
    return folder


def rehearsal(binary: Path, root: Path) -> None:
    install("shell")
    section = (COMPAT.parent / "docs/hadoop.md").read_text().partition("## A rehearsal")[2].partition("\n## ")[0]
    make, move, start, give_back = re.findall(r"(?s)```sh\n(.*?)```", section)
    site, exclude = root / "yarn", root / "yarn/conf/exclude"
    exclude.parent.mkdir(parents=True)
    exclude.touch()
    with (
        resource_managers(site, {"yarn.resourcemanager.nodes.exclude-path": exclude}) as conf,
        node_managers(site, conf, [STAYS, MOVES]) as (stays, moves),
        ExitStack() as stack,
    ):
        (conf / "workers").write_text(f"{MOVES}\n")
        # On a real site all workers have the same folders and ports. Here the files are read as the moving one's.
        configure(conf / "yarn-site.xml", moves.variables)
        yarn, ours = Job(root, conf), root / "hawser-conf"
        servers = {name: f"127.0.0.1:{it}" for name, it in zip(["RM1", "RM2", "THIRD"], free_ports(3), strict=True)}
        path = f"{commands(root, binary, yarn)}:{os.environ['PATH']}"
        given = {"PATH": path, "HOME": root, "JAVA_HOME": JAVA_HOME, "YARN_CONF": conf, "HAWSER_CONF": ours}
        terminal, cluster = (
            Terminal(root, {**given, **servers, "WORKER": MOVES, "ACCOUNT": "agent"}, stack),
            Hawser(binary, root / "site"),
        )

        def on_hawser() -> Job:
            job = Job(root, ours)
            job.env["HOME"] = root
            return job

        terminal.run(make)
        # More containers than one worker can hold.
        with held_until_draining(Job(root, conf), 9, moves.address):
            terminal.run(move)
        moves.await_shutdown()
        terminal.run(start)
        node = until(lambda: cluster.ask("node", "list"), "the worker to join Hawser")[0]
        expect((node["name"], node["memory_mb"], node["vcores"]) == (MOVES, 8192, 8), f"it joined as {node}")
        expect(ports_of(yarn, "RUNNING") == {port(stays.address)}, "YARN should have only the other worker")
        RECIPES["shell"].run(Job(root, conf))
        RECIPES["wordcount"].run(on_hawser())

        with held_until_draining(on_hawser(), 2, moves.address):
            terminal.run(give_back)
        cluster.expect_undisturbed()
        stop(terminal.daemons[-1])
        moves.start()
        moves.await_joined()
        with held(Job(root, conf), 9) as release:
            release()
        expect(stays.log.read_text().count("Registered with ResourceManager") == 1, "the other worker was disturbed")
