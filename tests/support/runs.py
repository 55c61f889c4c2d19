"""Whole runs: through the command, interrupted, and opened afterwards."""

import subprocess
import sys
from pathlib import Path

import pytest

import narm_dist
from narm_dist.training.position import Mark

NARM = [sys.executable, "-m", "narm_dist"]


def narm(*arguments, **options):
    return subprocess.run([*NARM, *map(str, arguments)], capture_output=True, text=True, **options)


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
