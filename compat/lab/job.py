"""The scratch folder from which one job is run."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .tools import COMPAT, HADOOP, JAVA_HOME, LOG4J, OPENS, Settings, configure, expect

# The quick compiler and the simple collector make short-lived JVMs much cheaper.
JVM = f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC {OPENS}"
WORDS = [f"w{n}" for n in range(1, 101) for _ in range(n)]
YARN_CLI = "org.apache.hadoop.yarn.client.cli"


class Job:
    """Has an input file, its clients' log and its own copy of the configuration. Its containers use `file:` URLs."""

    def __init__(self, parent: Path, conf: Path, attempts: int = 1, seconds: float = 300) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="job-", dir=parent))
        self.conf, self.words, self.out, self.log = (self.dir / n for n in ["conf", "words", "out", "client.log"])
        self.attempts = attempts
        self.env: dict[str, object] = {"JAVA_HOME": JAVA_HOME, "HADOOP_CONF_DIR": self.conf, "YARN_CONF_DIR": self.conf}
        self.deadline = time.monotonic() + seconds
        # Where a development cluster has it. Hadoop 2.6 can be told only by a variable.
        self.token_file = conf.parent / "hadoop-token"
        shutil.copytree(conf, self.conf, copy_function=shutil.copyfile)
        (self.conf / "log4j.properties").write_text(LOG4J)
        self.words.write_text("\n".join(WORDS) + "\n")
        self.configure("core-site.xml", {"fs.defaultFS": "file:///"})

    def configure(self, file: str, settings: Settings) -> None:
        configure(self.conf / file, settings)

    def run(self, *command: object, env: Settings | None = None) -> str:
        """Gives what the command printed. Its errors go only to the log."""
        given = {**self.env, **(env or {})}
        with self.log.open("a") as log:
            done = subprocess.run(
                [str(word) for word in command],
                env={**os.environ, **{name: str(value) for name, value in given.items()}},
                cwd=self.dir,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                timeout=self.deadline - time.monotonic(),
                check=False,
            )
            log.write(done.stdout)
        expect(done.returncode == 0, f"a client exited with {done.returncode}; see {self.log}")
        return done.stdout

    def java_command(self, classpath: str = HADOOP) -> list[str]:
        # Some clients stage files in the user's home, which on file: is the real one.
        return [f"{JAVA_HOME}/bin/java", *JVM.split(), f"-Duser.home={self.dir}", "-cp", f"{self.conf}:{classpath}"]

    def java(self, *args: object, classpath: str = HADOOP, env: Settings | None = None) -> str:
        return self.run(*self.java_command(classpath), *args, env=env)

    def yarn(self, *args: object) -> str:
        """As the `yarn` script does."""
        own_class = {"node": "NodeCLI", "queue": "QueueCLI", "cluster": "ClusterCLI", "rmadmin": "RMAdminCLI"}.get(
            str(args[0])
        )
        return self.java(f"{YARN_CLI}.{own_class or 'ApplicationCLI'}", *args[1 if own_class else 0 :])

    def compile(self, name: str, classpath: str = HADOOP, release: int = 17) -> Path:
        lints = ["-Xlint:all,-path,-options,-classfile,-auxiliaryclass", "-Werror", "-proc:none"]
        where = ["-cp", classpath, "-sourcepath", COMPAT / "java", "-d", f"{name}-classes"]
        self.run(f"{JAVA_HOME}/bin/javac", "--release", release, *lints, *where, COMPAT / f"java/{name}.java")
        self.run(f"{JAVA_HOME}/bin/jar", "cf", f"{name}.jar", "-C", f"{name}-classes", ".")
        return self.dir / f"{name}.jar"

    def program(self, name: str, *args: object) -> str:
        """Runs one of our own Java programs, which use Hadoop's client."""
        jar = self.dir / f"{name}.jar"
        return self.java(name, *args, classpath=f"{jar if jar.exists() else self.compile(name)}:{HADOOP}")
