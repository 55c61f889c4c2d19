"""Turns each item's categories, text and vectors into one fixed vector of length 1.

Every category, word and element of a given vector has a random direction of its own, which depends on it and on its
column's name alone. A column is the weighted sum of its directions, so angles between items stay nearly as they were,
at any vocabulary size. Words are weighted by TF-IDF. Each column counts equally.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from narm_dist import pulse
from narm_dist.compiling import cached
from narm_dist.data.dataset import Dataset
from narm_dist.data.logs.names import plain
from narm_dist.errors import NarmError
from narm_dist.hashing import mix, u64

BATCH = 1 << 14  # items
COUNTERS = 1 << 22  # words share these for their document frequencies


class Terms(NamedTuple):
    """The non-zero elements of some items' sparse vectors."""

    items: np.ndarray
    names: np.ndarray  # hashed
    weights: np.ndarray


@dataclass(frozen=True)
class ItemFeatures:
    dataset: Dataset
    width: int

    @property
    def rows(self) -> int:
        """The vocabulary's items, and then those never clicked."""
        return self.dataset.known_items("test") + self.dataset.manifest["features"]["unclicked_items"]

    @property
    def kinds(self) -> dict[str, str]:
        """By column."""
        return self.dataset.manifest["features"]["columns"]

    def columns(self) -> dict[str, "Categories | Vectors"]:
        """What makes each column's vectors. This takes a pass over the text and the numbers."""
        return {name: KINDS[kind](self.batches(name)) for name, kind in sorted(self.kinds.items())}

    def salts(self) -> dict[str, int]:
        """Each column's, which sets its directions apart from another's. A warm start has its earlier model's."""
        if "start" not in self.dataset.manifest:
            return {name: salt_of(name) for name in self.kinds}
        by_position = {
            name: position for position, name in enumerate(self.kinds)
        }  # as the first release began one
        return self.dataset.manifest["start"].get("feature_salts", by_position)

    def vectors(self, rank: int = 0, workers: int = 1) -> Iterator[np.ndarray]:
        """[N, width] for the rows `rank::workers`, in order. An item that is not described has zeros."""
        columns, salts, first = self.columns(), self.salts(), 0
        for batch in self.batches(*columns):
            own = batch.take(np.arange((rank - first) % workers, len(batch), workers))
            total, first = np.zeros((len(own), self.width), np.float32), first + len(batch)
            for name, column in columns.items():
                total += column.vectors(own[name], salts[name], self.width)
            yield unit(total)

    def batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        path = self.dataset.features
        assert path is not None
        try:
            with path.open("rb") as file:
                for batch in pq.ParquetFile(file).iter_batches(BATCH, columns=list(columns)):
                    pulse.beat()
                    yield batch.select(columns)
        except (FileNotFoundError, pa.ArrowException) as error:
            raise NarmError(f"{path} cannot be read ({error}). Prepare the data set again.") from None


class Categories:
    def __init__(self, whole_column: Iterator[pa.RecordBatch]) -> None:
        pass

    def terms(self, values: pa.Array) -> Terms:
        items = pc.indices_nonzero(values.is_valid()).to_numpy().astype(np.int64)
        return Terms(items, _hashed(values.drop_null()), np.ones(len(items)))

    def vectors(self, values: pa.Array, salt: int, width: int) -> np.ndarray:
        return unit(_project(*self.terms(values), salt, len(values), width))


class Texts(Categories):
    def __init__(self, whole_column: Iterator[pa.RecordBatch]) -> None:
        documents, holding = 0, np.zeros(COUNTERS, np.int32)
        for batch in whole_column:
            items, names = _words(batch[0])
            np.add.at(holding, np.unique(items * COUNTERS + names % COUNTERS) % COUNTERS, 1)
            documents += len(batch) - batch[0].null_count
        self.idf = np.log((1 + documents) / (1 + holding), dtype=np.float32) + 1

    def terms(self, values: pa.Array) -> Terms:
        items, names = _words(values)
        return Terms(items, names, self.idf[names % COUNTERS].astype(np.float64))


class Vectors:
    """A lone number, such as a price, has no direction. It becomes an angle, by where it lies among the others."""

    def __init__(self, whole_column: Iterator[pa.RecordBatch]) -> None:
        count, moments = 0, np.zeros(2)
        for batch in whole_column:
            if (values := self._matrix(batch[0])).shape[1] > 1:
                break
            squashed = np.arcsinh(values, dtype=np.float64)
            count, moments = count + len(values), moments + np.array([squashed.sum(), (squashed**2).sum()])
        self.mean, square = moments / max(count, 1)
        self.deviation = max(square - self.mean**2, 1e-12) ** 0.5

    def vectors(self, values: pa.Array, salt: int, width: int) -> np.ndarray:
        matrix = self._matrix(values)
        if matrix.shape[1] == 1:
            matrix = np.hstack([(np.arcsinh(matrix) - self.mean) / self.deviation, np.ones_like(matrix)])
        elements = np.arange(matrix.shape[1])
        directions = _project(elements, elements, np.ones(len(elements)), salt, len(elements), width)
        result = np.zeros((len(values), width), np.float32)
        result[values.is_valid().to_numpy(zero_copy_only=False)] = unit(
            matrix.astype(np.float64) @ directions
        )
        return result

    @staticmethod
    def _matrix(values: pa.Array) -> np.ndarray:
        given, flat = len(values) - values.null_count, values.flatten().to_numpy()
        return flat.reshape(given, len(flat) // max(given, 1))


KINDS: dict[str, type[Categories] | type[Vectors]] = {
    "category": Categories,
    "text": Texts,
    "vector": Vectors,
}


def salt_of(name: str) -> int:
    """The same in any case and spacing. It has 31 bits."""
    return zlib.crc32(plain(name).encode()) >> 1


def _words(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each occurrence's item and hashed word."""
    lists = pc.split_pattern_regex(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), r"[^\pL\pM\pN]+")
    filled = pc.greater(pc.binary_length(words := lists.flatten()), 0)
    return pc.list_parent_indices(lists).filter(filled).to_numpy(), _hashed(words.filter(filled))


def _hashed(texts: pa.Array) -> np.ndarray:
    encoded = texts.dictionary_encode()
    distinct = [zlib.crc32(text) for text in encoded.dictionary.cast(pa.binary()).to_pylist()]
    return np.array(distinct, np.int64)[encoded.indices.to_numpy()]


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


@cached
def _project(
    items: np.ndarray, names: np.ndarray, weights: np.ndarray, salt: int, count: int, width: int
) -> np.ndarray:
    """A direction's elements are 1 or -1, by the bits of a hash."""
    out = np.zeros((count, width), np.float32)
    for term in range(len(items)):
        key, weight = mix(u64(salt << 32 | names[term])), np.float32(weights[term])
        for first in range(0, width, 64):
            bits, row = mix(key + u64(first)), out[items[term], first : first + 64]
            for j in range(len(row)):
                row[j] += weight if bits >> u64(j) & u64(1) else -weight
    return out
