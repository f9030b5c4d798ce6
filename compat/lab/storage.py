"""Checks of files and logs in HDFS and S3, and of Spark's shuffle service."""

import getpass
import hashlib
import json
import os
import random
import re
import signal
import socket
import ssl
import subprocess
import tarfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch

from .hawser import Hawser, hawser
from .hdfs import URL, Hdfs, hdfs
from .job import WORDS, YARN_CLI, Job
from .recipes import COUNTED, mapreduce_settings, spark_submit
from .s3 import s3
from .tools import CACHE, HADOOP, Settings, configure, defines, expect, install, until
from .yarn import free_ports

USER = getpass.getuser()
# Where the second and third nodes are. The first has no DataNode.
DATA_HOSTS = ["127.0.0.2", "127.0.0.3"]
COUNT_JOB = """import json, sys
from pyspark import SparkContext
sc = SparkContext()
counts = sc.textFile(sys.argv[1], 4).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b, 2)
counts.map(json.dumps).saveAsTextFile(sys.argv[2])
print("counted", counts.count(), "words")
"""
SHUFFLE_JOB = """import json, os, sys, time
from pyspark import SparkContext
sc, folder = SparkContext(), sys.argv[1]
def note(numbers):
    with open(folder + "/maps", "a") as out:
        print(os.environ["CONTAINER_ID"], file=out)
    return ((n % 10, n) for n in numbers)
sums = sc.range(1000, numSlices=4).mapPartitions(note).reduceByKey(lambda a, b: a + b, 2)
for round in range(3):
    with open(f"{folder}/sums-{round}", "w") as out:
        json.dump(sorted(sums.values().collect()), out)
    while round < 2 and not os.path.exists(f"{folder}/go-on-{round}"):
        time.sleep(0.1)
sc.stop()
"""


def options(settings: Settings) -> list[str]:
    return [word for setting in defines(settings, "") for word in ["--set", setting]]


def command(cluster: Hawser, *args: object) -> subprocess.CompletedProcess[str]:
    """With its output as people see it."""
    words = [word for word in cluster.command(*args) if word != "--json"]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)


def expect_output(cluster: Hawser, output: str, *args: object) -> None:
    done = command(cluster, *args)
    expect((done.returncode, done.stdout) == (0, output), f"{args} gave {done.stdout[:200]!r}: {done.stderr}")


def expect_failure(cluster: Hawser, cause: str, *args: object) -> None:
    done = command(cluster, *args)
    expect(done.returncode == 1 and re.search(cause, done.stderr), f"{args} should say {cause}: {done.stderr}")


def expect_logs_outlive_node(cluster: Hawser, is_collected: Callable[[str], bool]) -> str:
    """Of several parts, as S3 takes them. Gives the application."""
    lines = 2_000_000
    app = str(cluster.ask("run", "--detach", "seq", lines)["id"])
    cluster.ask("app", "wait", app)
    until(lambda: is_collected(app), "the logs to be collected")
    node = cluster.ask("app", "status", app)["containers"][-1]["node"]
    os.kill(cluster.pid(node), signal.SIGKILL)
    expect_output(cluster, "".join(f"{n}\n" for n in range(1, lines + 1)), "logs", app)
    expect_output(cluster, f"{lines - 1}\n{lines}\n", "logs", "--tail", 2, app)
    cluster.dev("start", node)
    return app


def nodes_used(cluster: Hawser, app: str) -> int:
    return len({it["node"] for it in cluster.ask("app", "status", app)["containers"]})


def yarn_logs(job: Job, app: str, *args: object) -> str:
    return job.java(f"{YARN_CLI}.LogsCLI", "-applicationId", app, *args)


