"""What a run on Ray is told, as it crosses from the caller to the driver and on to each worker."""

import re
from typing import Any, NamedTuple

from upath import UPath

from narm_dist.config import MAX_WORKERS, Config
from narm_dist.data.dataset import MANIFEST
from narm_dist.errors import NarmError
from narm_dist.lease import Lease
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.storage import locate

WorkersAsked = int | tuple[int, int] | str  # N, (MIN, MAX), or either as the command line spells it


class Job(NamedTuple):
    """Plain JSON."""

    settings: dict[str, Any]
    data: str
    out: str
    lease: tuple[int, str]  # its number and token
    workers: tuple[int, int] | None  # the fewest and the most

    @property
    def config(self) -> Config:
        return Config.model_validate(self.settings)

    @property
    def run(self) -> RunFolder:
        return RunFolder(locate(self.out), Lease(locate(self.out), *self.lease))

    @property
    def shared_paths(self) -> dict[UPath, UPath]:
        """The folders that every node must see, and a file in each."""
        data, out = locate(self.data), locate(self.out)
        return {data: data / MANIFEST, out: Lease(out, *self.lease).path}


def worker_range(workers: WorkersAsked) -> tuple[int, int]:
    text = ":".join(map(str, workers)) if isinstance(workers, tuple | list) else str(workers)
    match = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", text)
    fewest, most = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= fewest <= most <= MAX_WORKERS:
        raise NarmError(
            f"--workers takes N or MIN:MAX, whole numbers from 1 to {MAX_WORKERS}, not {workers!r}."
        )
    return fewest, most
