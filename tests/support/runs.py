"""Whole runs: through the command, interrupted, and opened afterwards."""

import subprocess
import sys

import pytest

import narm_dist

NARM = [sys.executable, "-m", "narm_dist"]


def narm(*arguments, **options):
    return subprocess.run([*NARM, *map(str, arguments)], capture_output=True, text=True, **options)


def table_of(run):
    return narm_dist.load(run, "cpu").scorer.table.shard


def train_until(pauses, *arguments, **options):
    """Trains, and presses Ctrl-C at the given pause of the loop."""
    seen = []

    def report(event):
        if event["kind"] == "progress" and event["name"].startswith(("epoch", "catch-up")):
            seen.append(event)
            if len(seen) == pauses:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        narm_dist.train(*arguments, report=report, **options)
