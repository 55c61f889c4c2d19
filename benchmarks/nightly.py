"""Replays Globo a day at a time, and holds each night's warm start to a model trained from scratch.

python -m benchmarks.nightly DATA [--work FOLDER]

Both are published, so both have learnt all clicks so far, and both are scored on the whole of the next day.
A night's time is the processor time of its `narm train` and `narm publish`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import narm_dist
from benchmarks.measuring import Scoreboard
from narm_dist.data.dataset import Dataset

ASKED = 5000  # sessions of the next day


def seconds_of(*arguments: object) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "narm_dist", *map(str, arguments)], check=True, stdout=sys.stderr)
    return sum(os.times()[2:4]) - before


def train_and_publish(data: Dataset, run: Path, live: Path, *flags: object) -> dict[str, float]:
    seconds = {"train": seconds_of("train", data.folder, "--out", run, *flags)}
    return seconds | {"publish": seconds_of("publish", run, "--to", live)}


def new_articles(live: Path, days: list[Path], following: Path) -> tuple[int, int, float]:
    """Those first clicked on the last of `days`: how many, how many get listed, and their share of all places."""
    *earlier, today = (set(pq.read_table(day)["click_article_id"].to_pylist()) for day in days)
    new = today.difference(*earlier)
    sessions = (
        pq.read_table(following)
        .group_by("session_id", use_threads=False)
        .aggregate([("click_article_id", "first")])
    )
    answers = narm_dist.load(live).recommend_many([item] for item in sessions[1][:ASKED].to_pylist())
    listed = [item for answer in answers for item in answer.items]
    return len(new), len(new.intersection(listed)), sum(item in new for item in listed) / len(listed)


def replay(days: list[Path], work: Path, board: Scoreboard) -> None:
    live, data = work / "live", narm_dist.prepare(days[0], work / "data")
    train_and_publish(data, work / "night-1", live)
    for night, following in enumerate(days[2:], 2):
        data, scratch = narm_dist.prepare(days[night - 1], work / "data"), work / f"scratch-{night}"
        warm = train_and_publish(data, work / f"night-{night}", live, "--from", live)
        cold = train_and_publish(data, scratch / "run", scratch / "live")
        results = narm_dist.compare([scratch / "live", live], following, [20])
        print(json.dumps({"night": night, "seconds": [cold, warm], "difference": results[1]["difference"]}))
        for name, result in zip(("from scratch", "warm"), results, strict=True):
            board.show(f"Night {night}, {name}: Recall@20 on the next day", 100 * result["recall@20"])
        board.show(
            f"Night {night}: warm, in % of that", 100 * results[1]["recall@20"] / results[0]["recall@20"], 98
        )
        share, last = sum(warm.values()) / sum(cold.values()), following == days[-1]
        board.show(
            f"Night {night}: its time, in % of that from scratch", 100 * share, at_most=33.3 if last else None
        )
        count, listed, places = new_articles(live, days[:night], following)
        board.show(f"Night {night}: of {count:,} new articles, recommended", listed, at_least=1)
        board.show(f"Night {night}: their share of all recommendations, in %", 100 * places)
    grown = narm_dist.prepare(days[-1], work / "data")
    same = grown.fingerprint == narm_dist.prepare(days, work / "at-once").fingerprint
    board.show("The data set built day by day has the fingerprint of one built at once", same, at_least=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with globo/day-*.parquet")
    parser.add_argument("--work", type=Path, help="a new folder that keeps the runs")
    arguments, board = parser.parse_args(), Scoreboard()
    with tempfile.TemporaryDirectory() as temporary:
        replay(sorted(arguments.data.glob("globo/day-*.parquet")), arguments.work or Path(temporary), board)
    board.finish()


if __name__ == "__main__":
    main()
