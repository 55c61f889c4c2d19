"""Item popularity in constant space, and negatives drawn from it."""

from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from narm_dist.data.dataset import Dataset


class Popularity(NamedTuple):
    """Rows are sorted by clicks, so they form runs of equal count: under 45,000 runs in a billion clicks."""

    edges: np.ndarray  # [R + 1] run r is the rows edges[r]:edges[r + 1]
    clicks: np.ndarray  # [R] on each row of the run
    chance: np.ndarray  # [R] of drawing one given row of the run
    below: np.ndarray  # [R] of drawing from an earlier run

    @classmethod
    def from_runs(cls, edges: np.ndarray, clicks: np.ndarray, power: float) -> "Popularity":
        clicks = np.maximum(clicks, 1).astype(np.float64)  # items new in validation count one click
        weight = clicks**power
        mass = weight * np.diff(edges)
        return cls(edges, clicks, weight / mass.sum(), (np.cumsum(mass) - mass) / mass.sum())

    @classmethod
    def of(cls, dataset: Dataset, power: float) -> "Popularity":
        """Over the items that the model will know, from their clicks in the train split alone."""
        items = dataset.known_items("validation")
        starts, counts, seen, last = [], [], 0, -1
        with dataset.vocabulary.open("rb") as file:
            for part in pq.ParquetFile(file).iter_batches(1 << 20, columns=["clicks"]):
                clicks = part["clicks"].to_numpy()[: items - seen]
                changes = np.flatnonzero(np.diff(clicks, prepend=last))
                starts.append(changes + seen)
                counts.append(clicks[changes])
                seen, last = seen + len(clicks), clicks[-1]
                if seen == items:
                    break
        return cls.from_runs(np.concatenate([*starts, [items]]), np.concatenate(counts), power)

    def run_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, rows, "right") - 1

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """One row from each of `count` equal slices of the distribution: unbiased, with less variance."""
        points = (np.arange(count) + generator.random(count)) / count
        run = np.searchsorted(self.below, points, "right") - 1
        rows = self.edges[run] + ((points - self.below[run]) / self.chance[run]).astype(np.int64)
        return np.minimum(rows, self.edges[run + 1] - 1).astype(np.int32)
