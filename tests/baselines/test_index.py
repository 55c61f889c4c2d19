from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.baselines import Index
from tests.support.datasets import chain_sessions, write_dataset


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A data set whose sessions are not stored in the order of time, and each split's (position, rows)."""
    splits = chain_sessions(40, 30), chain_sessions(9, 40, seed=1)
    dataset, sessions = write_dataset(tmp_path_factory.mktemp("index") / "data", *splits), {}
    for start, split in enumerate(("train", "validation")):
        path = str(dataset.folder / f"{split}.parquet")
        table = pq.read_table(path, columns=["items"])
        positions = 100 * start + np.random.default_rng(0).permutation(len(table))
        pq.write_table(table.append_column("position", pa.array(positions)), path, row_group_size=7)
        sessions[split] = list(zip(positions, table["items"].to_pylist(), strict=True))
    return dataset, sessions


@given(st.integers(0, 300), st.sampled_from(["train", "validation"]))
def test_it_counts_every_click_and_keeps_the_newest_sessions_that_fit(stored, most_clicks, through):
    dataset, splits = stored
    sessions = [rows for _, rows in sorted(splits["train"] + splits["validation"] * (through != "train"))][
        ::-1
    ]
    index, clicks = (
        Index.read(dataset, through, most_clicks, 100),
        Counter(row for rows in sessions for row in rows),
    )
    assert index.popular.tolist() == sorted(clicks, key=lambda row: (-clicks[row], row))

    kept = [
        set(s)
        for s, total in zip(sessions, accumulate(map(len, sessions)), strict=True)
        if total <= most_clicks
    ]
    assert [sorted(index.members[a:b]) for a, b in pairwise(index.offsets)] == list(map(sorted, kept))
    assert [index.holders[a:b].tolist() for a, b in pairwise(index.starts)] == [
        [n for n, session in enumerate(kept) if row in session] for row in range(len(clicks))
    ]
