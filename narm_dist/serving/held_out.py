"""The sessions that several models are scored on, in each one's own table rows."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.arrangement import arrange
from narm_dist.data.blocks import read_ids, read_split
from narm_dist.data.dataset import Block, Dataset
from narm_dist.data.learnt import Learnt, without_learnt
from narm_dist.data.preparation.sessions import lengths
from narm_dist.data.sessions import Sessions
from narm_dist.data.users import with_earlier
from narm_dist.evaluation.comparison import Part
from narm_dist.records import Reading
from narm_dist.serving.model import Model
from narm_dist.serving.published import Published
from narm_dist.serving.saved_model import SavedModel
from narm_dist.storage import PathLike

ENOUGH = 0.1  # of a test split, to judge a model by


def parts_of_test_split(
    models: Sequence[Model], dataset: Dataset, learnt: Sequence[Learnt]
) -> Iterator[Part]:
    """Without the targets that are in any of those records."""
    ids, reading = read_ids(dataset.vocabulary), _widest(models)
    rows = [model.rows(ids) for model in models]
    with tempfile.TemporaryDirectory(prefix="narm-") as name:
        folder = UPath(name)
        if doubtful := [record for record in learnt if record.spared != dataset.fingerprint]:
            blocks = []
            for number, sessions in enumerate(filter(len, without_learnt(dataset, ids, doubtful))):
                pq.write_table(sessions, path := f"{name}/unlearnt-{number}.parquet", len(sessions))
                blocks.append(Block(path, 0, _targets(sessions)))
            if not blocks:
                return
            dataset = replace(dataset, arranged={"test": blocks})
        if dataset.manifest.get("has_users") and dataset.manifest["has_times"] and dataset.blocks("test"):
            dataset = arrange(dataset, folder, reading, splits=["test"])
        for part in read_split(dataset, "test", columns=reading.columns):
            yield Part(part, [part.renumbered(own) for own in rows])


def unlearnt_share(dataset: Dataset, model: SavedModel) -> float:
    """Of the test split's targets."""
    if (learnt := model.learnt()).spared == dataset.fingerprint or not dataset.targets("test"):
        return 1.0
    left = without_learnt(dataset, read_ids(dataset.vocabulary), [learnt])
    return sum(map(_targets, left)) / dataset.targets("test")


def fit_to_judge(model: PathLike, dataset: Dataset) -> SavedModel:
    """A published model has learnt its own test clicks. On those, the model that passed the gate stands in."""
    saved, published = SavedModel.open(model), Published.find(model)
    return (
        SavedModel.open(published.gated) if published and unlearnt_share(dataset, saved) < ENOUGH else saved
    )


def _targets(sessions: pa.Table) -> int:
    return int(lengths(sessions).sum()) - len(sessions)


def parts_of_log(models: Sequence[Model], batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    for batch in with_earlier(batches, _widest(models)):
        numbered = Sessions.from_arrow(batch["items"], lambda ids: ids.dictionary_encode().indices.to_numpy())
        yield Part(numbered, [model.sessions(batch) for model in models])


def _widest(models: Sequence[Model]) -> Reading:
    """Takes in all that any of them reads."""
    return Reading(*map(max, zip(*(model.scorer.reading for model in models), strict=True)))
