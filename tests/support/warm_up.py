"""Fills Numba's cache and Python's, which every process of the suite would otherwise do for itself, all at once."""

import tempfile
from pathlib import Path

import narm_dist
from tests.support.datasets import chain_sessions, write_log

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = write_log(Path(folder, "log"), chain_sessions(300, 53))
        for loss in ("full", "sampled"):
            settings = {"loss.kind": loss, "train": {"epochs": 1, "device": "cpu"}, "metrics.port": "none"}
            narm_dist.load(narm_dist.train(log, Path(folder, loss), settings=settings), "cpu").warm_up()
