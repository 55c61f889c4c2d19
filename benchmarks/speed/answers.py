"""Every preset, and large catalogues, asked about many sessions and about one: in Python and over HTTP."""

import http.client
import json
import random
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import narm_dist
from benchmarks.generated import Shop
from benchmarks.measuring import Scoreboard, copy_rate, seconds_each
from benchmarks.serving import served
from benchmarks.speed.bench import Bench
from benchmarks.speed.floors import case_seconds
from benchmarks.speed.training import PRESETS
from narm_dist.config import load_config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.serving.model import Model

OTHERS = ("hybrid", "pop", "s-pop", "item-knn", "session-knn", "session-knn-recency")
BRIEFLY = {"epochs": 1, "lead_epochs": 1, "catch_up": 0, "recent": 0.1, "pretrain": False, "device": "cpu"}
SECONDS, BATCH_SCORES = 0.5, 5e8
Question = dict[str, Any]


def each_model(bench: Bench) -> None:
    for preset, name in (PRESETS | dict.fromkeys(OTHERS, "diginetica")).items():
        ask(bench, preset, preset, bench.public(name))
    for millions in (1, 10):
        dataset = bench.generated(Shop(millions * 1_000_000), 3_000_000, 400)
        ask(bench, f"narm, {millions} million items", "narm", dataset)


def ask(bench: Bench, name: str, preset: str, dataset: Dataset) -> None:
    run, settings = bench.folder(), {"train": BRIEFLY} if load_config(preset).has_network else {}
    narm_dist.train(dataset, run, preset, settings)
    questions = in_python(narm_dist.load(run, "cpu"), name, dataset, bench.board)
    bench.board.show("  over HTTP", over_http(run, questions))
    shutil.rmtree(run)


def in_python(model: Model, name: str, dataset: Dataset, board: Scoreboard) -> list[Question]:
    """The floors are a network's: its scores at the product limit, and one reading of a byte for each element."""
    model.warm_up()
    questions, items = prefixes(model, dataset), model.scorer.items
    many = [question["items"] for question in questions[: max(256, int(BATCH_SCORES / items))]]
    board.show(
        f"{name}: sessions/s in a batch", len(many) / seconds_each(lambda: model.recommend_many(many), 1)
    )
    board.show("  one session: median ms", milliseconds(lambda asked: model.recommend(**asked), questions))
    allow = model.item_ids[:: items // 1000].to_pylist()
    board.show(
        "  among 1,000 allowed items",
        milliseconds(lambda asked: model.recommend(**asked, allow=allow), questions),
    )
    if isinstance(network := getattr(model.scorer, "network", model.scorer), NeuralScorer):
        width = network.encoder.decoder.query_width
        board.show("  floors: sessions/s", 1 / case_seconds(items, width))
        board.show("    ms", 1e3 * items * width / copy_rate())
    return questions


def prefixes(model: Model, dataset: Dataset) -> list[Question]:
    """Of the test sessions, with times and earlier sessions if the model reads them."""
    sessions, reading = (
        next(iter(read_split(dataset, "test"))).below(model.scorer.items),
        model.scorer.reading,
    )
    ids, ends = model.item_ids.take(sessions.clicks).to_pylist(), sessions.offsets.tolist()
    lists = [ids[start:at] for start, end in pairwise(ends) for at in range(start + 1, end)]
    random.Random(0).shuffle(lists)
    return [
        {"items": items}
        | ({"times": [60.0 * n for n in range(len(items))]} if reading.dwell_seconds else {})
        | ({"earlier": [lists[number - 1]]} if reading.earlier_sessions else {})
        for number, items in enumerate(lists)
    ]


def over_http(run: Path, questions: list[Question]) -> float:
    with served(run) as (port, _), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def post(question: Question) -> None:
            connection.request("POST", "/recommend", json.dumps(question).encode())
            response = connection.getresponse()
            assert response.read() and response.status == 200

        return milliseconds(post, questions)


def milliseconds(answer: Callable[[Question], object], questions: list[Question]) -> float:
    """The median, of questions asked one after another."""
    seconds: list[float] = []
    for question in questions:
        started = time.perf_counter()
        answer(question)
        seconds.append(time.perf_counter() - started)
        if len(seconds) >= 9 and sum(seconds) > SECONDS:
            break
    return 1e3 * median(seconds)
