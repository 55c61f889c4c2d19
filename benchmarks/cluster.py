"""The README's Ray job on three hosts, from logs on S3, with Prometheus scraping it.

python -m benchmarks.cluster --data FOLDER
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.hosts import ISOLATED, LOCAL_DISK, Host, make_hosts
from benchmarks.servers import ROOT, Seaweed, fetch, wait_for
from narm_dist.runtime.monitoring import USUAL_PORT
from narm_dist.storage import copy_file, locate, read_json

OUTSIDE = "10.77.0.254"  # where S3 and Prometheus are
PROMETHEUS_PORT = 9090
LEAST_RECALL, LEAST_MRR = 56.0, 20.3  # the default's targets on Diginetica


@dataclass(frozen=True)
class Site:
    """A head without CPUs, and two hosts of one CPU each."""

    head: Host

    def submit(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """`launch/train.py`, from a copy of the checkout that only the head has."""
        submit = "ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir", "checkout"
        command = self.head.command(*submit, "--", "python", "launch/train.py", *arguments)
        return subprocess.run(
            command, env=self.head.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    @staticmethod
    def most(metric: str) -> float:
        """The largest value that Prometheus has scraped."""
        query = urllib.parse.urlencode({"query": f"max(max_over_time({metric}[1h]))"})
        results = json.loads(fetch(PROMETHEUS_PORT, f"/api/v1/query?{query}") or "")["data"]["result"]
        return float(results[0]["value"][1]) if results else 0


@contextmanager
def site(folder: Path) -> Iterator[Site]:
    """The caller must run under ISOLATED, which also ends the servers."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask which cloud it is on
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    s3 = Seaweed(folder / "s3", OUTSIDE)
    for name in (
        "GLOO_SOCKET_IFNAME",
        "NCCL_SOCKET_IFNAME",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
        "RAY_ADDRESS",
    ):
        os.environ.pop(name, None)
    os.environ |= s3.environment | {
        "HOME": str(folder),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    head, *workers = make_hosts(3, folder, os.environ)
    shutil.copytree(ROOT / "launch", folder / head.name / "disk/checkout/launch")
    with s3, (folder / "log").open("w") as log:
        _start_prometheus(folder, head, log)
        _start_ray([head], ["--head", "--num-cpus=0", f"--temp-dir={LOCAL_DISK}/ray"], log)
        _start_ray(workers, [f"--address={head.address}:6379", "--num-cpus=1"], log)
        yield Site(head)


def _start_prometheus(folder: Path, head: Host, log: Any) -> None:
    config = (
        (ROOT / "cluster/prometheus.yml").read_text().replace("scrape_interval: 5s", "scrape_interval: 1s")
    )
    (folder / "prometheus.yml").write_text(
        config.replace(f"127.0.0.1:{USUAL_PORT}", f"{head.address}:{USUAL_PORT}")
    )
    shutil.copy(ROOT / "cluster/alerts.yml", folder)
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"
    listening = f"--web.listen-address=127.0.0.1:{PROMETHEUS_PORT}"
    subprocess.Popen(["prometheus", *flags, listening], cwd=folder, stderr=log)


def _start_ray(hosts: Sequence[Host], flags: list[str], log: Any) -> None:
    usual = "ray", "start", "--disable-usage-stats", f"--object-store-memory={1 << 29}"
    starts = [
        host.start(*usual, f"--node-ip-address={host.address}", *flags, stdout=log, stderr=log)
        for host in hosts
    ]
    if any([start.wait() for start in starts]):  # noqa: C419
        raise SystemExit(Path(log.name).read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each public set")
    data = parser.parse_args().data.absolute()
    if os.getpid() != 1:
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    from benchmarks.measuring import Scoreboard

    board = Scoreboard()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, site(Path(folder)) as cluster:
        for name in ("train.parquet", "test.parquet"):
            copy_file(locate(data / "diginetica" / name), locate(f"s3://shop/{name}"))
        started = time.perf_counter()
        job = cluster.submit(
            "s3://shop/train.parquet", "--test", "s3://shop/test.parquet", "--out", "s3://shop/run"
        )
        print(job.stdout)
        job.check_returncode()
        board.show("The whole job: seconds", time.perf_counter() - started)
        metrics = read_json(locate("s3://shop/run/metrics.json"), 1)
        board.show(
            "Workers that Prometheus saw",
            wait_for(lambda: cluster.most("narm_workers"), "a scrape"),
            at_least=2,
        )
        board.show("Targets/s", metrics["train"]["targets_per_second"])
        board.show("Recall@20", 100 * metrics["test"]["recall@20"], at_least=LEAST_RECALL)
        board.show("MRR@20", 100 * metrics["test"]["mrr@20"], at_least=LEAST_MRR)
    board.finish()


if __name__ == "__main__":
    main()
