"""The GRU4Rec family's table in docs/family-results.md: each variant beside the plain model that it should improve.

python -m benchmarks.family --data FOLDER --runs FOLDER [--only PART...] [--sets SET...]

Finished runs are kept and used again, so the command can be interrupted.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import narm_dist

# isort: split
import torch

from benchmarks.cpu import recbole_python, recbole_speed
from benchmarks.measuring import Scoreboard, product_rate, seconds_each, standard_split
from narm_dist.config import Config, load_config
from narm_dist.data.arrangement import arrange_for
from narm_dist.data.dataset import Dataset
from narm_dist.parallel.group import Group
from narm_dist.runtime.worker import start_learner
from narm_dist.storage import locate
from narm_dist.training.choices import choose
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.schedule import schedule
from narm_dist.training.sizing import Hardware, Size

OFFICIAL, OVER_RECBOLE, TIMED_STEPS = (52.90, 18.15), 42, 48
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


def step_speed(config: Config, dataset: Dataset, work: Path) -> float:
    """Targets a second over some steps of the last epoch, with batch building."""
    dataset, device = arrange_for(config, dataset, locate(work)), torch.device("cpu")
    learner, epoch = (
        start_learner(config, dataset, Group(device), TorchEngine),
        schedule(config, dataset)[0][-1],
    )
    feed, launch = Feed([epoch] * 9, learner.table, learner.popularity, 1, read_in_threads), launcher(learner)

    def steps() -> Iterator[None]:
        for _, batches in (step for _ in range(9) for step in feed.steps(epoch)):
            for turn in epoch.turns:
                launch(batches, turn)
            yield

    running = steps()
    seconds = seconds_each(lambda: list(islice(running, TIMED_STEPS)), 1)
    feed.close()
    return TIMED_STEPS * epoch.plan.targets / epoch.plan.steps / seconds


def speeds(dataset: Dataset, name: str, board: Scoreboard) -> None:
    items, hardware = dataset.known_items("validation"), Hardware.of(torch.device("cpu"))
    for label, (preset, settings) in VARIANTS[name].items():
        config = choose(load_config(preset, settings), items, dataset.targets("train"), hardware, {})[0]
        with tempfile.TemporaryDirectory() as work:
            board.show(f"{name}, {label}: targets/s", step_speed(config, dataset, Path(work)))


def beside_recbole(data: Path, python: Path, board: Scoreboard) -> None:
    with tempfile.TemporaryDirectory() as folder:
        dataset, settings = (
            standard_split(data, "diginetica", work := Path(folder)),
            {"train": {"epochs": 1, "catch_up": 0}},
        )
        peer = recbole_speed(python, dataset, work)
        speed = narm_dist.train(dataset, work / "run", "gru4rec", settings).metrics["train"][
            "targets_per_second"
        ]
        size = Size(
            load_config("gru4rec"), dataset.known_items("validation"), Hardware.of(torch.device("cpu"))
        )
    board.show("RecBole 1.2.1 NARM: targets/s", peer)
    board.show("gru4rec, a whole epoch: targets/s", speed)
    board.show("  over RecBole", speed / peer, at_least=OVER_RECBOLE)
    board.show(
        "  share of the matrix-product limit, %",
        100 * speed * size.operations() / product_rate("cpu", torch.float32),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each set")
    parser.add_argument("--runs", type=Path, required=True, help="where the runs are kept")
    parts = "accuracy", "speed", "recbole"
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--recbole-python", type=Path, help="of an environment that has RecBole already")
    arguments, board = parser.parse_args(), Scoreboard()
    for name in arguments.sets if {"accuracy", "speed"} & set(arguments.only) else ():
        dataset = prepared(arguments.data, name, arguments.runs)
        if "accuracy" in arguments.only:
            accuracy(dataset, name, arguments.runs, board)
        if "speed" in arguments.only:
            speeds(dataset, name, board)
    if "recbole" in arguments.only:
        beside_recbole(arguments.data, recbole_python(arguments.recbole_python), board)
    board.finish()


if __name__ == "__main__":
    main()
