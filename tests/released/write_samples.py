"""Writes one small sample of each stored format, from a generated shop.

At each release, run it with that release's package, and keep the folder here under the release's commit:

    python -m tests.released.write_samples /sample && mv /sample tests/released/COMMIT
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import narm_dist
from tests.support.runs import train_until

ITEMS, START, DAY = 24, 1_700_000_000, 86_400
TINY = {
    "model": {"embedding": 8, "hidden": 8},
    "train": {"epochs": 2, "device": "cpu"},
    "metrics.port": "none",
}
WITH_FEATURES = TINY | {"model.feature_width": 32}
STOPPED = TINY | {"train.epochs": 3, "train.patience": 0, "checkpoint.every_seconds": 0, "checkpoint.keep": 1}
SESSIONS = [["p01"], ["p10", "p11", "p10"], ["p20", "unknown", "p21"]]
FEATURES = {
    "colour": lambda item: f"colour {item % 5}",
    "size": lambda item: "SML"[item % 3],
    "title": lambda item: f"Thing {item} of make {item // 4}",
}


def write_day(path, day):
    chance, lines = np.random.default_rng(day), ["user_id,session_id,item_id,time"]
    for session in range(100):
        items = (chance.integers(ITEMS) + chance.choice([1, 1, 1, 5], 4).cumsum()) % ITEMS
        for place, item in enumerate(items):
            lines.append(
                f"u{session % 30},{day}-{session},p{item:02},{START + day * DAY + 600 * session + place}"
            )
    path.write_text("\n".join([*lines, ""]))
    return path


def write_items(path, columns):
    rows = [[f"p{item:02}", *(FEATURES[name](item) for name in columns)] for item in range(ITEMS + 2)]
    path.write_text("".join(",".join(row) + "\n" for row in [["item_id", *columns], *rows]))
    return path


def answers_of(model):
    answers = narm_dist.load(model, "cpu").recommend_many(SESSIONS, k=5)
    return [{"items": list(items), "scores": list(scores)} for items, scores in answers]


def main(folder):
    (folder / "logs").mkdir(parents=True)
    data, live, runs = folder / "data", folder / "live", folder / "runs"
    items = write_items(folder / "items.csv", list(FEATURES))
    for day in (0, 1):
        narm_dist.prepare(write_day(folder / "logs" / f"day-{day}.csv", day), data, items=items)
        run = narm_dist.train(data, runs / f"night-{day}", settings=TINY, start_from=live if day else None)
        narm_dist.publish(run, live, force=True, device="cpu")
    narm_dist.roll_back(live)
    shutil.rmtree(live / "versions/000002")
    train_until(2, data, runs / "stopped", settings=STOPPED)
    for preset, settings in (("parallel-rnn", WITH_FEATURES), ("hybrid", TINY)):
        narm_dist.export(narm_dist.train(data, runs / preset, preset, settings), folder / "models" / preset)
        shutil.rmtree(runs / preset)
    shutil.rmtree(runs / "night-0")
    (runs / "night-1/report.html").unlink()
    models = "live", "runs/night-1", "models/parallel-rnn", "models/hybrid"
    (folder / "answers.json").write_text(json.dumps({name: answers_of(folder / name) for name in models}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
