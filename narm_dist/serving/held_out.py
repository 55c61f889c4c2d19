"""The sessions that several models are scored on, in each one's own table rows."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from upath import UPath

from narm_dist.data.arrangement import arrange
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.data.sessions import Sessions
from narm_dist.data.users import with_earlier
from narm_dist.evaluation.comparison import Part
from narm_dist.records import Reading
from narm_dist.serving.model import Model
from narm_dist.serving.saved_model import read_item_ids


def parts_of_test_split(models: Sequence[Model], dataset: Dataset) -> Iterator[Part]:
    ids, reading = read_item_ids(dataset.vocabulary), _widest(models)
    rows = [model.rows(ids) for model in models]
    with tempfile.TemporaryDirectory(prefix="narm-") as folder:
        if dataset.manifest.get("has_users") and dataset.manifest["has_times"]:
            dataset = arrange(dataset, UPath(folder), reading, splits=["test"])
        for part in read_split(dataset, "test", columns=reading.columns):
            yield Part(part, [part.renumbered(own) for own in rows])


def parts_of_log(models: Sequence[Model], batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    for batch in with_earlier(batches, _widest(models)):
        numbered = Sessions.from_arrow(batch["items"], lambda ids: ids.dictionary_encode().indices.to_numpy())
        yield Part(numbered, [model.sessions(batch) for model in models])


def _widest(models: Sequence[Model]) -> Reading:
    """Takes in all that any of them reads."""
    return Reading(*map(max, zip(*(model.scorer.reading for model in models), strict=True)))
