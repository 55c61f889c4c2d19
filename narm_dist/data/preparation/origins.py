"""Where each table row of a warm start comes from: its own row in the earlier model, or those of its neighbours."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import ORIGINS, Dataset
from narm_dist.data.preparation.workspace import open_file

NEIGHBOURS = 16


def write_origins(dataset: Dataset, rows: np.ndarray) -> dict[str, int]:
    """`rows` has each of the earlier model's items' row in the data set. Returns how many are kept, new and retired.

    The file has `row`, `source` and `weight`. A kept item has one entry, with no weight.
    """
    items = dataset.known_items("validation")
    kept = np.flatnonzero(rows < items)
    source_of = np.full(items, -1, np.int64)
    source_of[rows[kept]] = kept
    new, sources, weights = _neighbours(dataset, source_of)
    origins = {
        "row": np.append(rows[kept], new).astype(np.int32),
        "source": np.append(kept, sources).astype(np.int32),
        "weight": pa.concat_arrays([pa.nulls(len(kept), pa.float32()), pa.array(weights, pa.float32())]),
    }
    with open_file(dataset.folder / ORIGINS, "wb") as file:
        pq.write_table(pa.table(origins), file, use_dictionary=False)
    return {"kept_items": len(kept), "new_items": items - len(kept), "retired_items": len(rows) - len(kept)}


def _neighbours(dataset: Dataset, source_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new item, the known ones clicked most often just before or after it, and their shares.

    Validation speaks only for the items that first occur in it, which it never ranks.
    """
    pairs = [np.empty(0, np.int64)]
    for split, first_row in (("train", 0), ("validation", dataset.known_items("train"))):
        for sessions in read_split(dataset, split):  # type: ignore[arg-type]
            later = np.flatnonzero(sessions.depths())
            own, other = (sessions.clicks[np.append(*at)] for at in ((later, later - 1), (later - 1, later)))
            wanted = (own >= first_row) & (source_of[own] < 0) & (source_of[other] >= 0)
            pairs.append(own[wanted].astype(np.int64) << 32 | source_of[other[wanted]])
    distinct, counts = np.unique(np.concatenate(pairs), return_counts=True)
    order = np.lexsort((-counts, distinct >> 32))
    rows = distinct[order] >> 32
    best = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < NEIGHBOURS]
    rows, sources, counts = distinct[best] >> 32, distinct[best] & 0xFFFFFFFF, counts[best]
    return rows, sources, (counts / np.bincount(rows, counts)[rows]).astype(np.float32)
