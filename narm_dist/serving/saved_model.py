"""The saved model: a folder of safetensors, Parquet and JSON, which any number of workers can write or read.

docs/formats.md describes it.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from upath import UPath

from narm_dist import pulse
from narm_dist.baselines import Index
from narm_dist.checkpoint.files import Entry, TableWriting, read_table, read_tensors, snapshot, write_tensors
from narm_dist.config import Config, stored_config
from narm_dist.data.blocks import read_parquet
from narm_dist.data.dataset import Dataset
from narm_dist.data.learnt import LEARNT, Learnt, learnt_from
from narm_dist.encoders import build_encoder
from narm_dist.errors import NarmError
from narm_dist.evaluation.assembly import assemble, with_untuned
from narm_dist.evaluation.scorer import NeuralScorer, Scorer
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import Table
from narm_dist.serving.published import SERVED, Published
from narm_dist.storage import PathLike, locate, names_in, read_json, remove, replacing, write_json

FORMAT = 3
MANIFEST, ITEMS, INPUTS = "model.json", "items.parquet", "inputs.parquet"
TENSOR_FILE = re.compile(
    r"\.?(encoder|optimizer|index|table-\d+)-[0-9a-f]{8}\.safetensors(\.[0-9a-f]{32})?"
)  # or half of one


class Resumable(NamedTuple):
    """What a warm start needs besides the weights."""

    accumulators: torch.Tensor  # beside this worker's shard
    optimizer: dict[str, torch.Tensor]
    automatic: list[str]  # the settings that `auto` chose


def save_model(
    folder: UPath,
    network: NeuralScorer | None,
    index: Index | None,
    group: Group,
    config: Config,
    dataset: Dataset,
    state: Resumable | None = None,
) -> None:
    """A collective. The manifest comes last, and until then the same run's earlier model stays whole."""
    table, tensors, items, inputs = [], {}, 0, 0
    if network is not None:
        columns = {"vectors": network.table.shard} | ({"accumulators": state.accumulators} if state else {})
        writing = TableWriting(folder, network.table, columns, limit=network.inputs)
        table, items, inputs = writing.entries(group), network.items, network.inputs
        tensors["encoder"] = snapshot(network.encoder.state_dict())
    if state:
        tensors["optimizer"] = snapshot(state.optimizer)
    if index is not None:
        tensors["index"] = {name: torch.from_numpy(array) for name, array in index._asdict().items()}
        items = len(index.popular)
    if group.rank == 0:
        entries = {stem: write_tensors(folder, stem, content) for stem, content in tensors.items()}
        _copy_ids(dataset.vocabulary, folder / ITEMS, range(items), ["item_id", "clicks", "last_click"])
        learnt_from(dataset, config.learns_through).write(folder / LEARNT)
        manifest = {"format": FORMAT, "config": with_untuned(config).model_dump(), "items": items}
        manifest |= {"data": dataset.fingerprint, "automatic": state.automatic if state else []}
        if dataset.features and inputs > items:
            _copy_ids(dataset.features, folder / INPUTS, range(items, inputs), ["item_id"])
            manifest["inputs"] = inputs
        write_json(folder / MANIFEST, manifest | entries | {"table": table})
        for name in set(names_in(folder)) - {entry["file"] for entry in [*entries.values(), *table]}:
            if TENSOR_FILE.fullmatch(name):
                remove(folder / name)


