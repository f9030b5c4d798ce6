"""Real jobs, for any cluster that speaks YARN's protocols. Each checks its own result."""

import json
import re
import shutil
import sys
import tarfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .job import JVM, WORDS, Job
from .tools import CACHE, HADOOP, JAVA_HOME, Settings, defines, expect

SPARK_JOB = """import json, os, sys, time
from pyspark import SparkContext
sc = SparkContext()
def executors():
    return sc._jsc.sc().getExecutorMemoryStatus().size() - 1
counts = sc.textFile(sys.argv[1], 4).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b, 2).collectAsMap()
while sc.getConf().get("spark.dynamicAllocation.enabled") == "true" and executors():
    time.sleep(0.2)  # The job ends only once it has given every executor back.
with open(sys.argv[2], "w") as out:
    json.dump({"counts": counts, "arguments": sys.argv[3:], "lib": os.environ.get("LIB"), "cwd": os.getcwd()}, out)
sc.stop()
"""
# Each of these is changed by one shell too many, or one too few.
AWKWARD_ARGUMENTS = ["a b", "it's", '"q"', "$HOME", "a\\b"]
COUNTED = "".join(f"{word}\t{count}\n" for word, count in sorted(Counter(WORDS).items()))


def parts(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("part-*"))]


def await_success(job: Job) -> None:
    """For clients that leave as soon as the application runs."""
    app = re.findall(r"Submitted application (application_\w+)", job.log.read_text())
    expect(app, f"the client named no application; see {job.log}")
    ends = r"Final-State : (SUCCEEDED|FAILED|KILLED|ENDED)"
    while not (ended := re.search(ends, job.yarn("application", "-status", app[0]))):
        time.sleep(0.5)
    expect(ended[1] == "SUCCEEDED", f"the application ended as {ended[1]}; see {job.log}")


def shell(job: Job, containers: int = 4, first: str = "", more: dict[str, object] | None = None) -> None:
    """`first` is a script that each container runs before its work. `more` are options."""
    job.out.mkdir()
    classpath = f"{HADOOP}:{CACHE}/shell/*"
    job.configure("yarn-site.xml", {"yarn.application.classpath": f"{job.conf}:{classpath}"})
    (job.dir / "task.sh").write_text(f'{first}\necho "$GREETING $(wc -l < words)" > {job.out}/part-$CONTAINER_ID\n')
    options = {
        "-jar": next(CACHE.glob("hadoop/*distributedshell*.jar")),
        "-shell_command": "sh task.sh",
        "-shell_env": "GREETING=hello",
        "-localize_files": f"{job.words},{job.dir}/task.sh",
        "-num_containers": containers,
        "-container_memory": 128,
        "-master_memory": 512,
        **(more or {}),
    }
    client = "org.apache.hadoop.yarn.applications.distributedshell.Client"
    job.java(client, *(word for pair in options.items() for word in pair), classpath=classpath)
    expect(parts(job.out) == [f"hello {len(WORDS)}\n".encode()] * containers, "each container should write a line")


def mapreduce_settings(job: Job) -> dict[str, object]:
    settings: dict[str, object] = {
        "mapreduce.framework.name": "yarn",
        "mapreduce.application.classpath": f"{job.conf},{HADOOP}",
        "fs.file.impl.disable.cache": "true",  # Else TeraSort's tasks seek their partition list in the client's folder.
        "mapreduce.job.maps": 2,
        "mapreduce.job.reduces": 2,
        "mapreduce.task.io.sort.mb": 16,
        "mapreduce.client.completion.pollinterval": 250,
        "yarn.app.mapreduce.am.staging-dir": job.dir / "staging",
        "yarn.app.mapreduce.am.resource.mb": 512,
        "yarn.app.mapreduce.am.command-opts": f"-Xmx300m {JVM}",
        "yarn.app.mapreduce.am.env": f"JAVA_HOME={JAVA_HOME}",
    }
    for task in ["map", "reduce"]:
        own = {"memory.mb": 512, "java.opts": f"-Xmx300m {JVM}", "env": f"JAVA_HOME={JAVA_HOME}"}
        settings |= {f"mapreduce.{task}.{name}": value for name, value in own.items()}
    return settings


def terasort(job: Job) -> None:
    rows, data, report = 100_000, job.dir / "data", job.dir / "report"
    for step, source, target in [("Gen", rows, data), ("Sort", data, job.out), ("Validate", job.out, report)]:
        job.java(f"org.apache.hadoop.examples.terasort.Tera{step}", *defines(mapreduce_settings(job)), source, target)
    unsorted, halves = b"".join(parts(data)), parts(job.out)
    records = sorted(unsorted[i : i + 100] for i in range(0, len(unsorted), 100))
    expect(len(records) == rows and b"".join(records) == b"".join(halves), "the output is not the sorted input")
    expect(len(halves) == 2 and all(halves), "two reducers should each have written rows")
    expect(b"".join(parts(report)).split()[::2] == [b"checksum"], "TeraValidate reported errors")


