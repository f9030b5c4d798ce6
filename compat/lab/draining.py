"""A job that is sure to be under way while a node is drained, on YARN or on Hawser."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from .job import Job
from .recipes import shell
from .tools import expect, until


def port(address: str) -> int:
    return int(address.rpartition(":")[2])


def ports_of(job: Job, state: str) -> set[int]:
    """Of the nodes in that state. Their hosts are whatever this machine's resolver makes of them."""
    return {port(it) for it in re.findall(rf"(?m)^\s*(\S+)\s+{state}\s", job.yarn("node", "-list", "-all"))}


@contextmanager
def held(job: Job, containers: int) -> Iterator[Callable[[], None]]:
    """Begins once they all run. Gives what lets them end, and then each must succeed, with none run twice."""
    gate = job.dir / "gate"
    wait = f"touch {job.dir}/running-$CONTAINER_ID; until [ -e {gate} ]; do sleep 0.2; done"

    def started() -> int:
        return len(list(job.dir.glob("running-*")))

    with ThreadPoolExecutor() as threads:
        running = threads.submit(shell, job, containers, wait)
        try:
            until(lambda: running.done() or started() == containers, "the job's containers to run")
            if running.done():
                running.result()
            yield gate.touch
        finally:
            gate.touch()
        running.result()
    expect(started() == containers, "a container was lost, and was run again")


@contextmanager
def held_until_draining(job: Job, containers: int, address: str) -> Iterator[None]:
    """For a command that drains the node and waits for it."""
    with held(job, containers) as release, ThreadPoolExecutor() as threads:

        def release_once_draining() -> None:
            while port(address) not in ports_of(job, "DECOMMISSIONING"):
                expect(not returned.is_set(), "the command did not wait for the job")
            release()

        returned = Event()
        watcher = threads.submit(release_once_draining)
        try:
            yield
        finally:
            returned.set()
        watcher.result()
