"""A development cluster, driven only by the `hawser` command."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from .tools import JAVA_HOME, expect, until

# The ends of containers that nobody asked for.
LOSSES = ["was lost", "joined afresh", "no longer has it", "withdrawn", "supervisor was", "agent stopped", "cannot"]
OPEN_TO_NODE_MANAGERS = ["--set", "hadoop.allow-without-token=127.0.0.1"]


@contextmanager
def repeated(fault: Callable[[], None], every: float) -> Iterator[None]:
    over = threading.Event()

    def repeat_until_over() -> int:
        times = 0
        # The first comes sooner, so that the shortest job meets one too.
        while not over.wait(every if times else every / 2):
            fault()
            times += 1
        return times

    with ThreadPoolExecutor() as threads:
        repeater = threads.submit(repeat_until_over)
        try:
            yield
        finally:
            over.set()
        expect(repeater.result() > 0, "it was over before the first fault")


class Hawser:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.dir, self.conf = binary, folder, folder / "hadoop"

    def command(self, *args: object) -> list[str]:
        return [str(word) for word in [self.binary, "--config", self.dir / "client.toml", "--json", *args]]

    def ask(self, *args: object, env: dict[str, str] | None = None) -> Any:
        env = {**os.environ, "JAVA_HOME": JAVA_HOME, **(env or {})}
        done = subprocess.run(self.command(*args), env=env, capture_output=True, text=True, check=False)
        # In the middle of an election `status` says so by its exit code too.
        expect(done.returncode == 0 or args == ("status",), f"hawser {args[0]} failed: {done.stderr}")
        return json.loads(done.stdout)

    def dev(self, *args: object) -> Any:
        return self.ask("dev", *args, "--dir", self.dir)

    def pid(self, name: str) -> int:
        return next(int(it["pid"]) for it in self.dev("ps") if it["name"] == name)

    def leader(self) -> str:
        return str(until(lambda: self.ask("status")["leader"], "a leader"))

    def fail_over(self) -> None:
        leader = self.leader()
        os.kill(self.pid(leader), signal.SIGKILL)
        until(lambda: self.leader() != leader, "another leader")
        self.dev("start", leader)

    def upgrade_agents(self) -> None:
        for name in [it["name"] for it in self.ask("node", "list")]:
            os.kill(self.pid(name), signal.SIGTERM)
        until(lambda: not any(it["pid"] for it in self.dev("ps") if it["name"].startswith("node")), "agents to stop")
        self.dev("up")

    def leaders_killed(self, every: float) -> AbstractContextManager[None]:
        return repeated(self.fail_over, every)

    def applications(self) -> list[Any]:
        """With their containers."""
        return [self.ask("app", "status", it["id"]) for it in self.ask("app", "list", "--all")]

    def expect_undisturbed(self) -> None:
        until(lambda: not any(it["containers"] for it in self.ask("node", "list")), "every container to end")
        for application in self.applications():
            expect(application["attempts"] == 1, f"{application['id']} lost its master")
            expect(application["final_status"] == "SUCCEEDED", f"{application['id']} did not succeed")
            for container in application["containers"]:
                is_lost = container["exit_code"] < 0 and any(words in container["diagnostics"] for words in LOSSES)
                expect(not is_lost, f"{container['id']} was lost: {container['diagnostics']}")

    def kill_processes(self, variable: str, value: str) -> None:
        """Those inside this cluster's containers that have a variable so set."""
        inside, wanted = f"HAWSER_CONTAINER_DIR={self.dir.resolve()}/".encode(), f"{variable}={value}".encode()
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                environment = path.read_bytes().split(b"\0")
                if wanted in environment and any(entry.startswith(inside) for entry in environment):
                    os.kill(int(path.parent.name), signal.SIGKILL)


@contextmanager
def hawser(binary: Path, folder: Path, *options: object) -> Iterator[Hawser]:
    cluster = Hawser(binary, folder)
    cluster.dev("up", *options)
    try:
        yield cluster
    finally:
        cluster.dev("down")