@dataclass(frozen=True)
class SavedModel:
    folder: UPath
    manifest: dict[str, Any]

    @classmethod
    def find(cls, path: PathLike) -> "SavedModel | None":
        """`path` is a model's folder, a run's, or a published one."""
        published = Published.find(path)
        for folder in [published.live / SERVED] if published else [locate(path), locate(path) / "model"]:
            if (folder / MANIFEST).is_file():
                return cls(folder, read_json(folder / MANIFEST, FORMAT))
        return None

    @classmethod
    def open(cls, path: PathLike) -> "SavedModel":
        if saved := cls.find(path):
            return saved
        raise NarmError(
            f"{locate(path)} holds no trained model. Name the --out folder of a finished `narm train` or "
            "`narm export`, or the --to folder of `narm publish`."
        )

    @property
    def config(self) -> Config:
        return stored_config(self.manifest["config"], self.folder / MANIFEST)

    @property
    def digest(self) -> str:
        """Tells models apart. It covers only what is stored, so a copy and a later release have the same."""
        parts = [self.manifest["config"], self.manifest.get("data"), self.tensor_entries]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    @property
    def tensor_entries(self) -> list[Entry]:
        stems = [stem for stem in ("encoder", "optimizer", "index") if stem in self.manifest]
        return [*(self.manifest[stem] for stem in stems), *self.manifest["table"]]

    @property
    def tables(self) -> dict[str, UPath]:
        """The Parquet files, by their usual names. An export lists others for them."""
        names = [ITEMS, *[INPUTS] * ("inputs" in self.manifest), *[LEARNT] * ("data" in self.manifest)]
        return {name: self.folder / self.manifest.get("files", {}).get(name, name) for name in names}

    def learnt(self) -> Learnt:
        """Nothing, for a model from before this was recorded."""
        return Learnt.read(self.tables[LEARNT]) if LEARNT in self.tables else Learnt()

    def items(self) -> pa.Table:
        return self._counted(ITEMS, self.manifest["items"])

    def item_ids(self) -> pa.Array:
        """The user's id of each table row that can be recommended."""
        return self._counted(ITEMS, self.manifest["items"], ["item_id"])[0].combine_chunks()

    def input_ids(self) -> pa.Array:
        """As text, those of the rows after them: items known by their features alone."""
        count = self.rows - self.manifest["items"]
        return self._counted(INPUTS, count)[0].combine_chunks() if count else pa.array([], pa.string())

    @property
    def rows(self) -> int:
        return self.manifest.get("inputs", self.manifest["items"])

    def some_features(self, count: int = 256) -> tuple[pa.Array, np.ndarray]:
        """The ids of popular items, and their feature vectors. The model must read features."""
        entry = min(self.manifest["table"], key=lambda entry: entry["first_row"])
        rows = entry["first_row"] + entry["step"] * np.arange(min(count, entry["rows"]))
        rows = rows[rows < self.manifest["items"]]
        vectors = read_tensors(self.folder, entry)["vectors"][: len(rows), -self.config.model.feature_width :]
        return self.item_ids().take(rows), vectors.numpy()

    def _counted(self, name: str, count: int, columns: list[str] | None = None) -> pa.Table:
        if len(table := read_parquet(self.tables[name], columns)) != count:
            raise NarmError(f"{self.tables[name]} is not this model's: it has another number of items.")
        return table

    def scorer(self, group: Group) -> Scorer:
        config, index = self.config, None
        if "index" in self.manifest:
            arrays = read_tensors(self.folder, self.manifest["index"])
            index = Index(**{name: tensor.numpy() for name, tensor in arrays.items()})
        return assemble(config, self._network(config, group) if config.has_network else None, index, group)

    def _network(self, config: Config, group: Group) -> NeuralScorer:
        with torch.random.fork_rng(devices=[]):
            encoder = build_encoder(config.model)
        encoder.load_state_dict(read_tensors(self.folder, self.manifest["encoder"]))
        table = Table(self.rows, encoder.width, group)
        read_table(self.folder, self.manifest["table"], group, {"vectors": table.shard})
        return NeuralScorer(encoder.to(group.device).eval(), table, self.manifest["items"])


def _copy_ids(vocabulary: UPath, to: UPath, rows: range, columns: list[str]) -> None:
    with vocabulary.open("rb") as source, replacing(to) as sink:
        file = pq.ParquetFile(source)
        schema = pa.schema([field for field in file.schema_arrow if field.name in columns])
        with pq.ParquetWriter(
            sink, schema, compression="zstd", use_dictionary=False, write_page_checksum=True
        ) as writer:
            done = 0
            for part in file.iter_batches(1 << 18, columns=schema.names):
                pulse.beat()
                if len(wanted := part[max(rows.start - done, 0) : max(rows.stop - done, 0)]):
                    writer.write_batch(wanted)
                done += len(part)