def wordcount(job: Job, more: Settings | None = None, classpath: str = HADOOP) -> None:
    settings = defines({**mapreduce_settings(job), **(more or {})})
    job.java("org.apache.hadoop.examples.WordCount", *settings, job.words, job.out, classpath=classpath)
    expect("".join(sorted(b"".join(parts(job.out)).decode().splitlines(True))) == COUNTED, "wrong word counts")


def uber(job: Job) -> None:
    wordcount(job, {"mapreduce.job.ubertask.enable": "true", "mapreduce.job.reduces": 1})
    expect("running in uber mode : true" in job.log.read_text(), "it did not run inside its master")


def two_mapreduces(job: Job) -> None:
    """The older one is shipped as an archive, which is how a site keeps several."""
    older, archive = Job(job.dir, job.conf), job.dir / "older.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(CACHE / "older-mapreduce", "lib")
    shipped = {
        "mapreduce.application.framework.path": f"{archive.as_uri()}#framework",
        "mapreduce.application.classpath": f"{older.conf},$PWD/framework/lib/*",
    }
    with ThreadPoolExecutor() as threads:
        other = threads.submit(wordcount, older, shipped, f"{CACHE}/older-mapreduce/*")
        wordcount(job)
        other.result()


def spark_submit(job: Job, package: str, mode: str, more: Settings, program: str, *args: object) -> None:
    home = CACHE / package / "pyspark"
    settings: dict[str, object] = {
        "spark.yarn.jars": f"local:{home}/jars/*",
        "spark.yarn.populateHadoopClasspath": "false",
        "spark.yarn.stagingDir": job.dir.as_uri(),
        "spark.yarn.maxAppAttempts": job.attempts,
        "spark.yarn.appMasterEnv.JAVA_HOME": JAVA_HOME,
        "spark.yarn.appMasterEnv.LIB": "$PWD/lib",
        "spark.executorEnv.JAVA_HOME": JAVA_HOME,
        "spark.pyspark.python": sys.executable,
        "spark.ui.port": 0,
        **more,
    }
    for role in ["driver", "executor", "yarn.am"]:
        settings |= {f"spark.{role}.memory": "512m", f"spark.{role}.extraJavaOptions": JVM}
    (job.dir / "program.py").write_text(program)
    submit = [home / "bin/spark-submit", "--master", "yarn", "--deploy-mode", mode, *defines(settings, "--conf=")]
    job.run(*submit, job.dir / "program.py", *args, env={"SPARK_HOME": home})


def spark(job: Job, package: str, mode: str, more: Settings) -> None:
    spark_submit(job, package, mode, more, SPARK_JOB, job.words.as_uri(), job.out, *AWKWARD_ARGUMENTS)
    result = json.loads(job.out.read_text())
    expect(result["counts"] == Counter(WORDS), "wrong word counts")
    expect(result["arguments"] == AWKWARD_ARGUMENTS, f"the driver was given {result['arguments']}")
    expect(mode == "client" or result["lib"] == f"{result['cwd']}/lib", f"$PWD/lib became {result['lib']}")


def spark_cluster(job: Job, package: str = "spark") -> None:
    spark(job, package, "cluster", {"spark.executor.instances": 2})


def spark_client(job: Job) -> None:
    dynamic = {
        "enabled": "true",
        "initialExecutors": 0,
        "maxExecutors": 2,
        "executorIdleTimeout": "2s",
        "shuffleTracking.enabled": "true",
        "shuffleTracking.timeout": "2s",
    }
    spark(job, "spark", "client", {f"spark.dynamicAllocation.{name}": value for name, value in dynamic.items()})


def flink(job: Job) -> None:
    home = CACHE / "flink/pyflink"
    settings: Settings = {
        "parallelism.default": 2,
        "jobmanager.memory.process.size": "768m",
        "taskmanager.memory.process.size": "1024m",
        "yarn.application-attempts": job.attempts,
        "restart-strategy.type": "exponential-delay" if job.attempts > 1 else "none",
        "yarn.staging-directory": job.dir.as_uri(),
        "env.java.opts.all": f"{JVM} --add-opens=java.base/java.util=ALL-UNNAMED",
        "containerized.master.env.JAVA_HOME": JAVA_HOME,
        "containerized.taskmanager.env.JAVA_HOME": JAVA_HOME,
    }
    job.configure("yarn-site.xml", {"yarn.application.classpath": f"{job.conf},{HADOOP}"})
    (job.conf / "config.yaml").write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
    (job.conf / "log4j.properties").write_text(
        "rootLogger.level=INFO\nrootLogger.appenderRef.err.ref=err\nappender.err.name=err\nappender.err.type=CONSOLE\n"
    )
    # Flink's package on PyPI has neither its scripts nor its examples.
    client = [f"-Dlog4j.configurationFile={job.conf}/log4j.properties", "org.apache.flink.client.cli.CliFrontend"]
    program = ["-c", "FlinkCount", job.compile("FlinkCount", f"{home}/lib/*"), job.words.as_uri(), job.out.as_uri()]
    env = {"FLINK_CONF_DIR": job.conf, "FLINK_LIB_DIR": home / "lib"}
    job.java(*client, "run", "-t", "yarn-application", *program, classpath=f"{home}/lib/*:{HADOOP}", env=env)
    await_success(job)
    counts = sorted(f"({word},{count})" for word, count in Counter(WORDS).items())
    expect(sorted(b"".join(parts(job.out)).decode().split()) == counts, "wrong word counts")


