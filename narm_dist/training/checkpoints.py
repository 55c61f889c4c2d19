"""Saves a run's whole state, and restores it at any worker count, ZeRO stage and device."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor
from upath import UPath

from narm_dist.checkpoint.files import (
    DamagedFile,
    read_checked,
    read_table,
    read_tensors,
    write_table,
    write_tensors,
)
from narm_dist.events import Report, note
from narm_dist.parallel.group import Group
from narm_dist.storage import DamagedDocument, read_json, remove, write_json
from narm_dist.training.learner import Learner

FORMAT = 1
MANIFEST = "checkpoint.json"
MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass
class Position:
    """How far a run has come."""

    finished: list[dict[str, Any]] = field(default_factory=list)  # a record of each whole epoch
    # Of the epoch under way:
    steps: int = 0
    targets: int = 0
    summed_loss: float = 0.0
    seconds: float = 0.0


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
        """Everything but the encoder's weights, which must be in place before DeepSpeed takes its copy."""
        group = learner.group
        read_table(self.folder, self.manifest["table"], group, _table_columns(learner))
        saved, own = (
            read_tensors(self.folder, self.manifest["adam"]),
            learner.optimizer.param_groups[0]["params"],
        )
        at = sum(group.gather_counts(own[0].numel())[: group.rank]) if _is_partitioned(learner) else 0
        for weights in own:
            state = {name: torch.zeros_like(weights) for name in MOMENTS}
            for name, moment in state.items():
                stored = saved[name][at : at + weights.numel()]  # ZeRO pads the last partitions
                moment.view(-1)[: len(stored)] = stored
            learner.optimizer.state[weights] = state | {"step": saved["step"].to(group.device, copy=True)}
            at += weights.numel()


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints, numbered upwards. Each method is a collective."""

    folder: UPath
    group: Group
    keep: int

    def save(self, learner: Learner, position: Position, chosen: dict[str, Any]) -> None:
        earlier = self._listed()
        folder = self.folder / f"{int(earlier[-1].name) + 1 if earlier else 1:06d}"
        table, adam = write_table(folder, learner.table, _table_columns(learner)), _adam_state(learner)
        if self.group.rank > 0:
            return
        manifest = {
            "format": FORMAT,
            "position": asdict(position),
            "chosen": chosen,
            "encoder": write_tensors(folder / "encoder.safetensors", learner.encoder.state_dict()),
            "adam": write_tensors(folder / "adam.safetensors", adam),
            "table": table,
        }
        write_json(folder / MANIFEST, manifest)  # last: without it the folder is not a checkpoint
        kept = [old for old in reversed(earlier) if (old / MANIFEST).exists()][: self.keep - 1]
        for old in set(earlier) - set(kept):
            remove(old)

    def newest(self, report: Report) -> Checkpoint | None:
        """The newest one that is whole. The workers share out the checking."""
        group = self.group
        for folder in reversed(self._listed()):
            if not (folder / MANIFEST).exists():
                continue
            try:
                manifest, fault = read_json(folder / MANIFEST, FORMAT), None
                for entry in [manifest["encoder"], manifest["adam"], *manifest["table"]][
                    group.rank :: group.size
                ]:
                    read_checked(folder, entry)
            except (DamagedFile, DamagedDocument) as error:
                fault = str(error)
            if not (faults := list(filter(None, group.gather_values(fault)))):
                return Checkpoint(folder, manifest)
            report(note(f"Passing over a checkpoint: {faults[0]}"))
        return None

    def _listed(self) -> list[UPath]:
        """As the first worker sees them, so that all agree."""
        self.folder.fs.invalidate_cache()
        first = self.group.rank == 0 and self.folder.exists()
        names = [entry.name for entry in self.folder.iterdir() if entry.name.isdecimal()] if first else []
        return [self.folder / name for name in sorted(self.group.gather_values(names)[0], key=int)]


def _table_columns(learner: Learner) -> dict[str, Tensor]:
    return {"vectors": learner.table.shard, "accumulators": learner.row_optimizer.accumulators}


def _is_partitioned(learner: Learner) -> bool:
    return learner.engine.copies < learner.group.size


def _adam_state(learner: Learner) -> dict[str, Tensor]:
    """Each moment as one vector in the order of the encoder's weights, which is the order that ZeRO splits."""
    group, total = learner.group, sum(weights.numel() for weights in learner.encoder.parameters())
    states = [learner.optimizer.state[weights] for weights in learner.optimizer.param_groups[0]["params"]]
    saved = {"step": states[0]["step"]}
    for name in MOMENTS:
        own = torch.cat([state[name].flatten() for state in states])
        saved[name] = (group.gather(own, group.gather_counts(len(own))) if _is_partitioned(learner) else own)[
            :total
        ]
    return saved
