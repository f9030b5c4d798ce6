"""A real S3 server on loopback: SeaweedFS."""

import json
import os
import secrets
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .tools import CACHE, expect, until
from .yarn import free_ports, listens


class S3:
    """The key `node` may do anything in the bucket `logs`, `user` may read `data`, and anyone may read `open`."""

    def __init__(self, port: int, filer_port: int) -> None:
        self.endpoint, self.buckets = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{filer_port}/buckets"
        self.secrets = {name: secrets.token_hex(16) for name in ["node", "user"]}

    def ask(self, path: str, method: str = "GET", content: bytes | None = None) -> bytes:
        """By the server's own interface, which needs no key."""
        headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
        request = urllib.request.Request(f"{self.buckets}/{path}", content, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return bytes(reply.read())

    def put(self, path: str, content: bytes) -> None:
        """The server's parts are still finding each other after its ports open, and until then a write can fail."""

        def is_stored() -> bool:
            with suppress(OSError):
                self.ask(path, "PUT", content)
                return True
            return False

        until(is_stored, f"SeaweedFS to take {path}")

    def names(self, folder: str) -> list[str]:
        with suppress(OSError):
            return [it["FullPath"].rpartition("/")[2] for it in json.loads(self.ask(f"{folder}/"))["Entries"] or []]
        return []


def install_seaweedfs() -> Path:
    if not (CACHE / "seaweedfs").is_dir():
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            channel = ["--override-channels", "-c", "conda-forge"]
            command = ["micromamba", "create", "-q", "-y", "-p", f"{scratch}/it", *channel, "seaweedfs"]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
            expect(done.returncode == 0, f"cannot install SeaweedFS:\n{done.stdout}")
            os.rename(f"{scratch}/it", CACHE / "seaweedfs")
    return CACHE / "seaweedfs/bin/weed"


@contextmanager
def s3(root: Path) -> Iterator[S3]:
    root.mkdir()
    parts = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    it = S3(ports["s3.port"], ports["filer.port"])
    rights = {"node": ["Read:logs", "List:logs", "Write:logs"], "user": ["Read:data", "List:data"]}
    keys = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": it.secrets[name]}], "actions": actions}
        for name, actions in rights.items()
    ]
    (root / "s3.json").write_text(json.dumps({"identities": [*keys, {"name": "anonymous", "actions": ["Read:open"]}]}))
    options = {
        "dir": root,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "filer.localSocket": root / "filer.sock",
        "s3": "true",
        "s3.config": root / "s3.json",
        "s3.localSocket": root / "s3.sock",
        "s3.port.iceberg": 0,
        **ports,
    }
    command = [str(install_seaweedfs()), "server", *(f"-{name}={value}" for name, value in options.items())]
    with (root / "weed.log").open("wb") as log:
        server = subprocess.Popen(command, cwd=root, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        until(lambda: listens(ports["s3.port"]), f"SeaweedFS; see {root}/weed.log")
        yield it
    finally:
        server.kill()
        server.wait()
        for part in ["master", "volume", "filer", "s3"]:
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
