"""How long a user waits before anything is learnt."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.bench import NARM, Bench, cost_of

# Until a worker of a Ray Train that has nothing to do is in its function. The cluster is started as ours is.
BARE_RAY = """
import pathlib, sys
from narm_dist.runtime.ray_cluster import connect, scratch_folder
with scratch_folder() as scratch, connect(2, scratch):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    mark = pathlib.Path(sys.argv[1])
    where = {"scaling_config": ScalingConfig(num_workers=2), "run_config": RunConfig(storage_path=scratch)}
    TorchTrainer(lambda: mark.touch(), **where).fit()
"""


def first_step(bench: Bench) -> None:
    def until_steps(*flags: Any) -> float:
        """The first report comes after 16 steps, whose own time is taken off."""
        dataset, started = bench.public("diginetica"), time.perf_counter()
        with bench.training(dataset, *flags) as training:
            assert training.wait_until("steps_total"), training.output()
            seconds, first = time.perf_counter() - started, training.metrics()
        return seconds - first["step_seconds_total"] / first["workers"] * (1 - 1 / first["steps_total"])

    def bare_ray(mark: Path) -> float:
        started = time.time()
        subprocess.run([sys.executable, "-c", BARE_RAY, mark], check=True, capture_output=True)
        return mark.stat().st_mtime - started

    board = bench.board
    board.show("narm --help: seconds", min(cost_of(NARM, "--help").seconds for _ in range(5)), at_most=0.3)
    torch = min(cost_of(sys.executable, "-c", "import os, torch; os._exit(0)").seconds for _ in range(3))
    board.show("Importing torch", torch)
    board.show(
        "  a local run's first step", min(until_steps() for _ in range(3)), at_most=round(torch + 2, 2)
    )
    board.show(
        "A bare Ray Train start with two workers",
        ray := min(bare_ray(bench.folder() / "mark") for _ in range(2)),
    )
    board.show(
        "  the first step with --workers 2",
        min(until_steps("--workers", 2) for _ in range(2)),
        at_most=round(ray + 3, 2),
    )
