"""Seconds for every command on three logs, from the command line and from Python; then a Ray job, and HTTP."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import narm_dist
from benchmarks import serving
from benchmarks.generated import Shop
from benchmarks.servers import ROOT, Cluster
from benchmarks.speed.bench import NARM, Bench, cost_of
from benchmarks.speed.floors import Floors
from narm_dist.data.dataset import Dataset
from narm_dist.data.demo_shop import shop_log

SETTINGS = {"train.epochs": 1, "train.catch_up": 1, "train.device": "cpu"}
FLAGS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
BASELINES = ("pop", "s-pop", "item-knn", "session-knn")


def write_log(path: Path, shop: Shop, sessions: int, seed: int) -> Path:
    """A row for each click, with ids that are text."""
    lists = shop.sessions(sessions, seed)
    numbers = {"session_id": pc.list_parent_indices(lists), "item_id": lists.values}
    columns = {
        name: pc.binary_join_element_wise(
            f"{name}-{seed * (name == 'session_id')}", pc.cast(values, pa.string()), "/"
        )
        for name, values in numbers.items()
    }
    pyarrow.csv.write_csv(pa.table(columns), path)
    return path


def each_interface(bench: Bench) -> None:
    folder, diginetica, shop = bench.folder(), bench.data / "diginetica", Shop(2_000_000, steepness=0.8)
    (tiny := folder / "tiny.csv").write_text(shop_log(300))
    large = write_log(folder / "large.csv", shop, 200_000, 0), write_log(folder / "asked.csv", shop, 5000, 1)
    every_command(bench, "tiny", tiny, tiny)
    run = every_command(bench, "Diginetica", diginetica / "train.parquet", diginetica / "test.parquet")
    every_command(bench, "large", *large)

    with Cluster(folder / "ray", {}) as cluster:
        submit = (
            "ray",
            "job",
            "submit",
            f"--address=http://127.0.0.1:{cluster.jobs_port}",
            "--",
            sys.executable,
        )
        for name, log in {"tiny": tiny, "Diginetica": diginetica / "train.parquet"}.items():
            job = ROOT / "launch/train.py", log, "--out", bench.folder(), "--workers=2", *FLAGS
            bench.board.show(
                f"{name}, prepare and train as a Ray job of two workers",
                cost_of(*submit, *job, environment=cluster.environment).seconds,
            )
    serving.measure(run, diginetica / "test.parquet", 1000, 8, bench.board)


def every_command(bench: Bench, name: str, log: Path, sessions: Path) -> Path:
    """Returns the run. Python's figures are from this process, which has its imports behind it."""

    def both(
        command: str, arguments: list[Any], call: Callable[[Path], object], flag: str | None = "--out"
    ) -> Path:
        out, other = bench.folder() / "out.parquet", bench.folder() / "out.parquet"
        seconds = cost_of(NARM, command.split()[0], *arguments, *([flag, out] if flag else [])).seconds
        started = time.perf_counter()
        call(other)
        bench.board.show(
            f"{name}, {command}: {time.perf_counter() - started:.2f} in Python; the command", seconds
        )
        return out

    floor = partial(bench.board.show, "  its floor")
    data = both("prepare", [log], lambda out: narm_dist.prepare(log, out))
    both("plan", [data], lambda _: narm_dist.plan(data), None)
    run = both("train", [data, *FLAGS], lambda out: narm_dist.train(data, out, settings=SETTINGS))
    floors = Floors.of(run, Dataset.open(data), sessions, bench.folder())
    floor(floors.training + floors.test + floors.writing)
    for preset in BASELINES:
        both(
            f"train {preset}",
            [data, f"--config={preset}"],
            partial(narm_dist.train, data, config=preset),
        )
    both("evaluate", [run, sessions], lambda _: narm_dist.evaluate(run, sessions), None)
    floor(floors.reading + floors.cases)
    item = str(narm_dist.load(run).recommend([])[0][0])
    both("recommend one", [run, item], lambda _: narm_dist.load(run).recommend_many([[item]]), None)
    floor(floors.reading)
    both(
        "recommend a file", [run, "--sessions", sessions], lambda out: narm_dist.recommend(run, sessions, out)
    )
    floor(floors.reading + floors.sessions)
    both("export", [run], lambda out: narm_dist.export(run, out))
    floor(floors.reading + floors.writing)
    both("export --onnx", [run, "--onnx"], lambda out: narm_dist.export(run, out, onnx=True))
    floor(floors.reading + 4 * floors.writing)  # the table, and the output vectors twice
    both("publish", [run], lambda out: narm_dist.publish(run, out), "--to")
    floor(floors.reading + 3 * floors.test + 2 * floors.writing)
    return run
