"""The saved model: a folder of safetensors, Parquet and JSON, which any number of workers can write or read.

docs/formats.md describes it.
"""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from upath import UPath

from narm_dist.config import Config
from narm_dist.encoders import build_encoder
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import HOST_SLAB_BYTES, Table
from narm_dist.storage import PathLike, locate, read_json, write_json

FORMAT = 1
MANIFEST, ENCODER, ITEMS = "model.json", "encoder.safetensors", "items.parquet"


def save_model(folder: UPath, scorer: NeuralScorer, config: Config, vocabulary: UPath) -> None:
    """A collective. Each worker writes its shard in pieces, and the manifest comes last."""
    table, group = scorer.table, scorer.group
    folder.mkdir(parents=True, exist_ok=True)
    slabs = table.slabs(HOST_SLAB_BYTES, scorer.items)
    for rows, slab in slabs:
        _write(folder / _piece_name(rows.start), {"rows": slab})
    bounds = torch.tensor([[rows.start, len(rows)] for rows, _ in slabs], dtype=torch.int64).view(-1, 2)
    bounds = group.gather(bounds, group.gather_counts(len(slabs)))  # also waits for every worker's files
    if group.rank == 0:
        if missing := [first for first, _ in bounds.tolist() if not (folder / _piece_name(first)).exists()]:
            raise NarmError(
                f"Worker {missing[0] % group.size} sees another {folder}. Use storage that all nodes share."
            )
        _write(folder / ENCODER, scorer.encoder.state_dict())
        _copy_ids(vocabulary, folder / ITEMS, scorer.items)
        pieces = [
            {"file": _piece_name(first), "first_row": first, "step": group.size, "rows": count}
            for first, count in sorted(bounds.tolist())
        ]
        manifest = {"format": FORMAT, "config": config.model_dump(), "items": scorer.items, "table": pieces}
        write_json(folder / MANIFEST, manifest)


@dataclass(frozen=True)
class SavedModel:
    folder: UPath
    manifest: dict[str, Any]

    @classmethod
    def open(cls, path: PathLike) -> "SavedModel":
        """`path` is a model's folder, or a run's."""
        for folder in (locate(path), locate(path) / "model"):
            if (folder / MANIFEST).is_file():
                return cls(folder, read_json(folder / MANIFEST, FORMAT))
        raise NarmError(f"{path} holds no trained model. Name the --out folder of a finished `narm train`.")

    @property
    def config(self) -> Config:
        return Config.model_validate(self.manifest["config"])

    def item_ids(self) -> pa.Array:
        """The user's id of each table row."""
        return read_item_ids(self.folder / ITEMS)

    def scorer(self, group: Group) -> NeuralScorer:
        """Reads a piece at a time, and keeps this worker's rows of it."""
        with torch.random.fork_rng(devices=[]):
            encoder = build_encoder(self.config.model)
        encoder.load_state_dict(_read(self.folder / ENCODER))
        table = Table(self.manifest["items"], encoder.width, group)
        for piece in self.manifest["table"]:
            rows = piece["first_row"] + piece["step"] * torch.arange(piece["rows"])
            own = rows % group.size == group.rank
            if own.any():
                values = _read(self.folder / piece["file"])["rows"][own]
                table.shard[(rows[own] // group.size).to(group.device)] = values.to(group.device)
        return NeuralScorer(encoder.to(group.device), table, table.items)


def read_item_ids(path: UPath) -> pa.Array:
    try:
        with path.open("rb") as file:
            return pq.ParquetFile(file).read(["item_id"])["item_id"].combine_chunks()
    except (FileNotFoundError, pa.ArrowException) as error:
        raise NarmError(f"{path} is missing or damaged ({error}).") from None


def _piece_name(first_row: int) -> str:
    return f"table-{first_row:010d}.safetensors"


def _write(path: UPath, tensors: dict[str, Tensor]) -> None:
    # Copies, because under ZeRO and cuDNN the weights are views of one buffer, which safetensors refuses.
    own = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
    path.write_bytes(safetensors.torch.save(own, {"format_version": str(FORMAT)}))


def _read(path: UPath) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, SafetensorError) as error:
        raise NarmError(f"{path} is missing or damaged ({error}).") from None


def _copy_ids(vocabulary: UPath, to: UPath, count: int) -> None:
    with vocabulary.open("rb") as source, to.open("wb") as sink:
        file = pq.ParquetFile(source)
        schema = pa.schema([file.schema_arrow.field("item_id")], {"format_version": str(FORMAT)})
        with pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=False) as writer:
            for part in file.iter_batches(1 << 18, columns=["item_id"]):
                if count > 0:
                    writer.write_batch(part.slice(0, count))
                count -= len(part)
