"""The saved model: a folder of safetensors, Parquet and JSON, which any number of workers can write or read.

docs/formats.md describes it.
"""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from upath import UPath

from narm_dist.checkpoint.files import TableWriting, read_table, read_tensors, snapshot, write_tensors
from narm_dist.config import Config, ModelConfig
from narm_dist.encoders import build_encoder
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import Table
from narm_dist.storage import PathLike, locate, names_in, read_json, remove, replacing, write_json

FORMAT = 1
MANIFEST, ITEMS = "model.json", "items.parquet"
TENSOR_FILE = re.compile(
    r"\.?(encoder|table-\d+)-[0-9a-f]{8}\.safetensors(\.[0-9a-f]{32})?"
)  # or half of one


def save_model(folder: UPath, scorer: NeuralScorer, config: Config, vocabulary: UPath) -> None:
    """A collective. The manifest comes last, and until then the same run's earlier model stays whole."""
    writing = TableWriting(folder, scorer.table, {"vectors": scorer.table.shard}, limit=scorer.items)
    table = writing.entries(scorer.group)
    if scorer.group.rank == 0:
        encoder = write_tensors(folder, "encoder", snapshot(scorer.encoder.state_dict()))
        _copy_ids(vocabulary, folder / ITEMS, scorer.items)
        manifest = {"format": FORMAT, "config": config.model_dump(), "items": scorer.items}
        write_json(folder / MANIFEST, manifest | {"encoder": encoder, "table": table})
        listed = {entry["file"] for entry in [encoder, *table]}
        for name in set(names_in(folder)) - listed:
            if TENSOR_FILE.fullmatch(name):
                remove(folder / name)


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
        raise NarmError(
            f"{locate(path)} holds no trained model. Name the --out folder of a finished `narm train`."
        )

    @property
    def cutoffs(self) -> list[int]:
        return self.manifest["config"]["evaluation"]["cutoffs"]

    def item_ids(self) -> pa.Array:
        """The user's id of each table row."""
        ids = read_item_ids(self.folder / ITEMS)
        if len(ids) != self.manifest["items"]:
            raise NarmError(f"{self.folder / ITEMS} is not this model's: it has another number of items.")
        return ids

    def scorer(self, group: Group) -> NeuralScorer:
        with torch.random.fork_rng(devices=[]):
            encoder = build_encoder(ModelConfig.model_validate(self.manifest["config"]["model"]))
        encoder.load_state_dict(read_tensors(self.folder, self.manifest["encoder"]))
        table = Table(self.manifest["items"], encoder.width, group)
        read_table(self.folder, self.manifest["table"], group, {"vectors": table.shard})
        return NeuralScorer(encoder.to(group.device).eval(), table, table.items)


def read_item_ids(path: UPath) -> pa.Array:
    try:
        with path.open("rb") as file:
            return (
                pq.ParquetFile(file, page_checksum_verification=True)
                .read(["item_id"])["item_id"]
                .combine_chunks()
            )
    except (OSError, pa.ArrowException) as error:
        raise NarmError(f"{path} is missing or damaged ({error}).") from None


def _copy_ids(vocabulary: UPath, to: UPath, count: int) -> None:
    with vocabulary.open("rb") as source, replacing(to) as sink:
        file = pq.ParquetFile(source)
        schema = pa.schema([file.schema_arrow.field("item_id")])
        with pq.ParquetWriter(
            sink, schema, compression="zstd", use_dictionary=False, write_page_checksum=True
        ) as writer:
            for part in file.iter_batches(1 << 18, columns=["item_id"]):
                if count > 0:
                    writer.write_batch(part.slice(0, count))
                count -= len(part)
