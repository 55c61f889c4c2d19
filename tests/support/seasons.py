"""A shop whose range moves on each day. Mostly an item is followed by the next one of the day's range."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

START, DAY = 1_700_000_000, 86_400
RANGE, TURNOVER, SESSIONS = 60, 15, 500
SMALL = {
    "model": {"embedding": 16, "hidden": 16, "history": 10, "embedding_dropout": 0, "hidden_dropout": 0},
    "train": {"epochs": 3, "catch_up": 1, "device": "cpu"},
    "metrics.port": "none",
}


def on_sale(day):
    return [f"{number:03}" for number in range(day * TURNOVER, day * TURNOVER + RANGE)]


def day_log(folder, day, shuffled=False):
    """The day ends with a few sessions on `late-DAY`, which only its test split has."""
    generator, items, clicks = np.random.default_rng(day), on_sale(day), []
    for number in range(SESSIONS):
        steps = np.where(generator.random(5) < 0.85, 1, generator.integers(RANGE, size=5))
        session = [items[at] for at in (generator.integers(RANGE) + steps.cumsum()) % RANGE]
        session = [items[7], f"late-{day}", items[3]] if number >= SESSIONS - 6 else session
        for place, item in enumerate(session):
            time = START + day * DAY + number * (DAY // SESSIONS) + place
            clicks.append({"session_id": f"{day}-{number}", "item_id": item, "time": time})
    table = pa.Table.from_pylist(clicks)
    if shuffled:
        table = table.set_column(1, "item_id", table["item_id"].take(generator.permutation(len(table))))
    folder.mkdir(exist_ok=True)
    pq.write_table(table, path := folder / f"day-{day}.parquet")
    return path
