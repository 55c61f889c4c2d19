"""Exact evaluation beside the matrix-product limit, and its memory as the cases grow."""

import narm_dist
from benchmarks.generated import Shop
from benchmarks.measuring import seconds_each
from benchmarks.speed.bench import NARM, Bench, cost_of, limit
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.metrics import evaluate

BRIEFLY = {"train": {"epochs": 1, "catch_up": 0, "device": "cpu"}}


def exact(bench: Bench) -> None:
    def speed(name: str, preset: str, dataset: Dataset) -> None:
        run = narm_dist.train(dataset, bench.folder(), preset, {"loss.kind": "sampled", **BRIEFLY})
        scorer = narm_dist.load(run, "cpu").scorer
        rate = dataset.targets("test") / seconds_each(
            lambda: evaluate(scorer, read_split(dataset, "test"), [20]), 1
        )
        operations = 2 * scorer.table.shard.numel()  # type: ignore[attr-defined]
        bench.board.show(f"{name}, {preset}: cases/s", rate)
        bench.board.show(
            f"  {name}, {preset}, share of the fp32 product limit, %",
            100 * rate * operations / limit("fp32"),
            at_least=50,
        )

    for preset in ("narm", "narm-paper"):
        speed("Diginetica", preset, bench.public("diginetica"))
    speed("2 million items", "narm", bench.generated(Shop(2_000_000), 300_000, 2500))

    few, many = (bench.generated(Shop(1000), 50_000, cases) for cases in (200_000, 1_000_000))
    run = narm_dist.train(bench.generated(Shop(1000), 50_000), bench.folder(), "narm-paper", BRIEFLY)
    first, second = (
        cost_of(NARM, "evaluate", run.path, dataset.folder).peak_bytes for dataset in (few, many)
    )
    bench.board.show("Peak memory with five times the cases, %", 100 * second / first, at_most=110)
