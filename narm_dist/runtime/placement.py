"""How many workers a job wants, and what each one reserves."""

import os
from typing import NamedTuple

import psutil

from narm_dist.errors import NarmError
from narm_dist.machine import usable_cores

Resources = dict[str, float]


class Placement(NamedTuple):
    fewest: int
    most: int
    cpus: int  # that each worker reserves
    gpus: float
    threads: int

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus == 1 else "gloo"  # NCCL refuses two ranks on one card

    @property
    def resources(self) -> Resources:
        return {"CPU": self.cpus} | ({"GPU": int(self.gpus * 1e4) / 1e4} if self.gpus else {})

    def room_on(self, nodes: list[Resources]) -> int:
        return sum(
            min(int(node.get(name, 0) / each) for name, each in self.resources.items()) for node in nodes
        )

    def on_fewer(self, nodes: list[Resources]) -> "Placement":
        """With fewer cores each, if only then the fewest workers fit on the nodes that are left."""
        cpus = min(self.cpus, _cores_each(self.fewest, nodes))
        return (
            self if cpus == self.cpus or not self.room_on(nodes) else self._replace(cpus=cpus, threads=cpus)
        )


def place(
    workers: tuple[int, int] | None, device: str, private: bool, nodes: list[Resources], cores: int
) -> Placement:
    """By default, up to one worker for each GPU, or else for each node. A private Ray shares this machine's `cores`."""
    cards = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if private and device == "cuda" and not cards:
        raise NarmError("train.device is cuda, but Ray finds no GPU. Use train.device=auto or cpu.")
    fewest, most = workers or (1, cards or max(1, sum(node.get("CPU", 0) >= 1 for node in nodes)))
    if private:
        return Placement(fewest, most, 1, 1 / -(-most // cards) if cards else 0, threads_each(cores, most))
    if cards or device == "cuda":
        return Placement(fewest, most, 1, 1, 4)
    each = _cores_each(most, nodes)
    return Placement(fewest, most, each, 0, each)


def training_cores() -> int:
    """That a private Ray's workers share."""
    asked, usable = os.environ.get("OMP_NUM_THREADS", ""), usable_cores()
    return int(asked) if asked.isdecimal() else min(usable, psutil.cpu_count(logical=False) or usable)


def threads_each(cores: int, workers: int) -> int:
    return max(1, cores // workers)


def _cores_each(workers: int, nodes: list[Resources]) -> int:
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    sizes = range(1, max(cpus, default=0) + 1)
    return max((n for n in sizes if sum(count // n for count in cpus) >= workers), default=1)
