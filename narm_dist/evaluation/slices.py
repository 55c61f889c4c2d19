"""Three ways to sort cases into kinds: by prefix length, by the target's popularity, and repeat against new."""

import numpy as np

from narm_dist.data.sessions import Sessions

LONGEST_PREFIXES = (1, 2, 3, 5, 10, 20)
TOP_SHARES = (0.01, 0.1, 0.5, 1.0)
SLICES = {
    "prefix_length": ("1", "2", "3", "4-5", "6-10", "11-20", "21+"),
    "popularity": ("top 1%", "1-10%", "10-50%", "bottom 50%", "unknown"),
    "target": ("new", "repeat"),
}


def kinds_of_cases(sessions: Sessions, rows: np.ndarray, items: int) -> dict[str, np.ndarray]:
    """Each case's place among the labels of each of `SLICES`.

    `sessions` gives every distinct item a number of its own, known or not. `rows` has the same clicks as the
    rows of a model with `items` items, which are sorted by popularity.
    """
    depths = sessions.depths()
    bands = np.searchsorted(np.ceil(np.multiply(TOP_SHARES, items)), np.where(rows < 0, items, rows), "right")
    kinds = np.searchsorted(LONGEST_PREFIXES, depths), bands, _repeats(sessions)
    return {name: kind[depths > 0] for name, kind in zip(SLICES, kinds, strict=True)}


def _repeats(sessions: Sessions) -> np.ndarray:
    session = np.repeat(np.arange(len(sessions.lengths), dtype=np.int64), sessions.lengths)
    repeats = np.ones(len(session), np.int64)
    repeats[np.unique((session << 32) + sessions.clicks, return_index=True)[1]] = 0
    return repeats
