"""Training on the public sets: beside RecBole's NARM, and each preset beside its floor."""

from statistics import median
from typing import Any

import narm_dist
from benchmarks.measuring import copy_rate, sized, step_speed
from benchmarks.recbole_peer import recbole_python, recbole_speed
from benchmarks.speed.bench import Bench, limit
from benchmarks.speed.floors import target_seconds

TURNS = 5
# A preset, its loss and precision, and the least that we mean it to be over RecBole.
RIVALS = [
    ("narm-paper", "sampled", "auto", 50),
    ("narm-paper", "sampled", "fp32", None),
    ("narm-paper", "full", "fp32", 10),
    ("narm-paper", "full", "bf16", 15),
    ("gru4rec", "sampled", "auto", 42),
    ("narm", "auto", "auto", None),
]
PRESETS = {
    **dict.fromkeys(
        ("narm", "narm-paper", "narm-global", "narm-local", "gru4rec", "parallel-rnn"), "diginetica"
    ),
    **dict.fromkeys(("improved-gru4rec", "bpr-mf", "fpmc"), "yoochoose-1-64"),
    "gru4rec-dwell": "yoochoose-timed",
    "hgru4rec": "globo",
}


def beside_recbole(bench: Bench) -> None:
    """A shared machine's speed drifts, so the peer and the first rival take turns, and their medians count."""
    board, dataset = bench.board, bench.public("diginetica")

    def epoch_speed(preset: str, kind: str, precision: str) -> float:
        run = narm_dist.train(dataset, bench.folder(), preset, _one_epoch(kind, precision))
        return run.metrics["train"]["targets_per_second"]

    python, first = recbole_python(bench.recbole), RIVALS[0][:3]
    turns = [(recbole_speed(python, dataset, bench.folder()), epoch_speed(*first)) for _ in range(TURNS)]
    print(
        "By turns, RecBole and ours:", ", ".join(f"{theirs:,.0f} and {ours:,.0f}" for theirs, ours in turns)
    )
    peer, first_speed = map(median, zip(*turns, strict=True))
    board.show("RecBole 1.2.1 NARM: targets/s", peer)
    for preset, kind, precision, goal in RIVALS:
        size = sized(preset, _one_epoch(kind, precision), dataset)
        if precision == "bf16" and not size.hardware.has_bf16:
            print("This CPU has no fast bf16, so that is not timed.")
            continue
        speed = first_speed if (preset, kind, precision) == first else epoch_speed(preset, kind, precision)
        name, rate = (
            f"{preset}, {size.config.loss.kind}, {size.config.train.precision}",
            limit(size.config.train.precision),
        )
        board.show(f"{name}, a whole epoch: targets/s", speed)
        board.show(f"  {name}, over RecBole", speed / peer, at_least=goal)
        board.show(
            f"  share of the product limit ({rate / 1e9:,.0f} GFLOP/s), %",
            100 * speed * size.operations() / rate,
        )


def _one_epoch(kind: str, precision: str) -> dict[str, Any]:
    return {"loss.kind": kind, "train": {"precision": precision, "epochs": 1, "catch_up": 0, "device": "cpu"}}


def beside_floors(bench: Bench) -> None:
    distances = {}
    bench.board.show("Copying memory: GB/s", copy_rate() / 1e9)
    for preset, name in PRESETS.items():
        size = sized(preset, {}, dataset := bench.public(name))
        speed = step_speed(size, dataset)
        distances[preset] = 1 / speed / target_seconds(size)
        bench.board.show(f"{preset} on {name}: targets/s", speed)
        bench.board.show(
            f"  {preset}, times its floor", distances[preset], at_most=round(3 * distances["narm"], 1)
        )
