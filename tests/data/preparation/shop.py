"""Small logs to prepare, and plain readers of the result."""

import csv
import io
import random
from itertools import count

import pyarrow.parquet as pq

from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import prepare, read_sessions

START = 1_700_000_000
HEADER = ("session_id", "item_id", "timestamp")
SPLITS = ("train", "validation", "test")
_numbers = count()


def clicks(sessions=60, seed=0, items=25):
    """(session, item, second) in time order, with distinct times and overlapping sessions."""
    rng = random.Random(seed)
    timed = [
        (100 * session + rng.uniform(0, 400), session, rng.randrange(items))
        for session in range(sessions)
        for _ in range(rng.randint(1, 6))
    ]
    return [(session, item, START + 20 * n) for n, (_, session, item) in enumerate(sorted(timed))]


def as_csv(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def prepared(log, **options):
    """Into a new hidden folder beside the log."""
    return prepare([log], log.parent / f".data-{next(_numbers)}", PrepareOptions(**options))


def sessions_of(log, **options):
    batches = read_sessions([log], PrepareOptions(**options))
    return [(row["session_id"], row["items"]) for batch in batches for row in batch.to_pylist()]


def vocabulary(dataset):
    return pq.read_table(str(dataset.vocabulary)).to_pydict()


def stored(dataset, split):
    """The split's rows in stored order, with the user's ids for items and nanoseconds for times."""
    ids, rows = vocabulary(dataset)["item_id"], []
    for block in dataset.blocks(split):
        table = pq.ParquetFile(block.path).read_row_group(block.row_group)
        for n, row in enumerate(table.drop_columns({"times"} & set(table.column_names)).to_pylist()):
            times = (
                {"times": [time.value for time in table["times"][n]]} if "times" in table.column_names else {}
            )
            rows.append(row | times | {"items": [ids[item] for item in row["items"]]})
    return rows
