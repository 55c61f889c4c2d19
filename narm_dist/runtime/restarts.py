"""Decides whether a failure is worth another try."""

from dataclasses import dataclass
from typing import Literal

from narm_dist.errors import NarmError
from narm_dist.events import Event, Report, Restart, Workers


@dataclass
class Restarts:
    """A run may fail any number of times, so long as it keeps reaching new checkpoints."""

    limit: int
    log: str
    report: Report
    in_a_row: int = 0

    def pass_on(self, event: Event) -> None:
        if event["kind"] == "checkpoint" and event["new"]:
            self.in_a_row = 0
        self.report(event)

    def record(self, cause: Literal["failure", "hang", "resize"], what: str) -> None:
        self.report(Workers(kind="workers", count=0))
        self.in_a_row += cause != "resize"
        if self.in_a_row > self.limit:
            raise NarmError(
                f"{what} Giving up after {self.limit} restarts without a new checkpoint (recovery.restarts). "
                f"The details are in {self.log}, and the same command resumes the run."
            )
        self.report(Restart(kind="restart", cause=cause, text=f"{what} Restarting from the last checkpoint."))