def tez(job: Job) -> None:
    classpath = f"{HADOOP}:{CACHE}/tez/*"
    settings: dict[str, object] = {
        "tez.ignore.lib.uris": "true",
        "tez.cluster.additional.classpath.prefix": f"{job.conf}:{classpath}",
        "tez.staging-dir": job.dir / "staging",
        "tez.am.tez-ui.webservice.enable": "false",
        "tez.runtime.io.sort.mb": 16,
        "tez.runtime.optimize.local.fetch": "false",
    }
    for role in ["am", "task"]:
        own = {"resource.memory.mb": 512, "launch.cmd-opts": f"-Xmx300m {JVM}", "launch.env": f"JAVA_HOME={JAVA_HOME}"}
        settings |= {f"tez.{role}.{name}": value for name, value in own.items()}
    job.java("org.apache.tez.examples.OrderedWordCount", *defines(settings), job.words, job.out, 2, classpath=classpath)
    in_order = "".join(f"{word}\t{count}\n" for word, count in Counter(WORDS).items())
    expect(b"".join(parts(job.out)).decode() == in_order, "wrong word counts, or the wrong order")


def twill(job: Job) -> None:
    job.out.mkdir()
    classpath = f"{CACHE}/twill/*"
    job.configure("yarn-site.xml", {"yarn.application.classpath": job.conf, "twill.log.collection.enabled": "false"})
    # Twill's master looks for its configuration only in the node's $HADOOP_CONF_DIR, which may not be set.
    options, jar = f"{JVM} -Xbootclasspath/a:{job.conf}", job.compile("TwillHello", classpath, release=8)
    token = {"HADOOP_TOKEN_FILE_LOCATION": job.token_file} if job.token_file.exists() else {}
    job.java("TwillHello", job.out, options, classpath=f"{jar}:{classpath}", env=token)
    expect(parts(job.out) == [b"hello 0", b"hello 1"], "two instances should each have written a line")


def samza(job: Job) -> None:
    job.out.mkdir()
    classpath = f"{job.compile('SamzaCount', f'{CACHE}/samza/*')}:{CACHE}/samza/*"
    package = job.dir / "package"
    (package / "bin").mkdir(parents=True)
    java = f"{JAVA_HOME}/bin/java -Xmx300m {JVM} -Dout={job.out} -cp '{job.conf}:{classpath}'"
    runners = {"jc": "clustermanager.ClusterBasedJobCoordinator", "container": "runtime.LocalContainer"}
    for script, runner in runners.items():
        path = package / f"bin/run-{script}.sh"
        path.write_text(f"#!/bin/sh\nexec {java} org.apache.samza.{runner}Runner\n")
        path.chmod(0o755)
    settings: Settings = {
        "app.name": "count",
        "job.factory.class": "org.apache.samza.job.yarn.YarnJobFactory",
        "job.config.loader.factory": "org.apache.samza.config.loaders.PropertiesConfigLoaderFactory",
        "job.config.loader.properties.path": job.dir / "job.properties",
        "job.container.count": 2,
        "job.jmx.enabled": "false",
        "job.default.system": "lab",
        "systems.lab.samza.factory": "SamzaCount",
        "task.class": "SamzaCount",
        "task.inputs": "lab.numbers",
        "cluster-manager.container.memory.mb": 512,
        "yarn.am.container.memory.mb": 512,
        "yarn.package.path": Path(shutil.make_archive(str(package), "gztar", package)).as_uri(),
    }
    (job.dir / "job.properties").write_text("\n".join(defines(settings, "")))
    job.java("org.apache.samza.runtime.ApplicationRunnerMain", *defines(settings, "--config="), classpath=classpath)
    await_success(job)
    expect(parts(job.out) == [b"5050"] * 2, "two tasks should each have written a sum")


@dataclass
class Recipe:
    run: Callable[[Job], None]
    # What it needs from the cache, besides Hadoop.
    package: str = "hadoop"


RECIPES = {
    "shell": Recipe(shell, "shell"),
    "shell-50": Recipe(lambda job: shell(job, 50), "shell"),
    "wordcount": Recipe(wordcount),
    "terasort": Recipe(terasort),
    "uber": Recipe(uber),
    "two-mapreduces": Recipe(two_mapreduces, "older-mapreduce"),
    "spark-cluster": Recipe(spark_cluster, "spark"),
    "spark-client": Recipe(spark_client, "spark"),
    "older-spark": Recipe(lambda job: spark_cluster(job, "older-spark"), "older-spark"),
    "flink": Recipe(flink, "flink"),
    "tez": Recipe(tez, "tez"),
    "twill": Recipe(twill, "twill"),
    "samza": Recipe(samza, "samza"),
}
