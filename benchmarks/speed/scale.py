"""The default preset on large generated sets, watched through its metrics for a stretch of its first epoch."""

import time
from typing import Any, NamedTuple

from benchmarks.generated import Shop
from benchmarks.speed.bench import Bench
from narm_dist.data.dataset import Dataset

SECONDS = 15
USUAL, CLICKS = Shop(43_000), 10_000_000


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
    """At the batch size that `auto` chooses, once Ray Data has started."""
    board = bench.board
    for name, dataset in {
        "10 million clicks": bench.generated(USUAL, CLICKS),
        "Diginetica": bench.public("diginetica"),
    }.items():
        one = watch(bench, dataset, "--ray", threads=1, after=10)
        two = watch(bench, dataset, "--workers", 2, threads=2, after=10)
        board.show(f"{name}, one Ray worker of one thread: targets/s", one.speed)
        board.show(f"  {name}, two over one", two.speed / one.speed, at_least=1.6)
        board.show("  waiting for data, %", 100 * two.waiting, at_most=5)
        board.show("  one thread without Ray: targets/s", watch(bench, dataset, threads=1).speed)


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
