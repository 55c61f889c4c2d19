"""Puts the items' features into the last columns of the table, where they are sharded and saved like the rest."""

import torch

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.data.item_features import ItemFeatures
from narm_dist.parallel.table import Table


def input_rows(config: Config, dataset: Dataset) -> int:
    """A model that reads features has a row for each item that is described, clicked or not. Otherwise 0."""
    return ItemFeatures(dataset, config.model.feature_width).rows if config.model.reads_features else 0


def fill_features(table: Table, features: ItemFeatures, embedding: int) -> None:
    """An item that the train split lacks also gets an embedding of zeros, so that only its features speak."""
    table.shard[table.rows_below(features.dataset.known_items("train")) :, :embedding] = 0
    done = 0
    for vectors in features.vectors(table.group.rank, table.group.size):
        table.shard[done : done + len(vectors), -features.width :] = torch.from_numpy(vectors)
        done += len(vectors)
