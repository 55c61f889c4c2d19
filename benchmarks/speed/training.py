"""Training on the public sets: beside RecBole's NARM, and each preset beside its floor."""

import narm_dist
from benchmarks.measuring import copy_rate, sized, step_speed
from benchmarks.recbole_peer import recbole_python, recbole_speed
from benchmarks.speed.bench import Bench, limit
from benchmarks.speed.floors import target_seconds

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
    board, dataset = bench.board, bench.public("diginetica")
    peer = recbole_speed(recbole_python(bench.recbole), dataset, bench.folder())
    board.show("RecBole 1.2.1 NARM: targets/s", peer)
    for preset, kind, precision, goal in RIVALS:
        settings = {
            "loss.kind": kind,
            "train": {"precision": precision, "epochs": 1, "catch_up": 0, "device": "cpu"},
        }
        size = sized(preset, settings, dataset)
        if precision == "bf16" and not size.hardware.has_bf16:
            print("This CPU has no fast bf16, so that is not timed.")
            continue
        speed = narm_dist.train(dataset, bench.folder(), preset, settings).metrics["train"][
            "targets_per_second"
        ]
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
