"""What checkpoints and restarts cost, and whether a killed run on real data ends as an unbroken one does.

python -m benchmarks.recovery --data FOLDER [--only stall|restart|resume]
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import narm_dist
from benchmarks.command import Training, table_error
from benchmarks.generated import generate
from benchmarks.measuring import Scoreboard, standard_split
from benchmarks.servers import family, kill, named
from narm_dist.config import load_config

ITEMS = 1_000_000
ON_CPU = {"train.device": "cpu", "train.precision": "fp32"}
NO_DROPOUT = {"model.embedding_dropout": 0, "model.hidden_dropout": 0}


def stall(board: Scoreboard, data: Path, work: Path) -> None:
    """Counts the slower steps while a checkpoint is written, as well as the wait for its copy."""
    every, readings, saves = 15, list[Any](), list[int]()

    def listen(event: Any) -> None:
        if event["kind"] == "steps":
            readings.append(event)
        elif event["kind"] == "checkpoint":
            saves.append(len(readings))

    dataset = generate(work / "data", ITEMS, 1_500_000)
    settings = ON_CPU | {"train.epochs": 1, "train.batch_size": 1024, "checkpoint.every_seconds": every}
    narm_dist.train(dataset, work / "run", settings=settings, report=listen)
    seconds = [sum(part[0] for part in reading["seconds"].values()) for reading in readings]
    usual = statistics.median(s / reading["steps"] for s, reading in zip(seconds, readings, strict=True))
    lost = (sum(seconds) - usual * sum(reading["steps"] for reading in readings)) / len(saves)
    waited = sum(reading["seconds"]["checkpoint"][0] for reading in readings) / len(saves)
    board.show(f"A million items, mean of {len(saves)} checkpoints: seconds waited", waited)
    board.show("  seconds lost in all, against the median step", lost)
    share = 100 * max(lost, waited) / load_config().checkpoint.every_seconds
    board.show("  as a share of the default interval, %", share, at_most=2)


def restart(board: Scoreboard, data: Path, work: Path) -> None:
    """Up to the first report of steps, which comes after 16 of them."""
    dataset = generate(work / "data", ITEMS, 4_000_000)
    settings = ON_CPU | {"train.batch_size": 512, "checkpoint.every_seconds": 10}
    with Training([dataset.folder, "--out", work / "run", "--workers", 2], settings, work / "log") as command:
        for number in range(3):
            assert command.wait_until("checkpoints_total", command.metric("checkpoints_total"))
            named("RayTrainWorker", command.process.pid)[number % 2].kill()
            killed = time.perf_counter()
            assert command.wait_until("restarts_total", number)
            assert command.wait_until("steps_total", command.metric("steps_total"))
            board.show(
                "A million items, 2 workers: from a kill to steps, s",
                time.perf_counter() - killed,
                at_most=20,
            )


def resume(board: Scoreboard, data: Path, work: Path) -> None:
    """Kills the command and all its processes part of the way through the first epoch, and again later in it."""
    dataset = standard_split(data, "diginetica", work)

    def train(name: str, settings: dict[str, Any], *workers: int) -> int:
        settings = ON_CPU | {"train.epochs": 1, "checkpoint.every_seconds": 3} | settings
        for number, count in enumerate(workers, 1):
            arguments = [dataset.folder, "--out", work / name, "--workers", count]
            with Training(arguments, settings, work / "log") as command:
                if number == len(workers):
                    assert command.process.wait() == 0, command.output()
                else:
                    assert command.wait_until("progress_ratio", 0.3 * number), command.output()
                    kill(family(command.process.pid))
                assert ("Resuming" in command.output()) == (number > 1), command.output()
        return json.loads((work / name / "metrics.json").read_text())["train"]["targets"]

    for title, settings, workers, tolerance in [
        ("2, 3, then 1 workers, no dropout", NO_DROPOUT, (2, 3, 1), 1000),
        ("2, then 2 workers, with dropout", {}, (2, 2), 0),
    ]:
        targets = train("broken", settings, *workers) - train("unbroken", settings, workers[0])
        error = table_error(work / "broken", work / "unbroken")
        board.show(f"Diginetica, {title}: table off by, millionths", 1e6 * error, at_most=tolerance)
        board.show("  targets more or fewer", abs(targets), at_most=0)
        for name in ("broken", "unbroken"):
            shutil.rmtree(work / name)


def main() -> None:
    parts = {part.__name__: part for part in (stall, restart, resume)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds diginetica/train.parquet and test.parquet"
    )
    parser.add_argument("--only", choices=parts)
    arguments, board = parser.parse_args(), Scoreboard()
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](board, arguments.data, Path(work))
    board.finish()


if __name__ == "__main__":
    main()
