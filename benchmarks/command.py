"""A `narm train` in the background, watched from outside as an operator would: by its output and its metrics."""

import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

import narm_dist
from benchmarks.servers import family, fetch, free_ports, kill, wait_for
from narm_dist.storage import PathLike


class Training:
    def __init__(
        self,
        arguments: list[Any],
        settings: Mapping[str, Any],
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.log, self.port = log, free_ports(1)[0]
        flags = [f"--set={key}={value}" for key, value in {**settings, "metrics.port": self.port}.items()]
        command = [sys.executable, "-m", "narm_dist", "train", *map(str, arguments), *flags]
        with log.open("ab") as output:
            self.start_of_output = output.tell()
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

    def __enter__(self) -> "Training":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.has_ended():
            kill(family(self.process.pid))
        self.process.wait()

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def output(self) -> str:
        return self.log.read_bytes()[self.start_of_output :].decode()

    def metric(self, name: str) -> float:
        """Summed over its labels; 0 while there is no answer."""
        return self.metrics()[name]

    def metrics(self) -> Counter[str]:
        """From one scrape, without their prefix. Time is also listed by part, as `data_wait` and so on."""
        sums: Any = Counter()
        for group in text_string_to_metric_families(fetch(self.port, "/metrics") or ""):
            for sample in (sample for sample in group.samples if not sample.name.endswith("_created")):
                sums.update(
                    dict.fromkeys(
                        [sample.name.removeprefix("narm_"), sample.labels.get("part")], sample.value
                    )
                )
        return sums

    def wait_until(self, name: str, more_than: float = 0, seconds: float = 240) -> bool:
        """Whether the metric got there before the command ended."""
        wait_for(
            lambda: self.has_ended() or self.metric(name) > more_than, f"{name}; see {self.log}", seconds
        )
        return not self.has_ended()


def table_error(run: PathLike, expected: PathLike) -> float:
    """The largest difference between two models' item tables, over the second's largest value."""
    own, other = (narm_dist.load(path, "cpu").scorer.table.shard for path in (run, expected))  # type: ignore[attr-defined]
    return float((own - other).abs().max() / other.abs().max())
