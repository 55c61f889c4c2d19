"""The least time that work can take: its operations and bytes, at the rates that this machine reaches."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
import torch

from benchmarks.measuring import copy_rate, seconds_each
from benchmarks.speed.bench import limit
from narm_dist.data.dataset import Dataset
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import read_sessions
from narm_dist.kernels.cpu.products import HAS_BF16
from narm_dist.serving.saved_model import SavedModel
from narm_dist.training.sizing import Hardware, Size


def target_seconds(size: Size) -> float:
    """For a target: its products at the limit of their precision, and three trips of each table row that it touches."""
    (width, query, weights), config = size.widths(), size.config
    scoring = limit("fp32" if config.loss.is_ranking else config.train.precision)
    rows = 2 + size.scored() / int(config.train.batch_size)
    return (
        6 * weights / limit("fp32") + 6 * query * size.scored() / scoring + 3 * rows * 4 * width / copy_rate()
    )


def case_seconds(items: int, width: int) -> float:
    """To score the catalogue for one query, at the faster precision."""
    return 2 * items * width / max(limit("fp32"), limit("bf16") if HAS_BF16 else 0)


class Floors(NamedTuple):
    """In seconds, for the parts of the commands."""

    training: float
    test: float  # to score the test split
    cases: float  # every case of a log
    sessions: float  # each of its sessions once
    reading: float  # the model's files
    writing: float

    @classmethod
    def of(cls, run: Path, dataset: Dataset, log: Path, scratch: Path) -> "Floors":
        saved, content = SavedModel.open(run), list[bytes]()
        size = Size(saved.config, saved.manifest["items"], Hardware.of(torch.device("cpu")))
        lengths = [pc.list_value_length(part["items"]) for part in read_sessions([log], PrepareOptions())]
        sessions, clicks = sum(map(len, lengths)), sum(pc.sum(part).as_py() for part in lengths)
        case = case_seconds(size.items, size.widths()[1])

        def read() -> None:
            content[:] = (path.read_bytes() for path in saved.folder.iterdir())

        def write() -> None:
            with (scratch / "copy").open("wb", buffering=0) as file:
                file.writelines(content)
                os.fsync(file.fileno())

        targets = json.loads((run / "metrics.json").read_text())["train"]["targets"]
        scoring = (case * count for count in (dataset.targets("test"), clicks - sessions, sessions))
        return cls._make(
            [targets * target_seconds(size), *scoring, seconds_each(read, 1), seconds_each(write, 1)]
        )
