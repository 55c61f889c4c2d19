"""Keeps a group of workers running on Ray: replaces it after a failure or a hang, and resizes it.

It holds no training state. Each group goes on from the newest checkpoint, and takes one before a planned change.
"""

import threading
import time
from dataclasses import dataclass
from typing import Literal

import ray
from upath import UPath

from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError
from narm_dist.events import Report, note
from narm_dist.runtime.job import Job
from narm_dist.runtime.placement import Placement, place, training_cores
from narm_dist.runtime.ray_nodes import cause_and_node, check_on_every_node
from narm_dist.runtime.ray_seats import Seats, draining_nodes, live_nodes, most_room, release_all
from narm_dist.runtime.ray_train import WorkerGroup
from narm_dist.runtime.restarts import Restarts
from narm_dist.runtime.watchdog import Watchdog
from narm_dist.storage import locate, names_in

POLL_SECONDS, SURVEY_SECONDS = 0.1, 1.0
WAIT_SECONDS, HOPELESS_SECONDS = 900, 30  # for `recovery.wait_seconds: auto`; nodes may still be joining
SETTLE_SECONDS = 5  # nodes tend to come together, and one resize should serve them all

Interruption = tuple[Literal["failure", "hang", "resize"], str]


@dataclass
class Coordinator:
    job: Job
    private: bool
    scratch: str
    report: Report
    stop_asked: threading.Event

    def __post_init__(self) -> None:
        config = self.job.config
        self.recovery, self.has_run = config.recovery, False
        self.restarts = Restarts(self.recovery.restarts, str(self.job.run.log), self.report)
        self.placement = place(
            self.job.workers, config.train.device, self.private, live_nodes(), training_cores()
        )

    def run(self) -> None:
        """Until the run is done or has stopped on request."""
        check_on_every_node(self._shared_paths())
        while not self.stop_asked.is_set():
            placement, size = self.find_room()
            if not size:
                return
            where = "a local Ray" if self.private else "the Ray cluster"
            sharing = ", sharing GPUs over gloo" if 0 < placement.gpus < 1 else ""
            self.report(note(f"Starting {size} worker{'s' * (size > 1)} on {where}{sharing}"))
            group, self.has_run = WorkerGroup(self.job, placement, size, self.scratch), True
            try:
                interruption = self.watch(group, placement, size)
            except ray.exceptions.RayActorError as error:
                interruption = "failure", f"Ray Train failed ({cause_and_node(error)})."
            finally:
                group.end()
            if interruption is None or self.stop_asked.is_set():
                return
            self.restarts.record(*interruption)

    def _shared_paths(self) -> dict[UPath, UPath]:
        """With the model that a warm start has yet to read."""
        start = Dataset.open(self.job.data).manifest.get("start")
        if start and not names_in(self.job.run.checkpoints):
            model = locate(start["model"])
            return self.job.shared_paths | {model: model / start["encoder"]["file"]}
        return self.job.shared_paths

    def find_room(self) -> tuple[Placement, int]:
        """As many workers as fit, once that is at least the fewest. 0 of them, if asked to stop first."""
        started, told, placement, seats = time.monotonic(), False, self.placement, None
        try:
            while not self.stop_asked.wait(POLL_SECONDS):
                if (fitting := self.placement.on_fewer(live_nodes())) != placement or seats is None:
                    release_all()
                    placement, seats = fitting, Seats(fitting.resources, fitting.most, fitting.fewest)
                if size := seats.settled(SURVEY_SECONDS):
                    return placement, size
                if not seats.granted and (waited := time.monotonic() - started) > 2 * SURVEY_SECONDS:
                    shortage, limit = self.shortage(placement)
                    if waited > limit:
                        advice = "Add nodes or lower --workers, and give the same command again."
                        raise NarmError(
                            f"{shortage} No more came in {limit:g} s (recovery.wait_seconds). {advice}"
                        )
                    if not told:
                        self.report(note(f"{shortage} Waiting up to {limit:g} s."))
                    told = not self.stop_asked.wait(SURVEY_SECONDS)
            return placement, 0
        finally:
            release_all()

    def shortage(self, placement: Placement) -> tuple[str, float]:
        """What is lacking, and how long to wait for it."""
        room, most = placement.room_on(live_nodes()), most_room(placement)
        each = " and ".join(f"{amount:g} {name}" for name, amount in placement.resources.items())
        text, limit = f"The run needs at least {placement.fewest} workers of {each} each, and ", WAIT_SECONDS
        if room >= placement.fewest:
            text += "other jobs are using the cluster."
        elif most >= placement.fewest or self.has_run:
            text += f"the cluster has room for {room} now."
        else:
            text, limit = text + f"this cluster can never hold more than {most}.", HOPELESS_SECONDS
        return text, limit if self.recovery.wait_seconds == "auto" else self.recovery.wait_seconds

    def watch(self, group: WorkerGroup, placement: Placement, size: int) -> Interruption | None:
        """Passes the group's events on until it ends. Returns why, if it is to be replaced."""
        # If steps are just slow, each restart without a checkpoint gives them twice as long.
        watchdog = Watchdog(size, self.recovery.hang_seconds, 2 ** min(self.restarts.in_a_row, 10))
        resizing, spare, surveyed = None, None, 0.0
        while True:
            if resizing or self.stop_asked.is_set():
                group.ask_to_stop()
            events, signs = group.collect(2 * POLL_SECONDS) or ([], {})
            for event in sorted(events, key=lambda event: event["kind"] == "crash"):
                match event["kind"]:
                    case "done":
                        return None
                    case "stopped":
                        return ("resize", resizing) if resizing else None
                    case "failure":
                        raise NarmError(event["text"])
                    case "crash":
                        return "failure", f"A worker failed, or lost its peer ({event['text']})."
                    case "steps":
                        watchdog.is_stepping = True
                self.restarts.pass_on(event)
            if error := group.error():
                return "failure", f"A worker died ({cause_and_node(error)})."
            if hang := watchdog.verdict(signs):
                return "hang", hang
            is_due = signs and time.monotonic() - surveyed > SURVEY_SECONDS
            if is_due and watchdog.is_stepping and not resizing:
                surveyed, spare = time.monotonic(), spare or Seats(placement.resources, placement.most - size)
                if draining_nodes() & {sign.node for sign in signs.values()}:
                    resizing = "A node is about to go."
                elif size < placement.most and (more := spare.settled(SETTLE_SECONDS)):
                    resizing = f"The cluster now has room for {size + more} workers."