@contextmanager
def on_hdfs(binary: Path, root: Path, *more: str) -> Iterator[tuple[Hawser, Hdfs, Job]]:
    # Hadoop looks up the name of every address. With this file, no JVM asks a name server.
    (root / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    with (
        patch.dict(os.environ, JAVA_TOOL_OPTIONS=f"-Djdk.net.hosts.file={root}/hosts"),
        hdfs(root / "hdfs", DATA_HOSTS) as files,
    ):
        settings = {"hadoop.conf-dir": files.conf, "log-store": f"{URL}/logs", "inherit-env": "JAVA_TOOL_OPTIONS"}
        with hawser(binary, root / "cluster", "--nodes", 3, *options(settings), *more) as cluster:
            # Before any node has joined by its first address.
            cluster.dev("down")
            for number, host in enumerate(DATA_HOSTS, 2):
                file = cluster.dir / f"node-{number}.toml"
                file.write_text(re.sub(r'(?m)^(listen = ")127.0.0.1', rf"\g<1>{host}", file.read_text()))
            cluster.dev("up")
            files.shell("-chmod", 1777, "/")
            cluster.ask("hadoop-conf", root / "site", "--logs", f"{URL}/logs", env={"HOME": str(root)})
            job = Job(root, root / "site", seconds=600)
            job.env |= {"HOME": root}
            job.configure("hdfs-site.xml", files.settings)
            job.configure("core-site.xml", {"fs.defaultFS": URL})
            yield cluster, files, job


def is_in_hdfs(cluster: Hawser, files: Hdfs, app: str) -> bool:
    listing = files.shell("-ls", "-R", "/")
    return len(re.findall(rf"(?m)^-rw-r----- +1 {USER} .*/{app}/[\d._]+$", listing)) == nodes_used(cluster, app)


def terasort_on_hdfs(binary: Path, root: Path) -> None:
    with on_hdfs(binary, root) as (cluster, files, job):
        rows, more = 50_000, {"yarn.app.mapreduce.am.staging-dir": "/staging", "dfs.blocksize": 1 << 20}
        settings = defines({**mapreduce_settings(job), **more})
        with cluster.leaders_killed(every=5):
            for step, source, target in [("Gen", rows, "/data"), ("Sort", "/data", "/out")]:
                job.java(f"org.apache.hadoop.examples.terasort.Tera{step}", *settings, source, target)
        files.shell("-get", "/data", "/out", job.dir)
        unsorted, result = (
            b"".join(map(Path.read_bytes, sorted(job.dir.glob(f"{it}/part-*")))) for it in ["data", "out"]
        )
        records = sorted(unsorted[at : at + 100] for at in range(0, len(unsorted), 100))
        expect(len(records) == rows and b"".join(records) == result, "the output is not the sorted input")
        maps = [re.findall(rf"{kind} map tasks=(\d+)", job.log.read_text())[-1:] for kind in ["Launched", "Data-local"]]
        expect(maps == [["6"], ["6"]], f"of six maps, {maps[0]} ran and {maps[1]} were beside their block")
        cluster.expect_undisturbed()

        app = max(it["id"] for it in cluster.applications())
        until(lambda: is_in_hdfs(cluster, files, app), "the logs to be collected")
        logs = yarn_logs(job, app)
        expect(logs.count("End of LogType:syslog\n") == 9 and "Final Counters" in logs, f"see {job.log}")


def as_an_account(binary: Path, root: Path) -> None:
    """As in production, containers cannot read what the agent can. So Hadoop's own jars come from HDFS too."""
    expect(os.geteuid() == 0, "it needs root")
    (root / "cluster").mkdir()
    for folder in [root, root / "cluster"]:
        folder.chmod(0o711)
    with tarfile.open(root / "hadoop.tar", "w") as tar:
        tar.add(CACHE / "hadoop", "lib")
    with on_hdfs(binary, root, *options({"run-as": "nobody"})) as (cluster, files, job):
        files.shell("-put", root / "hadoop.tar", job.words, "/")
        more = {
            "yarn.app.mapreduce.am.staging-dir": "/staging",
            "mapreduce.application.framework.path": f"{URL}/hadoop.tar#hadoop",
            "mapreduce.application.classpath": f"{files.conf},$PWD/hadoop/lib/*",
        }
        job.java("org.apache.hadoop.examples.WordCount", *defines(mapreduce_settings(job) | more), "/words", "/out")
        expect("".join(sorted(files.shell("-cat", "/out/part-*").splitlines(True))) == COUNTED, "wrong word counts")
        cluster.expect_undisturbed()
        owners = {it.owner() for it in cluster.dir.glob("node-*/logs/*/*/syslog")}
        expect(owners == {"nobody"}, f"the logs were written by {owners}")
        app = cluster.applications()[0]["id"]
        until(lambda: is_in_hdfs(cluster, files, app), "the logs to be collected")
        expect("Final Counters" in yarn_logs(job, app), f"see {job.log}")


def spark_on_hdfs(binary: Path, root: Path) -> None:
    jars = install("spark") / "pyspark/jars"
    with on_hdfs(binary, root) as (cluster, files, job):
        files.shell("-put", "-t", 4, jars, job.words, "/")
        settings = {
            "spark.yarn.jars": f"{URL}/jars/*",
            "spark.yarn.stagingDir": URL + "/",
            "spark.executor.instances": 2,
        }
        spark_submit(job, "spark", "cluster", settings, COUNT_JOB, "/words", "/out")
        counts = dict(map(json.loads, files.shell("-cat", "/out/part-*").splitlines()))
        expect(counts == Counter(WORDS), "wrong word counts")
        cluster.expect_undisturbed()
        app = cluster.applications()[0]["id"]
        until(lambda: is_in_hdfs(cluster, files, app), "the logs to be collected")
        expect("counted 100 words" in yarn_logs(job, app, "-log_files", "stdout"), f"see {job.log}")


def files_on_hdfs(binary: Path, root: Path) -> None:
    with on_hdfs(binary, root) as (cluster, files, job):
        content = random.Random(1).randbytes(5 << 20)
        (root / "lib/inner").mkdir(parents=True)
        (root / "lib/inner/a b").write_bytes(content)
        (root / "lib/empty").touch()
        files.shell("-Ddfs.blocksize=1048576", "-put", root / "lib", "/")
        both = [
            "run",
            "--file",
            f"{URL}/lib",
            "--file",
            "hdfs:///lib/inner/a%20b#one",
            "md5sum",
            "one",
            "lib/inner/a b",
        ]
        digest = hashlib.md5(content).hexdigest()
        expect_output(cluster, f"{digest}  one\n{digest}  lib/inner/a b\n", *both)
        expect_failure(cluster, "/nothing.*not found", "run", "--file", f"{URL}/nothing", "true")
        files.fail_over()
        expect_output(cluster, f"{digest}  one\n{digest}  lib/inner/a b\n", *both)
        app = expect_logs_outlive_node(cluster, lambda app: is_in_hdfs(cluster, files, app))
        expect("\n1999999\n2000000\n" in yarn_logs(job, app, "-size", -100), f"see {job.log}")

        # The submitter is not the superuser of this one.
        with patch.dict(os.environ, HADOOP_USER_NAME="keeper"), hdfs(root / "other") as other:
            other.shell("-put", root / "lib", "/")
            other.shell("-chmod", 600, "/lib/inner/a b")
            url = f"hdfs://{other.settings['dfs.namenode.rpc-address.lab.nn1']}/lib"
            expect_output(cluster, "", "run", "--file", f"{url}/empty", "cat", "empty")
            expect_failure(cluster, f"Permission denied: user={USER}", "run", "--file", url, "true")


def files_on_s3(binary: Path, root: Path) -> None:
    with s3(root / "s3") as server:
        content = random.Random(1).randbytes(5 << 20)
        for path in ["data/lib/inner/a b", "open/one", "logs/private"]:
            server.put(path.replace(" ", "%20"), content)
        settings = {
            "s3-endpoint": server.endpoint,
            "log-store": "s3a://logs/all",
            "log-store-key-id": "node",
            "log-store-secret": server.secrets["node"],
            "log-store-retention": "20s",
        }
        with hawser(binary, root / "cluster", *options(settings)) as cluster:
            key = ["--env", "AWS_ACCESS_KEY_ID=user", "--env", f"AWS_SECRET_ACCESS_KEY={server.secrets['user']}"]
            digest = hashlib.md5(content).hexdigest()
            expect_output(cluster, f"{digest}  one\n", "run", "--file", "s3a://open/one", "md5sum", "one")
            inner = "lib/inner/a b"
            expect_output(cluster, f"{digest}  {inner}\n", "run", *key, "--file", "s3a://data/lib", "md5sum", inner)
            expect_failure(cluster, "no such key", "run", *key, "--file", "s3a://data/nothing", "true")
            # Neither the node's key nor an earlier application's copy serves one who has no right.
            for url, its_key in [("logs/private", []), ("logs/private", key), ("data/lib", [])]:
                expect_failure(cluster, "access is denied", "run", *its_key, "--file", f"s3a://{url}", "true")

            def collected(app: str) -> list[str]:
                return server.names(f"logs/all/{USER}/bucket-logs-tfile/{app[-4:]}/{app}")

            app = expect_logs_outlive_node(cluster, lambda app: len(collected(app)) == nodes_used(cluster, app))
            until(lambda: not collected(app), "old logs to be removed")
            expect("private" in server.names("logs"), "something else was removed too")


def files_by_https(binary: Path, root: Path) -> None:
    key, certificate = root / "key.pem", root / "certificate.pem"
    facts = ["-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", str(key), "-out", str(certificate)]
    subprocess.run([*make, *facts], capture_output=True, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    class Site(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            moved = f"302 Found\r\nLocation: http://127.0.0.1:{site.server_port}/file"
            status = moved if self.path == "/moved" else "200 OK"
            self.wfile.write(f"HTTP/1.0 {status}\r\nContent-Length: 8\r\n\r\ncontent\n".encode())

    with HTTPServer(("127.0.0.1", 0), Site) as site, hawser(binary, root / "cluster") as cluster:
        site.socket = tls.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url, trust = f"https://127.0.0.1:{site.server_port}", f"--env=SSL_CERT_FILE={certificate}"
        expect_output(cluster, "content\n", "run", trust, "--file", f"{url}/file", "cat", "file")
        expect_failure(cluster, "certificate", "run", "--file", f"{url}/file", "true")
        expect_failure(cluster, "from https: to http:", "run", trust, "--file", f"{url}/moved", "true")
        site.shutdown()


def yarn_logs_command(binary: Path, root: Path) -> None:
    store = root / "store"
    with hawser(binary, root / "cluster", *options({"log-store": store, "log-store-interval": "1s"})) as cluster:
        job = Job(root, cluster.conf)
        job.configure("yarn-site.xml", {"yarn.nodemanager.remote-app-log-dir": store.as_uri()})
        script = f"echo early é; echo warning >&2; until test -e {root}/end; do sleep 0.1; done; echo late"
        app = cluster.ask("run", "--detach", "sh", "-c", script)["id"]
        until(lambda: any(b"early" in it.read_bytes() for it in store.glob("*/*/*/*/*[0-9]")), "a first collection")
        logs = yarn_logs(job, app)
        expect("early é\n" in logs and "warning\n" in logs, f"see {job.log}")
        logs = yarn_logs(job, app, "-log_files", "stdout", "-size", -3)
        expect("é\n" in logs and "early" not in logs and "warning" not in logs, f"see {job.log}")
        (root / "end").touch()
        cluster.ask("app", "wait", app)
        until(lambda: any(b"late" in it.read_bytes() for it in store.glob("*/*/*/*/*[0-9]")), "the last collection")
        logs = yarn_logs(job, app)
        expect([logs.count(it) for it in ["early é\n", "warning\n", "late\n"]] == [1, 1, 1], f"see {job.log}")


def service_jvm(cluster: Hawser) -> int | None:
    """The process that holds the lock of the node's services."""
    lock = (cluster.dir / "node-1/services/lock").resolve()
    inputs = Path("/proc").glob("[0-9]*/fd/0")
    return next((int(it.parts[2]) for it in inputs if os.path.realpath(it) == str(lock)), None)


def spark_shuffle(binary: Path, root: Path) -> None:
    """Its maps run once, though their executors go, the agent and the leader restart, and the service's JVM is killed."""
    install("older-spark")
    (root / "site").mkdir()
    own = {"spark.shuffle.service.port": free_ports(1)[0], "spark.authenticate": "true"}
    configure(root / "site/yarn-site.xml", own)
    settings = {
        "hadoop.services": "spark_shuffle",
        "hadoop.service-classpath": f"{install('spark-shuffle')}/*,{HADOOP}",
        "hadoop.conf-dir": root / "site",
    }
    with hawser(binary, root / "cluster", "--nodes", 1, *options(settings)) as cluster, ThreadPoolExecutor() as threads:
        job = Job(root, cluster.conf)
        dynamic = {
            "enabled": "true",
            "maxExecutors": 1,
            "executorIdleTimeout": "1s",
            "shuffleTracking.enabled": "false",
        }
        spark = {f"spark.dynamicAllocation.{name}": value for name, value in dynamic.items()}
        spark |= {**own, "spark.shuffle.service.enabled": "true"}
        running = threads.submit(spark_submit, job, "older-spark", "client", spark, SHUFFLE_JOB, job.dir)

        def await_no_executor(sums: str) -> None:
            def is_idle() -> bool:
                return (job.dir / sums).exists() and (job.dir / sums).stat().st_size > 0 and containers() == 1

            until(lambda: running.done() or is_idle(), "the executor to be removed")
            expect(not running.done(), f"Spark ended early; see {job.log}")

        def containers() -> int:
            return int(cluster.ask("node", "list")[0]["containers"])

        try:
            await_no_executor("sums-0")
            first = until(lambda: service_jvm(cluster), "the service's JVM")
            os.kill(cluster.pid("node-1"), signal.SIGKILL)
            cluster.fail_over()
            cluster.dev("up")
            (job.dir / "go-on-0").touch()
            await_no_executor("sums-1")
            expect(service_jvm(cluster) == first, "the agent's restart disturbed the service")
            os.kill(first, signal.SIGKILL)
            until(lambda: service_jvm(cluster) not in [None, first], "another JVM")
        finally:
            for number in range(2):
                (job.dir / f"go-on-{number}").touch()
        running.result()
        sums = [json.loads((job.dir / f"sums-{number}").read_text()) for number in range(3)]
        expect(sums == [[sum(range(key, 1000, 10)) for key in range(10)]] * 3, f"the sums are {sums}")
        expect(len((job.dir / "maps").read_text().split()) == 4, "a map was run again")
        expect(len(cluster.applications()[0]["containers"]) >= 4, "each round should have had a new executor")
        until(lambda: not list(cluster.dir.glob("node-1/services/known/*")), "the service to forget the application")
    expect(not service_jvm(cluster), "`dev down` left the service's JVM")


STORAGE_CHECKS = {
    "hdfs/terasort": terasort_on_hdfs,
    "hdfs/spark": spark_on_hdfs,
    "hdfs/files": files_on_hdfs,
    "account": as_an_account,
    "s3": files_on_s3,
    "https": files_by_https,
    "yarn-logs": yarn_logs_command,
    "spark-shuffle": spark_shuffle,
}
