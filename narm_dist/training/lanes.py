"""The states that session-parallel batches carry from one step to the next."""

import numpy as np
import torch
from torch import Tensor

from narm_dist.config import TrainConfig
from narm_dist.data.plan import stream_count
from narm_dist.parallel.group import Group
from narm_dist.records import Batch, Lanes, Windows

ZERO, SPARE, FIRST = 0, 1, 2  # places: of a state that stays zero, of one that padding writes, and of lane 0


def lanes_of(lanes: np.ndarray, windows: Windows) -> Lanes:
    """From `Histories.lanes`. Each such history has a window to itself."""
    at, by_position = windows.at[: len(lanes)], np.full(len(windows.span), ZERO, np.int32)
    by_position[at - windows.depth[at]] = np.where(lanes < 0, ZERO, FIRST + lanes)
    write = np.full(len(windows.at), SPARE, np.int32)
    write[: len(lanes)] = FIRST + np.where(lanes < 0, ~lanes, lanes)
    return Lanes(by_position[windows.starts], write)


class CarriedStates:
    """A worker keeps the lanes of its own streams up to date, and leaves the others alone."""

    def __init__(self, config: TrainConfig, width: int, group: Group) -> None:
        count = int(config.batch_size) if config.batches == "lanes" else 0
        self.group, self.states = group, torch.zeros(FIRST + count, width, device=group.device)

    def read(self, batch: Batch) -> Tensor | None:
        return None if batch.lanes is None else self.states.index_select(0, batch.lanes.read)

    def write(self, batch: Batch, states: Tensor | None) -> None:
        if batch.lanes is not None and states is not None:
            self.states[batch.lanes.write] = states.float()

    def saved(self) -> dict[str, Tensor]:
        """Of all lanes. A collective."""
        if not (count := len(self.states) - FIRST):
            return {}
        streams = torch.arange(count, device=self.group.device) % stream_count(count)
        own = streams % self.group.size == self.group.rank
        return {"lanes": self.group.sum(self.states[FIRST:].where(own[:, None], 0))}

    def restore(self, saved: dict[str, Tensor]) -> None:
        if "lanes" in saved:
            self.states[FIRST:] = saved["lanes"].to(self.group.device)
