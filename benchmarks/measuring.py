"""Timers, hardware limits, and a table of figures beside their targets."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

import narm_dist
from narm_dist.config import load_config
from narm_dist.data.arrangement import arrange
from narm_dist.data.dataset import Dataset
from narm_dist.runtime.forecast import trial_speed
from narm_dist.storage import locate
from narm_dist.training.choices import choose
from narm_dist.training.sizing import Hardware, Size


def seconds_each(work: Callable[[], object], repeats: int) -> float:
    """After one call to warm up."""
    work()
    _wait()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    _wait()
    return (time.perf_counter() - started) / repeats


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def product_rate(device: str, dtype: torch.dtype) -> float:
    """The best operations a second of a large matrix product on random data, by any route that torch has."""
    size, repeats = (2048, 3) if device == "cpu" else (8192, 20)
    left, right = torch.randn(2, size, size, device=device).to(dtype)
    routes: list[Callable[[], object]] = [lambda: left @ right.T]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        routes.append(lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""))
    return 2 * size**3 / min(seconds_each(route, repeats) for route in routes for _ in range(3))


@cache
def copy_rate() -> float:
    """Bytes a second that the CPU reads and writes, beyond its caches."""
    source, target = torch.ones(2, 1 << 26)
    return 8 * len(source) / seconds_each(lambda: target.copy_(source), 3)


def sized(preset: str, settings: dict[str, Any], dataset: Dataset) -> Size:
    items, hardware = dataset.known_items("validation"), Hardware.of(torch.device("cpu"))
    config = load_config(preset, {**settings, "train.device": "cpu"})
    return Size(choose(config, items, dataset.targets("train"), hardware, {})[0], items, hardware)


def step_speed(size: Size, dataset: Dataset) -> float:
    """Targets a second over some seconds of steps, with batch building."""
    with tempfile.TemporaryDirectory() as work:
        return trial_speed(size, arrange(dataset, locate(work), size.config.model.reading, splits=["train"]))


def steady_speed(epochs: list[dict[str, Any]]) -> float:
    """Targets a second after the first epoch, which also compiles and loads the kernels."""
    return sum(epoch["targets"] for epoch in epochs[1:]) / sum(epoch["seconds"] for epoch in epochs[1:])


def standard_split(data: Path, name: str, work: Path) -> Dataset:
    return narm_dist.prepare(data / name / "train.parquet", work / name, test=data / name / "test.parquet")


@dataclass
class Scoreboard:
    missed: list[str] = field(default_factory=list)

    def show(
        self, name: str, value: float, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        verdict = ""
        if at_least is not None or at_most is not None:
            met = value >= at_least if at_least is not None else value <= (at_most or 0)
            bound = f"at least {at_least:,}" if at_least is not None else f"at most {at_most:,}"
            verdict = f"  {'met' if met else 'MISSED'}: {bound}"
            self.missed += [name] * (not met)
        print(f"{name:<72}{value:>14,.{0 if value >= 1000 else 2}f}{verdict}", flush=True)

    def finish(self) -> None:
        if self.missed:
            raise SystemExit(f"Missed: {'; '.join(self.missed)}")
