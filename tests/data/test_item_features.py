import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import narm_dist
from narm_dist.data import item_features
from narm_dist.data.item_features import ItemFeatures
from tests.support.datasets import write_log

TITLES = ["Red wool hat", "red RED socks, wool", "Blue tent", "Café hat", "café; hat!", None]


def features_of(folder, column, width=4096):
    """Items 0 to 2 are clicked, and so have the first rows."""
    pq.write_table(pa.table({"item_id": range(6), **column}), folder / "items.parquet")
    log = write_log(folder / "log.parquet", [[0, 1, 2]] * 3)
    return ItemFeatures(narm_dist.prepare(log, folder / "data", items=folder / "items.parquet"), width)


def cosines(sparse):
    names = sorted({name for row in sparse for name in row})
    dense = np.array([[row.get(name, 0) for name in names] for row in sparse], float)
    dense /= np.maximum(np.linalg.norm(dense, axis=1, keepdims=True), 1e-9)
    return dense @ dense.T


def tf_idf():
    words = [
        ["red", "wool", "hat"],
        ["red", "red", "socks", "wool"],
        ["blue", "tent"],
        *[["café", "hat"]] * 2,
        [],
    ]
    holding = Counter(word for own in words for word in set(own))
    return [
        {word: own.count(word) * (1 + math.log(6 / (1 + holding[word]))) for word in own} for own in words
    ]


def angles(prices):
    squashed = np.arcsinh(prices)
    return [{"z": z, "one": 1} for z in (squashed - squashed.mean()) / squashed.std()] + [{}]


GIVEN = [[1.5, 0, 0], [3.0, 0.5, 0], [0, 0, -2.5], [-1.5, 0, 1], [0, 0, 0]]
COLUMNS = {
    "title": (TITLES, tf_idf()),
    "brand": (["a", "b", "a", "007", "7", None], [{"a": 1}, {"b": 1}, {"a": 1}, {"007": 1}, {"7": 1}, {}]),
    "picture": ([*GIVEN, None], [*(dict(enumerate(vector)) for vector in GIVEN), {}]),
    "price": ([0.5, 9.5, 10.5, 80.5, 3000.5, None], angles([0.5, 9.5, 10.5, 80.5, 3000.5])),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_items_lie_at_the_angles_of_their_sparse_features(tmp_path, name):
    values, sparse = COLUMNS[name]
    (vectors,) = features_of(tmp_path, {name: values}).vectors()
    assert vectors @ vectors.T == pytest.approx(cosines(sparse), abs=0.05)


def test_each_worker_makes_its_own_rows_in_batches_of_any_size(tmp_path, monkeypatch):
    features = features_of(tmp_path, {name: values for name, (values, _) in COLUMNS.items()}, 70)
    (whole,) = features.vectors()
    monkeypatch.setattr(item_features, "BATCH", 1)
    assert len(whole) == features.rows == 6
    for rank in range(4):
        assert np.concatenate(list(features.vectors(rank, 4))) == pytest.approx(whole[rank::4], abs=1e-6)


def test_a_column_is_known_by_its_name_and_not_its_place(tmp_path):
    columns = {name: values for name, (values, _) in COLUMNS.items()}
    reordered = {name.title(): columns[name] for name in reversed(columns)}
    swapped = columns | {"brand": columns["title"], "title": columns["brand"]}
    vectors = []
    for number, given in enumerate([columns, reordered, swapped]):
        (folder := tmp_path / str(number)).mkdir()
        vectors += features_of(folder, given, 64).vectors()
    assert vectors[0] == pytest.approx(vectors[1], abs=1e-6) and not np.allclose(
        vectors[0], vectors[2], atol=0.01
    )
