"""Runs a job on Ray from a driver process of its own.

That keeps Ray's signal handlers, settings and chatter out of the caller, and ends the job when the caller dies.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from upath import UPath

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError
from narm_dist.events import Report
from narm_dist.runtime.ray_cluster import cluster_address
from narm_dist.runtime.run_folder import RunFolder


def train_on_ray(
    config: Config, dataset: Dataset, run: RunFolder, workers: int | None, report: Report
) -> None:
    job = {
        "config": config.model_dump(),
        "data": str(dataset.folder),
        "run": str(run.path),
        "workers": workers,
    }
    environment = os.environ | {"RAY_ADDRESS": cluster_address() or "local"}
    listen, speak = os.pipe()
    command, failure = [sys.executable, "-P", "-m", "narm_dist.runtime.ray_driver", str(speak)], None
    with _appending(run.log) as log, os.fdopen(listen) as events:
        driver = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[speak],
            env=environment,
            start_new_session=True,
        )
        os.close(speak)
        assert driver.stdin is not None
        try:
            driver.stdin.write(json.dumps(job).encode() + b"\n")
            driver.stdin.flush()
            for event in map(json.loads, events):
                if event["kind"] == "failure":
                    failure = failure or event["text"]
                else:
                    report(event)
        finally:
            driver.stdin.close()  # its signal to stop
            driver.wait()
    if failure or run.metrics() is None:
        raise NarmError(failure or f"Training on Ray stopped unexpectedly. The details are in {run.log}.")


@contextmanager
def _appending(path: UPath) -> Iterator[IO[bytes]]:
    """A real file, which a child process can write to."""
    if not path.protocol:
        with path.open("ab") as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:
        try:
            yield file
        finally:
            file.seek(0)
            with path.open("ab") as remote:
                remote.write(file.read())
