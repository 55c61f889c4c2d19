"""Estimates of what a run needs in memory and time, from counts of bytes and operations."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from narm_dist.config import Config
from narm_dist.encoders import build_for_training
from narm_dist.errors import NarmError
from narm_dist.kernels.cpu.products import HAS_BF16
from narm_dist.kernels.softmax import SMALLEST_CHUNK
from narm_dist.machine import total_memory
from narm_dist.parallel.table import HOST_SLAB_BYTES

SNAPSHOT_BYTES = 512 << 20  # the most of its shard that a CPU worker copies, to train on while it is written
# Measured on a CPU. Evaluation reuses the memory of a step.
LIBRARY_BYTES, RAY_BYTES, EVALUATION_BYTES = 500 << 20, 240 << 20, 170 << 20
WRITE_RATE = 5e8  # bytes a second of a checkpoint
GROUP_SECONDS = 3e-3  # that DeepSpeed and the collectives' latency add to a step
LINK_RATES = {"cpu": 2e9, "cuda": 1e11}  # bytes a second: of sockets on one machine, and assumed of NCCL


class Hardware(NamedTuple):
    """Rates are nominal rather than timed, so that the same command always makes the same choices."""

    kind: str
    name: str
    memory: int
    rates: dict[str, float]  # operations a second that our matrix products reach, by precision
    step_seconds: float  # the fixed cost of a step
    target_seconds: float  # the cost of a target outside matrix products
    has_bf16: bool

    @classmethod
    def of(cls, device: torch.device) -> "Hardware":
        if device.type == "cpu":
            rates = {"fp32": 1.5e11, "bf16": 3e11 if HAS_BF16 else 1.5e11}
            return cls("cpu", "the CPU", total_memory(), rates, 2e-3, 5e-6, HAS_BF16)
        card = torch.cuda.get_device_properties(device)
        rate = card.multi_processor_count * (2.4e12 if card.major >= 9 else 1.2e12)
        return cls(
            "cuda",
            card.name,
            card.total_memory,
            {"fp32": rate / 10, "bf16": rate},
            3e-4,
            3e-8,
            card.major >= 8,
        )


def pick_device(wanted: str) -> torch.device:
    if wanted not in ("auto", "cpu", "cuda"):
        raise NarmError(f"The device must be auto, cpu or cuda, not {wanted!r}.")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise NarmError("The device is set to cuda, but torch finds no CUDA device. Use auto or cpu.")
    if wanted == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@dataclass(frozen=True)
class Size:
    """Of a run whose config has no `auto` left in it."""

    config: Config
    items: int
    hardware: Hardware
    workers: int = 1
    sharing: int = 1  # the workers on this machine, or on this GPU
    input_rows: int = 0  # of the table, where it has more than the items that are scored

    def widths(self) -> tuple[int, int, int]:
        """Of a table row, of a query, and the number of weights in the encoder."""
        with torch.device("meta"):
            encoder = build_for_training(self.config)
        weights = sum(tensor.numel() for tensor in encoder.parameters())
        return encoder.width, encoder.served.decoder.query_width, weights

    def scored(self) -> int:
        """The items that each query meets."""
        loss = self.config.loss
        if loss.kind == "full":
            return self.items
        return int(loss.negatives) + loss.in_batch * int(self.config.train.batch_size)

    def memory(self) -> dict[str, int]:
        """Peak bytes on one worker's device, by purpose."""
        (width, query, weights), model, train = self.widths(), self.config.model, self.config.train
        rows, on_cpu = -(-self.items // self.workers), self.hardware.kind == "cpu"
        table_rows = -(-max(self.items, self.input_rows) // self.workers)
        targets = int(train.batch_size) / self.workers
        activations = (2 if train.precision == "bf16" and not on_cpu else 4) * 20 * model.hidden
        per_target = (
            activations + (20 + 40 * model.repeats) * model.history + 32 * width
        ) / train.accumulation + 32 * width
        batch = int(16 * weights + targets * per_target)
        if self.config.loss.kind != "full":
            loss = self.scored() * 4 * (64 + 8 * width) * train.accumulation
        elif on_cpu:  # the dense gradient, a chunk of scores, and any output vectors with their gradient
            copies = 2 * bool(model.cosine_scale or query != width)
            loss = rows * (
                4 * (width + copies * query) + SMALLEST_CHUNK * (2 if train.precision == "bf16" else 4)
            )
        else:
            loss = rows * 4 * (width + 64 + query * (4 if model.cosine_scale else 1))
        sizes = {
            "item table": (
                table := table_rows * (4 * width + 4 + 4 * (width if train.table_sums == "element" else 1))
            ),
            "encoder and batch": batch,
            "loss": loss,
        }
        if not on_cpu:
            return sizes | {"libraries and evaluation": (1 << 30) + 4 * min(rows * query * 4, 2 << 30)}
        libraries = LIBRARY_BYTES + RAY_BYTES * (self.workers > 1)
        return sizes | {
            "checkpoint being written": min(table, SNAPSHOT_BYTES) + min(table, HOST_SLAB_BYTES),
            "libraries and evaluation": libraries + max(0, EVALUATION_BYTES - batch - loss),
        }

    @property
    def total(self) -> int:
        return sum(self.memory().values())

    @property
    def fits(self) -> bool:
        return self.total * self.sharing <= self.hardware.memory

    def operations(self) -> int:
        """The fewest for one target: a multiply-add for each weight and score, forward and twice backward."""
        _, query, weights = self.widths()
        return 6 * (weights + query * self.scored())

    def with_exchange(self, step_seconds: float) -> float:
        """A worker's step in a group, from its time alone: the rows go there and back, and all wait for the slowest."""
        if self.workers == 1:
            return step_seconds
        rows = 2 * int(self.config.train.batch_size) / self.workers + self.scored() * (
            self.config.loss.kind != "full"
        )
        return (
            1.1 * step_seconds
            + GROUP_SECONDS
            + 2 * rows * 4 * self.widths()[0] / LINK_RATES[self.hardware.kind]
        )

    def checkpoint_seconds(self) -> float:
        """That training waits, for the part of a CPU's shard that is not copied."""
        return (
            max(0, self.memory()["item table"] - SNAPSHOT_BYTES) / WRITE_RATE * (self.hardware.kind == "cpu")
        )

    def case_seconds(self) -> float:
        """To rank the catalogue for one query. A CPU screens it in bf16; a GPU often falls back to fp32."""
        rate = self.hardware.rates["bf16" if self.hardware.kind == "cpu" else "fp32"]
        return 2 * self.widths()[1] * self.items / rate + 2 * self.hardware.target_seconds

    def epoch_seconds(self, targets: int) -> float:
        """Leaves out the exchange between workers."""
        train, hardware = self.config.train, self.hardware
        products = self.operations() / hardware.rates[train.precision] / self.workers
        return targets * (
            products + hardware.target_seconds / self.workers + hardware.step_seconds / int(train.batch_size)
        )
