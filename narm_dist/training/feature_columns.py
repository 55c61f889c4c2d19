"""Puts the items' features into the last columns of the table, where they are sharded and saved like the rest."""

import torch

from narm_dist.data.item_features import ItemFeatures
from narm_dist.parallel.table import Table


def fill_features(table: Table, features: ItemFeatures, embedding: int) -> None:
    """An item that the train split lacks also gets an embedding of zeros, so that only its features speak."""
    table.shard[table.rows_below(features.dataset.known_items("train")) :, :embedding] = 0
    done = 0
    for vectors in features.vectors(table.group.rank, table.group.size):
        table.shard[done : done + len(vectors), -features.width :] = torch.from_numpy(vectors)
        done += len(vectors)
