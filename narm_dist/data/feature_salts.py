"""Finds the salts that an earlier model's feature vectors were made with, so that a warm start makes the same ones.

A column's salt comes from its name. A model from the first release has the columns' positions instead, and so has any
that went on from one. Neither the names nor their order were saved, but the vectors in its table show them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.item_features import ItemFeatures, salt_of, unit

SAME = (
    0.98  # the mean cosine from which two sets of vectors are taken for the same, but for a few edited items
)
DROPPED_COLUMNS = 8  # that the earlier file may have had


def earlier_salts(features: ItemFeatures, ids: pa.Array, stored: np.ndarray) -> dict[str, int]:
    """By column. `stored` has the model's feature vectors of the items with these ids."""
    by_name = {name: salt_of(name) for name in features.kinds}
    wanted = ids.cast(pa.string())
    found = [
        batch.filter(pc.is_in(batch["item_id"], wanted)) for batch in features.batches("item_id", *by_name)
    ]
    described = pa.concat_batches(found)
    stored = stored[pc.index_in(described["item_id"], wanted).to_numpy()]
    if not (is_described := stored.any(axis=1)).any():
        return by_name
    described, stored, columns = described.filter(is_described), stored[is_described], features.columns()

    def likeness(salts: dict[str, int]) -> float:
        total = sum(
            columns[name].vectors(described[name], salt, features.width) for name, salt in salts.items()
        )
        return float(np.mean(np.sum(unit(np.asarray(total)) * stored, axis=1)))

    for salts in (by_name, {name: position for position, name in enumerate(by_name)}):
        if likeness(salts) > SAME:
            return salts
    # A column that is part of a sum still points its way. The clearest matches are taken first.
    positions = range(len(by_name) + DROPPED_COLUMNS)
    pairs = [(name, salt) for name in by_name for salt in (by_name[name], *positions)]
    chosen: dict[str, int] = {}
    for name, salt in sorted(pairs, key=lambda pair: -likeness(dict([pair]))):
        if name not in chosen and salt not in chosen.values():
            chosen[name] = salt
    return chosen
