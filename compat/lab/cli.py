"""The commands of `compat/run`."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from .checks import CHECKS
from .job import Job
from .recipes import RECIPES
from .shuffle_timing import compare_shuffles
from .timing import compare
from .tools import COMPAT, Wrong, expect, install


def attempt(name: str, work: Callable[[Path], None]) -> bool:
    """Runs it in a folder of its own, which is kept if it fails."""
    root, began = Path(tempfile.mkdtemp(prefix="hawser-compat-")), time.monotonic()
    try:
        install("hadoop")
        work(root)
    except (Wrong, OSError, subprocess.TimeoutExpired) as error:
        print(f"{name} FAILED: {error}\n  its files are in {root}", flush=True)
        for log in sorted(root.glob("job-*/client.log"), key=lambda it: it.stat().st_mtime)[-1:]:
            print("".join(f"  | {line[:200]}\n" for line in log.read_text(errors="replace").splitlines()[-15:]))
        return False
    shutil.rmtree(root, ignore_errors=True)
    print(f"{name} ok {time.monotonic() - began:.1f} s", flush=True)
    return True


def run_recipe(name: str, conf: Path, root: Path) -> None:
    install(RECIPES[name].package)
    RECIPES[name].run(Job(root, conf))


def main() -> int:
    parser = argparse.ArgumentParser(prog="compat/run", description="Runs Hadoop's own clients on Hawser.")
    parser.add_argument("--hawser", type=Path, default=COMPAT.parent / "target/release/hawser", help="the binary")
    verbs = parser.add_subparsers(dest="verb", required=True)
    check = verbs.add_parser("check", help="run checks, each on a cluster of its own", epilog=" ".join(CHECKS))
    check.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="as in 'failover/*'")
    job = verbs.add_parser("job", help="run jobs on the cluster that HADOOP_CONF_DIR names")
    job.add_argument("names", nargs="+", choices=RECIPES)
    timing = verbs.add_parser("time", help="time jobs on YARN and on Hawser")
    timing.add_argument("--jobs", nargs="*", choices=RECIPES, default=list(RECIPES))
    timing.add_argument("--repeats", type=int, default=3)
    shuffle = verbs.add_parser("time-shuffle", help="measure what the shuffle costs a node, on YARN and on Hawser")
    shuffle.add_argument("--seconds", type=int, default=10, help="for each size of part")
    args = parser.parse_args()
    # So that what has been started is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    if args.verb == "job":
        conf = Path(os.environ.get("HADOOP_CONF_DIR") or parser.error("HADOOP_CONF_DIR is not set")).resolve()
        return int(not all(attempt(name, partial(run_recipe, name, conf)) for name in args.names))
    binary = args.hawser.resolve()
    if not binary.is_file():
        parser.error(f"there is no {binary}; run `cargo build --release`")
    if args.verb == "time":
        met = partial(compare, binary, names=args.jobs, repeats=args.repeats)
        return int(not attempt("time", lambda root: expect(met(root), "a target was missed")))
    if args.verb == "time-shuffle":
        met = partial(compare_shuffles, binary, seconds=args.seconds)
        return int(not attempt("time-shuffle", lambda root: expect(met(root), "the target was missed")))
    for pattern in args.patterns:
        if not any(fnmatch(name, pattern) for name in CHECKS):
            parser.error(f"no check matches {pattern}")
    names = [name for name in CHECKS if any(fnmatch(name, pattern) for pattern in args.patterns)]
    failed = [name for name in names if not attempt(name, partial(CHECKS[name], binary))]
    print(f"{len(names) - len(failed)} of {len(names)} passed", *failed, sep="\n  failed: ")
    return int(bool(failed))
