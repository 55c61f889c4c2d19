"""Gives a new learner the state of an earlier model, whose items had other rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from narm_dist.checkpoint.files import read_tensors
from narm_dist.data.dataset import ORIGINS, Dataset
from narm_dist.storage import locate
from narm_dist.training.learner import Learner
from narm_dist.training.optimizers import MOMENTS
from narm_dist.training.state import load_encoder


def inherit(learner: Learner, dataset: Dataset) -> None:
    """A collective. An item that has no origin keeps the values that it has, and so do the feature columns."""
    start, group = dataset.manifest["start"], learner.group
    folder, learnt = locate(start["model"]), learner.table.shard[:, : learner.encoder.decoder.row_width]
    with (dataset.folder / ORIGINS).open("rb") as file:
        parts = (source := pq.ParquetFile(file)).iter_batches(1 << 20)
        own = [part.filter(part["row"].to_numpy() % group.size == group.rank) for part in parts]
    origins = pa.Table.from_batches(own, source.schema_arrow)
    rows, sources, weights = (torch.tensor(np.asarray(column)) for column in origins.columns)
    sources, order = sources.sort(stable=True)  # so that a piece need not look through them all
    places, weights = (rows[order].long() // group.size).to(group.device), weights[order]
    learnt.index_fill_(0, places, 0)
    for entry in start["table"]:
        first, step, sums = entry["first_row"], entry["step"], learner.row_optimizer.accumulators
        low, high = (int(torch.searchsorted(sources, row)) for row in (first, first + step * entry["rows"]))
        if len(here := low + ((sources[low:high] - first) % step == 0).nonzero()[:, 0]):
            piece, at, is_kept = (
                read_tensors(folder, entry),
                (sources[here] - first) // step,
                weights[here].isnan(),
            )
            vectors = piece["vectors"][at, : learnt.shape[1]].mul_(weights[here, None].nan_to_num(1))
            learnt.index_add_(0, places[here], vectors.to(group.device))
            if "accumulators" in piece and piece["accumulators"].shape[1:] == sums.shape[1:]:
                sums[places[here[is_kept]]] = piece["accumulators"][at[is_kept]].to(group.device)

    moments = read_tensors(folder, start["optimizer"]) if "optimizer" in start else {}
    if not set(names := MOMENTS[learner.config.optimizer]) <= set(moments):
        moments = {"step": torch.zeros(())} | dict.fromkeys(names, torch.empty(0))
    load_encoder(learner, read_tensors(folder, start["encoder"]), moments)
