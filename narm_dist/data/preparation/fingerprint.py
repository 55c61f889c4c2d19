"""A digest of Arrow columns that ignores how they are batched, sliced or laid out in memory."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.logs.table import is_list


class Fingerprint:
    def __init__(self) -> None:
        # Each column's nulls, lengths and values run on as separate streams from one batch to the next.
        self._streams: dict[str, hashlib._Hash] = defaultdict(hashlib.sha256)

    def add(self, columns: Sequence[pa.Array | pa.ChunkedArray]) -> "Fingerprint":
        for number, column in enumerate(columns):
            for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
                self._add(str(number), chunk)
        return self

    def _add(self, name: str, values: pa.Array) -> None:
        self._feed(name + " present", values.is_valid())
        values = values.drop_null()
        if is_list(values.type):
            self._feed(name + " lengths", pc.list_value_length(values))
            self._add(name + " element", values.flatten())
        elif pa.types.is_string(values.type):
            self._feed(name + " lengths", pc.binary_length(values))
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "")[0]
            self._streams[name].update(text.as_buffer())
        else:
            self._feed(name, values)

    def _feed(self, name: str, values: pa.Array) -> None:
        self._streams[name].update(values.to_numpy(zero_copy_only=False).view(np.uint8).data)

    def __str__(self) -> str:
        return hashlib.sha256(
            b"".join(self._streams[name].digest() for name in sorted(self._streams))
        ).hexdigest()
