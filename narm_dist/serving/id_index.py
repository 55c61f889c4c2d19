"""Finds ids in the catalogue, in time that does not grow with it. A dictionary would take over ten times the memory."""

from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa

from narm_dist.compiling import cached
from narm_dist.hashing import mix


class Texts(NamedTuple):
    """Text n is `letters[offsets[n] : offsets[n + 1]]`."""

    offsets: np.ndarray
    letters: np.ndarray

    @classmethod
    def of(cls, ids: pa.Array) -> "Texts":
        ids = ids if ids.type == pa.large_string() else ids.cast(pa.large_string())
        offsets, letters = (memoryview(buffer or b"").toreadonly() for buffer in ids.buffers()[1:])
        return cls(
            np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset), np.frombuffer(letters, np.uint8)
        )


class IdIndex:
    """Ids match by their text, so 7 is "7", and "007" is another item."""

    def __init__(self, distinct: pa.Array) -> None:
        self.known, self.slots = (
            Texts.of(distinct),
            np.full(2 ** (len(distinct) * 3 // 2).bit_length(), -1, np.int32),
        )
        _fill(self.slots, *self.known)

    def rows(self, ids: pa.Array) -> np.ndarray:
        """The place of each id among the known ones, or -1."""
        return _find(self.slots, *self.known, *Texts.of(ids))


@numba.njit(forceinline=True)
def _first_slot(slots: np.ndarray, offsets: np.ndarray, letters: np.ndarray, n: int) -> int:
    bits = np.uint64(1)
    for at in range(offsets[n], offsets[n + 1]):
        bits = (bits ^ np.uint64(letters[at])) * np.uint64(0x100000001B3)
    return np.int64(mix(bits)) & (len(slots) - 1)  # type: ignore[return-value]


@cached
def _fill(slots: np.ndarray, offsets: np.ndarray, letters: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        slot = _first_slot(slots, offsets, letters, row)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = row


@cached
def _find(
    slots: np.ndarray, known_offsets: np.ndarray, known: np.ndarray, offsets: np.ndarray, letters: np.ndarray
) -> np.ndarray:
    rows = np.empty(len(offsets) - 1, np.int32)
    for n in range(len(rows)):
        slot, length = _first_slot(slots, offsets, letters, n), offsets[n + 1] - offsets[n]
        while slots[slot] >= 0:
            start = known_offsets[slots[slot]]
            same = known_offsets[slots[slot] + 1] - start == length
            for at in range(length * same):
                same &= known[start + at] == letters[offsets[n] + at]
            if same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        rows[n] = slots[slot]
    return rows
