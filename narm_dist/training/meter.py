"""Measures where each worker's time goes, and what memory it holds."""

import time

import psutil
import torch

from narm_dist.events import Steps
from narm_dist.parallel.stopwatch import Stopwatch
from narm_dist.parallel.table import Table

READ_SECONDS = 1.0
PARTS = ("data_wait", "exchange", "checkpoint", "compute")


class Meter:
    def __init__(self, table: Table) -> None:
        self.table, self.group = table, table.group
        self.waiting, self.saving = Stopwatch(), Stopwatch()
        self.last_read = -READ_SECONDS  # so that the first pause reports
        self.start()

    def start(self) -> None:
        """Forgets what came before, such as a validation."""
        self.started, self.steps, self.targets, self.summed_loss = time.perf_counter(), 0, 0, 0.0
        self.group.exchanging.take()

    def is_due(self) -> bool:
        return time.perf_counter() - self.last_read >= READ_SECONDS

    def read(self) -> Steps:
        """What has happened since the start, which is then now. A collective."""
        device, self.last_read = self.group.device, time.perf_counter()
        parts = [watch.take() for watch in (self.waiting, self.group.exchanging, self.saving)]
        parts.append(max(0.0, self.last_read - self.started - sum(parts)))
        on_gpu = device.type == "cuda"
        memory = torch.cuda.memory_reserved(device) if on_gpu else psutil.Process().memory_info().rss
        own = torch.tensor([[memory, len(self.table.shard), *parts]], dtype=torch.float64)
        memories, rows, *seconds = self.group.gather(own).T.tolist()
        reading = Steps(
            kind="steps",
            steps=self.steps,
            targets=self.targets,
            loss=self.summed_loss / self.steps,
            seconds=dict(zip(PARTS, seconds, strict=True)),
            memory_bytes=list(map(int, memories)),
            rows=list(map(int, rows)),
        )
        self.start()
        return reading
