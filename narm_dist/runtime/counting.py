"""The run of a baseline alone. It takes one pass over the data, so it needs no workers and no checkpoints."""

from typing import Any

import torch

from narm_dist.config import Config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.assembly import assemble, read_index
from narm_dist.evaluation.metrics import evaluate
from narm_dist.events import Progress, Report
from narm_dist.parallel.group import Group
from narm_dist.runtime.results import Results
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.training.stages import Stages


def fit_baseline(config: Config, dataset: Dataset, run: RunFolder, report: Report) -> None:
    group, validation, targets = Group(torch.device("cpu")), None, 0
    stage = Stages(
        lambda name: report(
            Progress(kind="progress", name=name, done=0, total=1, loss=0, targets_per_second=0)
        )
    )
    if dataset.blocks("validation"):
        with stage("indexing"):
            scorer, targets = (
                assemble(config, None, read_index(config, dataset, "train"), group),
                dataset.targets("train"),
            )
        with stage("scoring validation"):
            validation = evaluate(scorer, read_split(dataset, "validation"), config.evaluation.cutoffs)
        del scorer
    targets += dataset.targets("train") + dataset.targets("validation") * bool(config.train.catch_up)

    def summary() -> dict[str, Any]:
        seconds = stage.seconds["indexing"]
        speed = {"targets": targets, "seconds": seconds, "targets_per_second": targets / seconds}
        return {"validation": validation, "train": speed | {"workers": 1, "epochs": []}, "chosen": {}}

    Results(config, dataset, run, group, stage, lambda: None).finish(None, summary)
