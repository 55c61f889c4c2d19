"""Small data sets, written straight in the stored format so that they can have many tiny blocks."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narm_dist.data.dataset import Dataset


def chain_sessions(count, items, seed=0, longest=9):
    """Mostly item i is followed by item 3i + 1, so there is something to learn."""
    generator, sessions = np.random.default_rng(seed), []
    for length in generator.integers(2, longest + 1, count):
        session = [int(generator.integers(items))]
        while len(session) < length:
            session.append(
                (3 * session[-1] + 1) % items if generator.random() < 0.8 else int(generator.integers(items))
            )
        sessions.append(session)
    return sessions


def write_dataset(folder, train, validation=(), test=(), block_sessions=7):
    folder.mkdir(parents=True)
    clicks = Counter(item for session in train for item in session)
    row_of, splits = {item: row for row, (item, _) in enumerate(clicks.most_common())}, {}
    for name, sessions in {"train": train, "validation": validation, "test": test}.items():
        rows = [[row_of.setdefault(item, len(row_of)) for item in session] for session in sessions]
        table = pa.table({"items": pa.array(rows, pa.list_(pa.int32())), "position": pa.arange(0, len(rows))})
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=block_sessions)
        starts = range(0, len(rows), block_sessions)
        targets = [sum(len(session) - 1 for session in rows[at : at + block_sessions]) for at in starts]
        splits[name] = {
            "known_items": len(row_of),
            "files": [{"path": f"{name}.parquet", "targets": targets}],
        }
    pq.write_table(
        pa.table({"item_id": list(row_of), "clicks": [clicks[item] for item in row_of]}),
        folder / "items.parquet",
    )
    (folder / "dataset.json").write_text(
        json.dumps({"format": 1, "fingerprint": folder.name, "splits": splits})
    )
    return Dataset.open(folder)


def write_log(path, sessions):
    """One row for each session."""
    pq.write_table(pa.table({"session_id": range(len(sessions)), "items": sessions}), path)
    return path
