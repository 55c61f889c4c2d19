"""Checks the GPU path, then times it beside the usual NARM and the card's own limits.

python -m benchmarks.gpu --data FOLDER
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

import narm_dist
from benchmarks.generated import generate
from benchmarks.measuring import Scoreboard, product_rate, seconds_each, standard_split, steady_speed
from benchmarks.usual_narm import usual_speed
from narm_dist.config import Config, load_config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.data.popularity import Popularity
from narm_dist.evaluation.metrics import evaluate
from narm_dist.events import ignore
from narm_dist.parallel.group import Group
from narm_dist.parallel.routing import distinct_by_owner
from narm_dist.storage import locate
from narm_dist.training.checkpoints import Checkpoints
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.learner import Learner
from narm_dist.training.loop import Loop
from narm_dist.training.position import Position
from narm_dist.training.sizing import Hardware, Size

CARD = torch.device("cuda", 0)
PARTS = ("checks", "diginetica", "ten-million", "ray", "hundred-million", "accuracy")
LARGE = {
    "model": {"embedding": 128, "hidden": 128, "repeats": False, "unit_inputs": False},
    "loss": {"kind": "sampled", "negatives": 8192},
    "train": {"epochs": 3, "catch_up": 2, "batch_size": 131_072, "precision": "bf16", "device": "cuda"},
}
# Assumed, not measured: bytes a second that a card sends in an all-to-all, over NVLink and over 400 Gbit/s links.
LINKS = {8: 250e9, 64: 40e9}


class Unsaved(Checkpoints):
    def save(self, learner: Learner, position: Position) -> None:
        pass


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.board = data, work, Scoreboard()
        self.alone_speed = 0.0

    @cached_property
    def limits(self) -> tuple[float, float]:
        """bf16 operations, and bytes, a second."""
        source = torch.rand(1 << 28, device=CARD)
        copy = torch.empty_like(source)
        products, copying = (
            product_rate("cuda", torch.bfloat16),
            2 * source.nbytes / seconds_each(lambda: copy.copy_(source), 20),
        )
        self.board.show(f"{torch.cuda.get_device_name()}: bf16 matrix product, TFLOP/s", products / 1e12)
        self.board.show("  copy, GB/s read and written", copying / 1e9)
        return products, copying

    @cached_property
    def large(self) -> Dataset:
        return generate(self.work / "large", 10_000_000, 100_000_000, test_targets=65_536)

    def show_floor(self, config: Config, items: int, speed: float) -> None:
        """The larger of the time for the products and that for reading and rewriting each touched row once."""
        size = Size(config, items, Hardware.of(CARD))
        scored = items if config.loss.kind == "full" else int(config.loss.negatives)
        operations, moved = (
            size.operations(),
            12 * size.widths()[0] * (scored / int(config.train.batch_size) + 2),
        )
        floor = 1 / max(operations / self.limits[0], moved / self.limits[1])
        self.board.show("  floor from operations and bytes, targets/s", floor)
        self.board.show("  share of the floor, %", 100 * speed / floor)

    def checks(self) -> None:
        # Several processes, since most of the time goes to compiling kernels and starting Ray.
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "6", "--tb=short"]
        tests = subprocess.run(
            command, cwd=Path(__file__).parents[1], env=os.environ | {"OMP_NUM_THREADS": "2"}
        )
        if tests.returncode:
            raise SystemExit("The GPU tests failed, so nothing was timed.")

    def diginetica(self) -> None:
        dataset = standard_split(self.data, "diginetica", self.work)
        settings = {"train": {"batch_size": 4096, "precision": "bf16", "device": "cuda"}}
        metrics = narm_dist.train(dataset, self.work / "paper", "narm-paper", settings).metrics
        ours = steady_speed([epoch for epoch in metrics["train"]["epochs"] if "validation" in epoch])
        self.board.show(
            "Diginetica, narm-paper, full softmax, batch 4,096: targets/s", ours, at_least=3_000_000
        )
        self.board.show("  its test Recall@20", 100 * metrics["test"]["recall@20"])
        self.show_floor(load_config("narm-paper", settings), dataset.known_items("validation"), ours)
        usual = {size: usual_speed(dataset, size) for size in (512, 2048, 8192, 32_768)}
        best = max(usual, key=usual.__getitem__)
        self.board.show("  usual NARM, batch 512: targets/s", usual[512])
        self.board.show(f"  usual NARM at its best batch, {best:,}: targets/s", usual[best])
        self.board.show(
            "  the same, tuned (bf16, scores in 50 dimensions): targets/s",
            usual_speed(dataset, best, tuned=True),
        )
        self.board.show("  ours over the usual NARM at its best batch", ours / usual[best], at_least=10)

    def accuracy(self) -> None:
        dataset = standard_split(self.data, "diginetica", self.work)
        # The CPU's run has a process of its own, so that the two overlap. Nothing is timed meanwhile.
        command = "-m", "narm_dist", "train", str(dataset.folder), "--out", str(self.work / "cpu")
        with subprocess.Popen(
            [sys.executable, *command, "--set", "train.device=cpu"], stdout=subprocess.DEVNULL
        ):
            on_gpu = narm_dist.train(dataset, self.work / "gpu").metrics["test"]
        on_cpu = json.loads((self.work / "cpu" / "metrics.json").read_text())["test"]
        for name in ("recall@20", "mrr@20"):
            self.board.show(f"Diginetica, default preset, on the GPU: {name}", 100 * on_gpu[name])
            self.board.show("  minus that on the CPU", 100 * (on_gpu[name] - on_cpu[name]), at_least=-0.3)

    def train_alone(self, dataset: Dataset, settings: dict[str, Any]) -> tuple[Loop, float]:
        """The product's loop, without saving a table that may be larger than the disk."""
        config = load_config(settings=LARGE).changed(settings)
        learner = Learner(config, Popularity.of(dataset, config.loss.popularity_power), Group(CARD))
        unsaved = Unsaved(locate(self.work), learner.group, config, ignore, lambda: None)
        loop = Loop(config, dataset, learner, read_in_threads, ignore, unsaved, lambda: False)
        loop.run()
        return loop, steady_speed(loop.position.finished)

    def show_evaluation(self, loop: Loop, at_least: float | None = None) -> None:
        scored = []
        seconds = seconds_each(
            lambda: scored.append(evaluate(loop.scorer("train"), read_split(loop.dataset, "test"), [20])), 1
        )
        rate = 2 * scored[-1]["cases"] * loop.learner.table.shard.numel() / seconds
        self.board.show("  test Recall@20", 100 * scored[-1]["recall@20"])
        self.board.show("  exact evaluation: cases/s", scored[-1]["cases"] / seconds)
        self.board.show("  its share of the bf16 matrix rate, %", 100 * rate / self.limits[0], at_least)

    def ten_million(self) -> None:
        loop, self.alone_speed = self.train_alone(self.large, {})
        self.board.show(
            "10 million items, 8,192 negatives, from Parquet: targets/s", self.alone_speed, 10_000_000
        )
        self.show_floor(loop.config, loop.learner.table.items, self.alone_speed)
        self.show_evaluation(loop, at_least=50)

        learner = loop.learner
        feed = Feed(loop.epochs, learner.table, learner.popularity, 1, read_in_threads)
        targets, (batch,) = next(feed.steps(loop.epochs[0]))
        feed.close()
        rows = len(np.unique(batch.route.wanted))
        self.board.show("  distinct rows that a step reads", rows)
        routing = seconds_each(lambda: distinct_by_owner(batch.route.wanted, 8), 10)
        self.board.show("  grouping them by owner on the host, ms", 1e3 * routing)
        for cards, link in LINKS.items():
            sent = 2 * rows * 4 * learner.table.width * (cards - 1) / cards  # vectors out, gradients back
            seconds = targets / self.alone_speed + routing + sent / link
            self.board.show(
                f"  PROJECTED for {cards} cards, each with such a step: targets/s", cards * targets / seconds
            )

    def ray(self) -> None:
        run = narm_dist.train(self.large, self.work / "ray", settings=LARGE, ray=True)
        speed = steady_speed(run.metrics["train"]["epochs"])
        self.board.show(
            "10 million items through Ray Data and DeepSpeed: targets/s", speed, at_least=8_000_000
        )
        if self.alone_speed:
            self.board.show(
                "  share of the lone worker's speed, %", 100 * speed / self.alone_speed, at_least=80
            )

    def hundred_million(self) -> None:
        dataset = generate(self.work / "huge", 100_000_000, 50_000_000, test_targets=32_000)
        torch.cuda.reset_peak_memory_stats()
        loop, speed = self.train_alone(dataset, {"train.epochs": 2})
        self.board.show("100 million items on one card: targets/s", speed)
        self.show_evaluation(loop, at_least=50)
        self.board.show("  peak memory, GB", torch.cuda.max_memory_allocated() / 1e9)
        estimate = Size(loop.config, loop.learner.table.items, Hardware.of(CARD)).total
        self.board.show("  as `narm plan` estimates it, GB", estimate / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds diginetica/{train,test}.parquet")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(arguments.data, Path(work))
        for part in arguments.only:
            getattr(benchmark, part.replace("-", "_"))()
            gc.collect()
            torch.cuda.empty_cache()
    benchmark.board.finish()


if __name__ == "__main__":
    main()
