"""The GRU4Rec family's table in docs/family-results.md: each variant beside the plain model that it should improve.

python -m benchmarks.family --data FOLDER --runs FOLDER [--only PART...] [--sets SET...]

Finished runs are kept and used again, so the command can be interrupted.
"""

import argparse
from pathlib import Path
from typing import Any

import narm_dist
from benchmarks.measuring import Scoreboard, sized, step_speed
from narm_dist.data.dataset import Dataset

OFFICIAL = 52.90, 18.15
# To keep the whole table within an hour. Models that are compared have the same epochs.
SHORT = {"train.epochs": 3, "train.catch_up": 1, "evaluation.every_epochs": 3}
NARROW = SHORT | {"train.epochs": 2, "model": {"embedding": 48, "hidden": 48, "feature_width": 64}}
IN_TURNS = NARROW | {"train.subnets": "interleaved"}
TOP1 = {
    "loss": {"kind": "top1", "tanh": True, "in_batch": False, "popularity_power": 0.3},
    "train": {"adagrad_start": 1e-10, "learning_rate": 0.02},
}
ALL_DATA = SHORT | {"train.pretrain": False, "train.recent": 1}
Variants = dict[str, tuple[str, dict[str, Any]]]
VARIANTS: dict[str, Variants] = {
    "diginetica": {
        "gru4rec": ("gru4rec", {"evaluation.every_epochs": 5}),
        **{
            form: ("parallel-rnn", NARROW | {"model.subnets": form})
            for form in ("id", "features", "concatenated", "parallel")
        },
        **{
            f"{form}-top1": ("parallel-rnn", NARROW | TOP1 | {"model.subnets": form})
            for form in ("id", "features")
        },
        **{
            way: ("parallel-rnn", NARROW | {"train.subnets": way})
            for way in ("alternating", "residual", "interleaved")
        },
        **{form: ("parallel-rnn", IN_TURNS | {"model.subnets": form}) for form in ("shared", "interaction")},
    },
    "globo": {
        "gru4rec": ("gru4rec", SHORT),
        "init": ("hgru4rec", SHORT),
        "all": ("hgru4rec", SHORT | {"model.user_state": "all"}),
    },
    "yoochoose-timed": {name: (name, {}) for name in ("gru4rec", "gru4rec-dwell")},
    "yoochoose-1-64": {
        "gru4rec": ("gru4rec", SHORT),
        **{kind: ("gru4rec", SHORT | {"loss.kind": kind}) for kind in ("bpr", "top1", "bpr-max", "top1-max")},
        "separate-outputs": ("gru4rec", SHORT | {"model.decoder": "fully-connected"}),
        "two-layers": ("gru4rec", SHORT | {"model.layers": 2}),
        "all-prefixes": ("improved-gru4rec", ALL_DATA | {"train.click_dropout": 0}),
        "click-dropout": ("improved-gru4rec", ALL_DATA),
        "recent-only": ("improved-gru4rec", SHORT | {"train.pretrain": False}),
        "fine-tuned": ("improved-gru4rec", SHORT),
        "teacher": ("improved-gru4rec", ALL_DATA | {"loss.teacher": 0.2}),
        "output-embeddings": (
            "improved-gru4rec",
            ALL_DATA | {"loss.kind": "cosine", "model": {"cosine_scale": 12, "decoder": "bilinear"}},
        ),
        **{name: (name, {"evaluation.every_epochs": 5}) for name in ("bpr-mf", "fpmc")},
    },
}


def prepared(data: Path, name: str, runs: Path) -> Dataset:
    source, out = data / name, runs / name / "data"
    if name == "globo":
        return narm_dist.prepare(source, out, protocol="last-session")
    train, test = (next(source.glob(f"{split}.*")) for split in ("train", "test"))
    return narm_dist.prepare(train, out, test=test, items=next(source.glob("items.*"), None))


def accuracy(dataset: Dataset, name: str, runs: Path, board: Scoreboard) -> None:
    for label, (preset, settings) in VARIANTS[name].items():
        test = narm_dist.train(dataset, runs / name / label, preset, settings).metrics["test"]
        goals = OFFICIAL if (name, label) == ("diginetica", "gru4rec") else (None, None)
        for key, goal in zip(("recall@20", "mrr@20"), goals, strict=True):
            board.show(f"{name}, {label}: {key}", 100 * test[key], at_least=goal)


def speeds(dataset: Dataset, name: str, board: Scoreboard) -> None:
    for label, (preset, settings) in VARIANTS[name].items():
        board.show(f"{name}, {label}: targets/s", step_speed(sized(preset, settings, dataset), dataset))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each set")
    parser.add_argument("--runs", type=Path, required=True, help="where the runs are kept")
    parts = "accuracy", "speed"
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments, board = parser.parse_args(), Scoreboard()
    for name in arguments.sets:
        dataset = prepared(arguments.data, name, arguments.runs)
        if "accuracy" in arguments.only:
            accuracy(dataset, name, arguments.runs, board)
        if "speed" in arguments.only:
            speeds(dataset, name, board)
    board.finish()


if __name__ == "__main__":
    main()
