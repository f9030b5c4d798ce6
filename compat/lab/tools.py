"""What the rest share: downloads, Hadoop's XML files, and ways to fail."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

COMPAT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("HAWSER_COMPAT_CACHE", Path.home() / ".cache/hawser-compat")).resolve()
HADOOP = f"{CACHE}/hadoop/*"
JAVA_HOME = os.environ.get("JAVA_HOME") or str(Path(shutil.which("java") or "/usr/bin/java").resolve().parents[1])
OPENS = "--add-opens=java.base/java.lang=ALL-UNNAMED"
PYPI = {"spark": "pyspark==4.3.0", "older-spark": "pyspark==3.5.6", "flink": "apache-flink-libraries==2.3.0"}
LOG4J = """log4j.rootLogger=INFO,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.PatternLayout
log4j.appender.err.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
"""
Settings = Mapping[str, object]
T = TypeVar("T")


class Wrong(Exception):
    """A step failed, or a result is not the right one."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


def until(look: Callable[[], T | None], what: str, seconds: float = 120) -> T:
    """Gives the first answer that is true. The time only guards against a hang."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        expect(time.monotonic() < deadline, f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return found


def install(name: str) -> Path:
    """Fills a folder of the cache from PyPI or from Maven, unless that has been done."""
    if not (CACHE / name).is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = f"{scratch}/{name}"
            if name in PYPI:
                options = ["-q", "--no-deps", "--no-compile", "--use-pep517", "--target", partial]
                command = [sys.executable, "-m", "pip", "install", *options, PYPI[name]]
            else:
                goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}", "-DincludeScope=runtime"]
                command = ["mvn", "-B", "-q", "-f", f"{COMPAT}/poms/{name}.xml", *goal]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
            expect(done.returncode == 0, f"cannot install {name}:\n{done.stdout}")
            os.rename(partial, CACHE / name)
    return CACHE / name


def configure(path: Path, settings: Settings) -> None:
    """Adds properties to one of Hadoop's files, where they override those before them."""
    root = ElementTree.fromstring(path.read_bytes() if path.exists() else "<configuration/>")
    for name, value in settings.items():
        row = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(row, "name").text = name
        ElementTree.SubElement(row, "value").text = str(value)
    path.write_bytes(ElementTree.tostring(root))


def defines(settings: Settings, flag: str = "-D") -> list[str]:
    return [f"{flag}{name}={value}" for name, value in settings.items()]
