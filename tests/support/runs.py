"""Whole runs: through the command, interrupted, and opened afterwards."""

import io
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

import narm_dist
from narm_dist.cli.main import main
from narm_dist.training.position import Mark

NARM = [sys.executable, "-m", "narm_dist"]


def narm(*arguments, cwd=".", env=(), program=main):
    """A command in this process, which saves the seconds that importing torch takes."""
    with (
        chdir(cwd),
        mock.patch.dict(os.environ, env),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        ExitStack() as stack,
    ):
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        with pytest.raises(SystemExit) as ended:
            program(list(map(str, arguments)))
    if isinstance(status := ended.value.code, str):  # as the interpreter does
        status = stderr.write(f"{status}\n") and 1
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def table_of(run):
    return narm_dist.load(run, "cpu").scorer.table.shard


def checkpoints_of(run):
    """The complete ones, oldest first."""
    folders = [manifest.parent for manifest in Path(run).glob("checkpoints/*/checkpoint.json")]
    return sorted(folders, key=lambda folder: Mark.parse(folder.name))


def train_aloud(*arguments, **options):
    """Returns the run, and all its notes as one text."""
    events = []
    run = narm_dist.train(*arguments, report=events.append, **options)
    return run, "\n".join(event["text"] for event in events if "text" in event)


def train_until(pauses, *arguments, **options):
    """Trains, and fails at the given pause of the loop, without a last checkpoint."""
    seen = []

    def report(event):
        if event["kind"] == "progress" and event["name"].startswith(("epoch", "catch-up")):
            seen.append(event)
            if len(seen) == pauses:
                raise InterruptedError

    with pytest.raises(InterruptedError):
        narm_dist.train(*arguments, report=report, **options)
