"""Real servers on loopback, for the fault run and the tests: SeaweedFS for S3, and Ray nodes with Prometheus."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from narm_dist.runtime.ray_cluster import loopback_environment

ROOT = Path(__file__).parents[1]

# What `ray.cluster_utils` does to add a node. `ray start` adds none to a head on loopback.
NODE = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(node_manager_port=0, min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=None)
params = RayParams(gcs_address=sys.argv[1], num_cpus=1, object_store_memory=1 << 28, include_log_monitor=False, **ports)
print(Node(params, head=False).node_id, flush=True)
sys.stdin.read()
"""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for[Value](
    condition: Callable[[], Value], what: str, seconds: float = 120, every: float = 0.1
) -> Value:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(every)
    return value


def fetch(port: int, path: str, host: str = "127.0.0.1") -> str | None:
    """None if the server gives no good answer."""
    with (
        suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{host}:{port}{path}", timeout=10
        ) as answer,
    ):
        return answer.read().decode()
    return None


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Seaweed:
    """S3, with the empty bucket `shop`."""

    def __init__(self, folder: Path, address: str = "127.0.0.1") -> None:
        folder.mkdir()
        self.address = address
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        self.folder, self.ports = folder, dict(zip(names, free_ports(len(names)), strict=True))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}:{self.ports['s3.port']}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self) -> None:
        flags = f"-s3 -s3.port.iceberg=0 -ip={self.address} -ip.bind={self.address}"
        flags += " -master.telemetry=false -volume.max=0"
        flags += " -master.volumeSizeLimitMB=256 -master.peers=none -volume.preStopSeconds=0"
        ports = [f"-{name}={port}" for name, port in self.ports.items()]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                ["weed", "server", f"-dir={self.folder}", *flags.split(), *ports],
                env=os.environ | self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: fetch(self.ports["s3.port"], "/healthz", self.address) is not None, "SeaweedFS")

    def __enter__(self) -> Self:
        import s3fs

        self.start()
        url, region, key, secret, _ = self.environment.values()
        s3fs.S3FileSystem(False, url, key, secret, client_kwargs={"region_name": region}).mkdir("shop")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """cluster/local.sh as a head without CPUs, and two nodes of one CPU each."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        folder.mkdir()
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.log, self.nodes = folder / "log", dict[str, subprocess.Popen[str]]()
        self.ray_port, self.jobs_port, self.prometheus_port, self.metrics_port, self.client_port = free_ports(
            5
        )
        self.address = f"127.0.0.1:{self.ray_port}"
        self.environment = os.environ | loopback_environment() | environment
        self.environment |= {
            "HOME": str(folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_PORT": str(self.ray_port),
            "JOBS_PORT": str(self.jobs_port),
            "PROMETHEUS_PORT": str(self.prometheus_port),
            "METRICS_PORT": str(self.metrics_port),
        }

    def __enter__(self) -> Self:
        flags = [
            "--num-cpus=0",
            f"--object-store-memory={1 << 28}",
            f"--ray-client-server-port={self.client_port}",
        ]
        with self.log.open("ab") as log:
            command = [str(ROOT / "cluster" / "local.sh"), *flags]
            self.head = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        try:
            wait_for(lambda: "Ray runtime started" in self.log.read_text(), f"the head; see {self.log}")
            self.add_node()
            self.add_node()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        kill(process for node in self.nodes.values() for process in family(node.pid))
        head = family(self.head.pid)
        kill(head[1:])  # the script then tidies up
        with suppress(subprocess.TimeoutExpired):
            self.head.wait(10)
        kill(head)

    def add_node(self) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.log.open("ab") as log:
            node = subprocess.Popen(
                [sys.executable, "-c", NODE, self.address], env=self.environment, stderr=log, **pipes
            )
        name = node.stdout and node.stdout.readline().strip()
        assert name, f"No node started; see {self.log}"
        self.nodes[name] = node

    def kill_node(self, name: str) -> None:
        with self.nodes.pop(name) as node:
            kill(family(node.pid))

    def workers(self) -> list[psutil.Process]:
        return [process for node in self.nodes.values() for process in named("RayTrainWorker", node.pid)]

    def query(self, expression: str) -> list[dict[str, Any]]:
        """Asks Prometheus."""
        answer = fetch(self.prometheus_port, f"/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        return json.loads(answer)["data"]["result"] if answer else []


def named(name: str, pid: int) -> list[psutil.Process]:
    """Those of a process's family with this in their command line."""
    found = []
    for process in family(pid):
        with suppress(psutil.Error):
            found += [process] * (name in " ".join(process.cmdline()))
    return found
