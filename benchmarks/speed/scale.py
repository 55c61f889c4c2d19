"""The default preset on large generated sets, watched through its metrics for a stretch of its first epoch."""

import json
import time
from typing import Any, NamedTuple

from benchmarks.generated import Shop
from benchmarks.speed.bench import NARM, Bench, cost_of
from narm_dist.data.dataset import Dataset

SECONDS = 15
USUAL, CLICKS = Shop(43_000), 10_000_000
TINY = {
    **{"model.embedding": 16, "model.hidden": 16, "model.history": 8, "model.repeats": False},
    **{"loss.negatives": 128, "train.epochs": 1, "train.catch_up": 0, "train.device": "cpu"},
}


class Stretch(NamedTuple):
    speed: float
    waiting: float  # for data, as a share of the steps' time
    memory: float


def watch(
    bench: Bench, dataset: Dataset, *flags: Any, threads: int | None = None, after: float = 2
) -> Stretch:
    with bench.training(dataset, *flags, threads=threads) as training:
        assert training.wait_until("steps_total"), training.output()
        time.sleep(after)
        first = training.metrics()
        time.sleep(SECONDS)
        last = training.metrics()
    gained = last - first
    seconds = gained["step_seconds_total"]
    return Stretch(
        gained["targets_total"] * last["workers"] / seconds,
        gained["data_wait"] / seconds,
        last["memory_bytes"],
    )


def workers(bench: Bench) -> None:
    """Once Ray Data has started. On Diginetica, a batch of 4,096 is as accurate as the automatic one."""
    board, large, diginetica = bench.board, bench.generated(USUAL, CLICKS), bench.public("diginetica")
    for name, dataset, batch, goal in (
        ("10 million clicks", large, "auto", 1.6),
        ("Diginetica, batch 4,096", diginetica, 4096, 1.6),
        ("Diginetica, batch 1,024", diginetica, 1024, None),
    ):
        flags = f"--set=train.batch_size={batch}", "--set=evaluation.every_epochs=8"
        one = watch(bench, dataset, *flags, "--ray", threads=1, after=8)
        two = watch(bench, dataset, *flags, "--workers", 2, threads=2, after=8)
        board.show(f"{name}, one Ray worker of one thread: targets/s", one.speed)
        board.show(f"  {name}, two over one", two.speed / one.speed, at_least=goal)
        board.show("  waiting for data, %", 100 * two.waiting, at_most=5)


def whole_epochs(bench: Bench) -> None:
    """With a tiny network, beside which reading and batch building weigh the most."""

    def epoch(clicks: int) -> dict[str, Any]:
        flags, out = [f"--set={key}={value}" for key, value in TINY.items()], bench.folder()
        cost_of(NARM, "train", bench.generated(USUAL, clicks).folder, "--out", out, *flags)
        return json.loads((out / "metrics.json").read_text())["train"]

    board, few, many = bench.board, epoch(CLICKS), epoch(10 * CLICKS)
    speed, (memory,) = few["targets_per_second"], few["peak_memory_bytes"]
    board.show("A whole epoch of 10 million clicks, tiny network: targets/s", speed)
    board.show("  peak GB", memory / 1e9)
    board.show(
        "  of 100 million: share of the speed, %", 100 * many["targets_per_second"] / speed, at_least=95
    )
    board.show(
        "  of 100 million: share of the peak memory, %",
        100 * many["peak_memory_bytes"][0] / memory,
        at_most=105,
    )


def sizes(bench: Bench) -> None:
    def over(
        name: str, before: Stretch, shop: Shop, clicks: int = CLICKS, at_least: float | None = None
    ) -> Stretch:
        after = watch(bench, bench.generated(shop, clicks))
        bench.board.show(f"{name}: share of the speed, %", 100 * after.speed / before.speed, at_least)
        return after

    usual = watch(bench, bench.generated(USUAL, CLICKS))
    bench.board.show("43,000 items, 10 million clicks: targets/s", usual.speed)
    more = over("100 million clicks", usual, USUAL, 10 * CLICKS, 95)
    bench.board.show("  share of the memory, %", 100 * more.memory / usual.memory, at_most=105)
    over("10 million items", usual, Shop(10_000_000), at_least=60)
    over("10 million items, all equally popular", usual, Shop(10_000_000, steepness=0), at_least=60)
    over("10 million items, steep popularity", usual, Shop(10_000_000, steepness=1.5), at_least=60)
    long = over("Sessions of 50 clicks", usual, Shop(43_000, 50))
    over("Sessions of 500 clicks, against those of 50", long, Shop(43_000, 500), at_least=50)
