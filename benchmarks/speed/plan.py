"""`narm plan` against the runs that it describes, and the share of each that went to validation."""

import json
import shutil
import subprocess

from benchmarks.generated import Shop
from benchmarks.speed.bench import NARM, Bench, cost_of

ONE_EPOCH = "--set=train.epochs=1"


def against_runs(bench: Bench) -> None:
    runs = {
        "Diginetica": (bench.public("diginetica"), []),
        "Diginetica, two workers": (
            bench.public("diginetica"),
            ["--workers=2", "--set=train.epochs=2", "--set=train.catch_up=0"],
        ),
        "500,000 items, full softmax": (
            bench.generated(Shop(500_000), 30_000, 500, 2000),
            ["--config=narm-paper", ONE_EPOCH],
        ),
        "10 million items and clicks": (
            bench.generated(Shop(10_000_000), 10_000_000, 500, 100_000),
            [ONE_EPOCH],
        ),
    }
    for name, (dataset, flags) in runs.items():
        arguments, out = [str(dataset.folder), "--set=train.device=cpu", *flags], bench.folder()
        plan = json.loads(subprocess.check_output([NARM, "plan", "--json", *arguments]))
        whole = cost_of(NARM, "train", "--out", out, *arguments).seconds
        metrics = json.loads((out / "metrics.json").read_text())
        shutil.rmtree(out)
        train, stages = metrics["train"], metrics["stage_seconds"]
        epoch = [epoch for epoch in train["epochs"] if "validation" in epoch][-1]
        pairs = {
            "peak GB": (sum(plan["memory_bytes"].values()) / 1e9, max(train["peak_memory_bytes"]) / 1e9, 15),
            "seconds an epoch": (plan["epoch_seconds"], epoch["seconds"], 30),
        }
        for unit, (planned, measured, tolerance) in pairs.items():
            bench.board.show(f"{name}: {unit}", measured)
            bench.board.show(
                f"  planned as {planned:.2f}: error, %", 100 * abs(planned / measured - 1), at_most=tolerance
            )
        validation = stages["scoring validation"] + stages["tuning"]
        bench.board.show(
            f"  validation on {metrics['validation']['cases']:,} cases, % of {whole:.0f} s",
            100 * validation / whole,
            at_most=10,
        )
