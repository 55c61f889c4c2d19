"""Trains, saves and tests a 10-million-item table on two CPU workers, and checks each one's peak memory.

python -m benchmarks.memory
"""

import tempfile
from pathlib import Path

import narm_dist
from benchmarks.generated import generate
from benchmarks.measuring import Scoreboard
from narm_dist.config import load_config

ITEMS, WORKERS = 10_000_000, 2
SETTINGS = {
    "model.embedding": 100,
    "train": {"epochs": 1, "device": "cpu", "batch_size": 8192},
    "checkpoint.every_seconds": 15,
}


def main() -> None:
    board = Scoreboard()
    with tempfile.TemporaryDirectory() as work:
        dataset = generate(Path(work, "data"), ITEMS, 1_000_000, test_targets=400)
        train = narm_dist.train(dataset, Path(work, "run"), settings=SETTINGS, workers=WORKERS).metrics[
            "train"
        ]
    shard = 4 * load_config(settings=SETTINGS).model.embedding * ITEMS / WORKERS / 1e9
    board.show("A worker's shard, GB", shard)
    for rank, peak in enumerate(train["peak_memory_bytes"]):
        board.show(
            f"Worker {rank}'s peak resident memory, GB", peak / 1e9, at_most=round(1.3 * shard + 1.5, 2)
        )
    board.finish()


if __name__ == "__main__":
    main()
