"""Saves a run's whole state in the background, and restores it at any worker count, ZeRO stage and device."""

import json
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor
from upath import UPath

from narm_dist.checkpoint.files import (
    DamagedFile,
    TableWriting,
    read_checked,
    read_table,
    read_tensors,
    snapshot,
    write_tensors,
)
from narm_dist.config import Config
from narm_dist.errors import NarmError
from narm_dist.events import Report, Saved, note
from narm_dist.machine import available_memory
from narm_dist.parallel.group import Group
from narm_dist.storage import DamagedDocument, names_in, read_json, remove, write_json
from narm_dist.training.learner import Learner
from narm_dist.training.position import Mark, Position
from narm_dist.training.sizing import SNAPSHOT_BYTES
from narm_dist.training.state import load_encoder, optimizer_state, table_columns

FORMAT = 1
MANIFEST = "checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: UPath
    manifest: dict[str, Any]

    @property
    def position(self) -> Position:
        return Position(**self.manifest["position"])

    def encoder_weights(self) -> dict[str, Tensor]:
        return read_tensors(self.folder, self.manifest["encoder"])

    def restore(self, learner: Learner) -> None:
        read_table(self.folder, self.manifest["table"], learner.group, table_columns(learner))
        saved = read_tensors(self.folder, self.manifest["adam"])
        load_encoder(learner, self.encoder_weights(), saved)
        learner.carried.restore(saved)


@dataclass
class Checkpoints:
    """A run's checkpoints, each named by its mark. Every worker calls the public methods together."""

    folder: UPath
    group: Group
    config: Config
    report: Report
    check_lease: Callable[[], None]
    chosen: dict[str, Any] = field(default_factory=dict)  # what each `auto` became
    latest: Mark | None = None  # saved, being saved, or resumed from

    def __post_init__(self) -> None:
        self._passed_over: set[Mark] = set()
        self._writing: Future[Saved] | None = None

    def newest(self) -> Checkpoint | None:
        """The newest one that is whole."""
        for mark in self.group.gather_values(self._listed() if self.group.rank == 0 else [])[0][::-1]:
            if found := self.find(mark):
                self.latest = mark
                self.report(
                    Saved(kind="checkpoint", folder=str(found.folder), time=found.manifest["time"], new=False)
                )
                return found
        if self._passed_over:
            self.report(note("No checkpoint is whole, so training starts from the beginning."))
        return None

    def find(self, mark: Mark) -> Checkpoint | None:
        """None, with a note, if it is damaged. The workers share out the checking."""
        group, folder, fault = self.group, self.folder / str(mark), None
        try:
            manifest = read_json(folder / MANIFEST, FORMAT)
            if manifest.pop("crc32", None) != _checksum(manifest):
                raise DamagedFile(f"{folder / MANIFEST} is damaged.")
            if mark.catching_up and manifest["epochs"] != self.config.train.epochs:
                raise DamagedFile(
                    f"{folder} comes after {manifest['epochs']} epochs, and there are more now."
                )
            for entry in [manifest["encoder"], manifest["adam"], *manifest["table"]][
                group.rank :: group.size
            ]:
                read_checked(folder, entry)
        except FileNotFoundError:
            fault = f"{folder} was never completed."
        except (DamagedFile, DamagedDocument) as error:
            fault = str(error)
        if not (faults := list(filter(None, group.gather_values(fault)))):
            return Checkpoint(folder, manifest)
        self._passed_over.add(mark)
        self.report(note(f"Passing over a checkpoint: {faults[0]}"))
        return None

    def save(self, learner: Learner, position: Position) -> None:
        """Returns once the state is copied. Threads write it, and the first worker's adds the manifest."""
        if position.mark == self.latest:
            return
        self.wait()
        self.latest = mark = position.mark
        manifest: dict[str, Any] = {"format": FORMAT, "time": time.time(), "epochs": self.config.train.epochs}
        manifest |= {"position": asdict(position), "chosen": self.chosen}
        in_motion = optimizer_state(learner) | learner.carried.saved()
        dense = {"encoder": snapshot(learner.encoder.state_dict()), "adam": snapshot(in_motion)}
        table = TableWriting(
            self.folder / str(mark), learner.table, table_columns(learner), self._spare_bytes()
        )
        pool = ThreadPoolExecutor(1)
        self._writing = pool.submit(self._complete, mark, manifest, dense, table)
        pool.shutdown(wait=False)

    def is_busy(self) -> bool:
        """Whether this worker is still writing one. Not a collective."""
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        """Until the checkpoint being written is complete. Raises its error, if it had one. Not a collective."""
        writing, self._writing = self._writing, None
        if writing:
            self.report(writing.result())

    def thin_out(self, position: Position) -> None:
        """At the run's end: keeps only what more epochs would start from. Not a collective."""
        for mark in set(self._listed()) - self._needed(position):
            remove(self.folder / str(mark))

    def _complete(
        self, mark: Mark, manifest: dict[str, Any], dense: dict[str, dict[str, Tensor]], table: TableWriting
    ) -> Saved:
        folder = self.folder / str(mark)
        try:
            manifest["table"] = table.entries(self.group.saving or self.group)
            if self.group.rank == 0:
                manifest |= {stem: write_tensors(folder, stem, tensors) for stem, tensors in dense.items()}
                self.check_lease()
                write_json(folder / MANIFEST, manifest | {"crc32": _checksum(manifest)})
        except OSError as error:
            with suppress(OSError):
                remove(self.folder / str(mark))  # it may be what fills the disk
            raise NarmError(
                f"The checkpoint {folder} could not be written: {error.strerror or error}. "
                "Once that is mended, the same command goes on from the one before."
            ) from None
        if self.group.rank == 0:
            self._passed_over.discard(mark)
            self._prune(mark, Position(**manifest["position"]))
        return Saved(kind="checkpoint", folder=str(folder), time=manifest["time"], new=True)

    def _prune(self, newest: Mark, position: Position) -> None:
        """Leaves later marks alone: if there are any, they may be a successor's."""
        marks = [mark for mark in self._listed() if mark <= newest]
        whole = [
            m for m in marks if m not in self._passed_over and (self.folder / str(m) / MANIFEST).exists()
        ]
        for mark in set(marks) - set(whole[-self.config.checkpoint.keep :]) - self._needed(position):
            remove(self.folder / str(mark))

    def _needed(self, position: Position) -> set[Mark]:
        """The best epoch's, to go back to; and once the epochs are over the last one's, to add more to."""
        best, last = position.best_epoch(self.config), len(position.epochs)
        return {position.end_of(epoch) for epoch in (best, position.kept and last) if epoch}

    def _listed(self) -> list[Mark]:
        return sorted(filter(None, map(Mark.parse, names_in(self.folder))))

    def _spare_bytes(self) -> int:
        """A GPU's shard is copied to the host, whose memory the node's cards share."""
        if self.group.device.type == "cpu":
            return SNAPSHOT_BYTES
        return available_memory() // (2 * torch.cuda.device_count())


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
