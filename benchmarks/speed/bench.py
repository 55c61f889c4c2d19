"""What the parts share: data sets, the machine's rates, and ways to time a process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.command import Training
from benchmarks.family import prepared
from benchmarks.generated import Shop, generate
from benchmarks.measuring import Scoreboard, product_rate
from narm_dist.data.dataset import Dataset

NARM = Path(sys.executable).with_name("narm")


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def cost_of(*command: Any, environment: Mapping[str, str] | None = None) -> Cost:
    """Under GNU time, since a child's own peak would count what this process held when it forked."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started, words = (
            time.perf_counter(),
            ["time", "--format=%M", f"--output={peak.name}", *map(str, command)],
        )
        subprocess.run(words, env=environment, check=True, stdout=subprocess.DEVNULL)
        return Cost(time.perf_counter() - started, 1024 * int(peak.read()))


@cache
def limit(precision: str) -> float:
    return product_rate("cpu", torch.bfloat16 if precision == "bf16" else torch.float32)


@dataclass
class Bench:
    data: Path
    work: Path
    recbole: Path | None
    board: Scoreboard = field(default_factory=Scoreboard)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def public(self, name: str) -> Dataset:
        return prepared(self.data, name, self.work)

    def generated(self, shop: Shop, targets: int, test: int = 1000, validation: int = 0) -> Dataset:
        folder = self.work / f"{shop}-{targets}-{test}-{validation}"
        return Dataset.open(folder) if folder.exists() else generate(folder, shop, targets, test, validation)

    def training(self, dataset: Dataset, *flags: Any, threads: int | None = None) -> Training:
        out, environment = self.folder(), os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        return Training(
            [dataset.folder, "--out", out / "run", *flags], {"train.device": "cpu"}, out / "log", environment
        )
