"""The end of every run, with or without a network: the test, the saved model, the report and the metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.assembly import assemble, read_index
from narm_dist.evaluation.cases import Between
from narm_dist.evaluation.metrics import gains
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.evaluation.yardsticks import compare_on_test
from narm_dist.parallel.group import Group
from narm_dist.report.page import report_page
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.serving.saved_model import Resumable, save_model
from narm_dist.storage import write_file
from narm_dist.training.stages import Stages

REPORT = "report.html"


@dataclass
class Results:
    config: Config
    dataset: Dataset
    run: RunFolder
    group: Group
    stages: Stages
    between: Between

    def finish(
        self,
        network: NeuralScorer | None,
        summary: Callable[[], dict[str, Any]],
        state: Resumable | None = None,
    ) -> None:
        """A collective, and so is `summary`, which gives the metrics that are not the test's."""
        config, dataset, stage = self.config, self.dataset, self.stages
        index, test, comparison = None, None, None
        if config.baseline.kind != "none":
            with stage("indexing"):
                index = read_index(config, dataset, config.learns_through)
        if dataset.blocks("test"):
            with stage("scoring test"):
                scorer = assemble(config, network, index, self.group)
                comparison = compare_on_test(config, dataset, scorer, self.between)
            test = {key: comparison["model"][key] for key in ("cases", *gains(config.evaluation.cutoffs))}
        with stage("saving"):
            self.run.check_lease()
            save_model(self.run.model, network, index, self.group, config, dataset, state)
        metrics = {"test": test, **summary(), "comparison": comparison, "stage_seconds": stage.seconds}
        if self.group.rank == 0:
            self.run.check_lease()
            write_file(self.run.path / REPORT, report_page(self.run.path.name, config, metrics).encode())
            self.run.finish(config, metrics)
