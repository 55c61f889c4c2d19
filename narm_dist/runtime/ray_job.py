"""Runs a job on Ray from a driver process of its own, and replaces that driver if it dies.

That keeps Ray's signal handlers, settings and chatter out of the caller, and ends the job when the caller dies.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from upath import UPath

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError, Stopped
from narm_dist.events import Report
from narm_dist.runtime.interrupts import Interrupts
from narm_dist.runtime.job import Job
from narm_dist.runtime.ray_cluster import cluster_address, keeping_working_folder, scratch_folder
from narm_dist.runtime.restarts import Restarts
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.storage import read_file, write_file

EXIT_SECONDS = 20  # for a driver to shut its Ray down


def train_on_ray(
    config: Config,
    dataset: Dataset,
    run: RunFolder,
    workers: tuple[int, int] | None,
    report: Report,
    interrupts: Interrupts,
) -> None:
    assert run.lease
    lease = run.lease.number, run.lease.token
    job = Job(config.model_dump(), str(dataset.folder), str(run.path), lease, workers)
    restarts = Restarts(config.recovery.restarts, str(run.log), report)
    with keeping_working_folder() as here, _appending(run.log) as log:
        while True:
            status = _drive(job, here, log, restarts.pass_on, interrupts)
            if run.metrics(config):
                return
            if status == 0 or interrupts.stop_asked():
                raise Stopped
            restarts.record("failure", f"The Ray driver ended unexpectedly, with status {status}.")


def _drive(job: Job, here: Path, log: IO[bytes], report: Report, interrupts: Interrupts) -> int:
    """Returns the driver's exit status. It takes a line on its input as a request to stop, and the end as an order."""
    listen, speak = os.pipe()
    with scratch_folder() as scratch:
        driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "narm_dist.runtime.ray_driver", str(speak), scratch],
            cwd=here,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[speak],
            env=os.environ | {"RAY_ADDRESS": cluster_address() or "local"},
            start_new_session=True,
            bufsize=0,
        )
        os.close(speak)
        orders = driver.stdin
        assert orders is not None

        def tell(line: str) -> None:
            with suppress(BrokenPipeError, ValueError):
                orders.write(f"{line}\n".encode())

        with os.fdopen(listen) as events:
            try:
                tell(json.dumps(job))
                interrupts.on_request = lambda: tell("stop")
                for event in (json.loads(line) for line in events if line.endswith("\n")):
                    if event["kind"] == "failure":
                        raise NarmError(event["text"])
                    report(event)
            finally:
                orders.close()
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(EXIT_SECONDS)
                driver.kill()
        return driver.wait()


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
            with suppress(OSError, NarmError):  # or it would hide the run's own error
                # Not s3fs's append mode: if opening fails, the half-made file hangs the interpreter's exit.
                write_file(path, (read_file(path) if path.exists() else b"") + file.read())
