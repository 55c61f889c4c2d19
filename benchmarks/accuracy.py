"""The tables of docs/results.md, with each figure beside its target.

python -m benchmarks.accuracy --data FOLDER --runs FOLDER [--only PART...] [--sets SET...] [--seeds N]

Finished runs are kept and used again, so the command can be interrupted. `time` always trains afresh.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import narm_dist
from benchmarks.measuring import Scoreboard, seconds_each
from benchmarks.recbole_peer import recbole_python, recbole_speed
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.metrics import evaluate

# The log and the test file of each. Globo's test split is its newest 5% of targets.
SETS = {
    "diginetica": ("train.parquet", "test.parquet"),
    "yoochoose-1-64": ("train.parquet", "test.parquet"),
    "yoochoose-timed": ("train.tsv", "test.tsv"),
    "globo": ("", ""),
}
GOALS = {"diginetica": (56.0, 20.3), "yoochoose-1-64": (72.8, 32.7)}
GRU4REC, SHORT_EPOCHS = (52.90, 18.15), 2
NOISE = 0.2  # points between two seeds
BASELINES = ("pop", "s-pop", "item-knn", "session-knn", "session-knn-recency")
FORMS = ("weighted", "switching", "cascading")
ABLATIONS: dict[str, dict[str, Any]] = {
    "no repeat head": {"model.repeats": False},
    "no cosine scores": {"model.cosine_scale": 0},
    "no recency term": {"model.recency": False},
    "no direct path": {"model.direct": False},
    "inputs as they are": {"model.unit_inputs": False},
    "no catch-up": {"train.catch_up": 0},
}
KEYS = ("recall@20", "mrr@20")
PARTS = ("default", "baselines", "paper", "hybrid", "ablation", "time")


@dataclass
class Bench:
    data: Path
    runs: Path
    name: str
    seeds: int
    board: Scoreboard

    def logs(self) -> tuple[Path, Path | None]:
        log, test = SETS[self.name]
        return self.data / self.name / log, self.data / self.name / test if test else None

    def dataset(self) -> Dataset:
        folder, (log, test) = self.runs / self.name / "data", self.logs()
        return Dataset.open(folder) if folder.exists() else narm_dist.prepare(log, folder, test=test or ())

    def run(self, label: str, preset: str, settings: dict[str, Any] | None = None) -> Any:
        return narm_dist.train(self.dataset(), self.runs / self.name / label, preset, settings)

    def results(
        self, label: str, preset: str, settings: dict[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        runs = (
            self.run(f"{label}-{seed}", preset, {"seed": seed, **(settings or {})})
            for seed in range(self.seeds)
        )
        return [run.metrics["comparison"]["model"] for run in runs]

    def show(self, label: str, results: list[dict[str, Any]], goals: Any = (None, None)) -> list[float]:
        figures = [100 * mean(result[key] for result in results) for key in KEYS]
        for key, figure, goal in zip(KEYS, figures, goals, strict=True):
            self.board.show(f"{self.name}, {label}: {key}", figure, at_least=goal and round(goal, 2))
        return figures

    def default(self) -> None:
        self.show("narm", self.results("narm", "narm"), GOALS.get(self.name, (None, None)))

    def baselines(self) -> None:
        figures = [self.show(name, [self.run(name, name).metrics["test"]]) for name in BASELINES]
        self.show(
            "narm against the best of them",
            self.results("narm", "narm"),
            map(max, zip(*figures, strict=True)),
        )

    def paper(self) -> None:
        if self.name in GOALS:
            paper, ours = (self.results(preset, preset) for preset in ("narm-paper", "narm"))
            exact, sampled = self.show("narm-paper", paper), {"loss.kind": "sampled"}
            self.show(
                "narm-paper, sampled",
                self.results("sampled", "narm-paper", sampled),
                [figure - NOISE for figure in exact],
            )
            theirs = self.show(
                "narm-paper on new targets", [result["slices"]["target"]["new"] for result in paper]
            )
            self.show("narm on new targets", [result["slices"]["target"]["new"] for result in ours], theirs)

    def hybrid(self) -> None:
        for form in FORMS:
            self.show(f"hybrid, {form}", self.results(form, "hybrid", {"hybrid.form": form}))

    def ablation(self) -> None:
        for label, settings in ABLATIONS.items():
            self.show(label, self.results(label.replace(" ", "-"), "narm", settings))

    def time(self, recbole_epoch: float) -> None:
        if self.name in GOALS:
            self.board.show(
                f"{self.name}: seconds for the command", self.command()[0], at_most=round(recbole_epoch)
            )
        if self.name == "diginetica":
            seconds, test = self.command(f"--set=train.epochs={SHORT_EPOCHS}")
            self.board.show(f"{self.name}, cut short: seconds", seconds, at_most=round(recbole_epoch / 8))
            self.show("cut short", [test], GRU4REC)
            dataset, scorer = (
                self.dataset(),
                narm_dist.load(self.run("session-knn", "session-knn"), "cpu").scorer,
            )
            seconds = seconds_each(lambda: evaluate(scorer, read_split(dataset, "test"), [20]), 3)
            self.board.show(
                f"{self.name}, session-knn: prefixes/s", dataset.targets("test") / seconds, at_least=10_000
            )

    def command(self, *flags: str) -> tuple[float, dict[str, float]]:
        """From starting Python on the raw files to the end of the report."""
        with tempfile.TemporaryDirectory() as out:
            (log, test), started = self.logs(), time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "narm_dist",
                "train",
                str(log),
                f"--test={test}",
                f"--out={out}",
                *flags,
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - started, json.loads(Path(out, "metrics.json").read_text())["test"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each set")
    parser.add_argument("--runs", type=Path, required=True, help="where the runs are kept")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--recbole-python", type=Path, help="of an environment that has RecBole already")
    arguments, board = parser.parse_args(), Scoreboard()
    benches = {name: Bench(arguments.data, arguments.runs, name, arguments.seeds, board) for name in SETS}
    for part in arguments.only:
        extra = []
        if part == "time":
            with tempfile.TemporaryDirectory() as work:
                dataset = benches["diginetica"].dataset()
                speed = recbole_speed(recbole_python(arguments.recbole_python), dataset, Path(work))
            extra = [(dataset.targets("train") + dataset.targets("validation")) / speed]
            board.show("One epoch of RecBole's NARM on Diginetica, from its first steps: seconds", extra[0])
        for name in arguments.sets:
            getattr(benches[name], part)(*extra)
    board.finish()


if __name__ == "__main__":
    main()
