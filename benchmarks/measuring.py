"""Timers, hardware limits, and a table of figures beside their targets."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import narm_dist
from narm_dist.data.dataset import Dataset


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
