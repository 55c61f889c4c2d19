"""A prepared data set, as training and evaluation read it. docs/data.md describes the format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.storage import PathLike, locate, read_json

FORMAT = 2
MANIFEST = "dataset.json"
VOCABULARY = "items.parquet"
FEATURES = "features.parquet"
ORIGINS = "origins.parquet"

Split = Literal["train", "validation", "test"]


class Block(NamedTuple):
    """One Parquet row group of sessions: the unit of reading and of shuffling."""

    path: str
    row_group: int
    targets: int


@dataclass(frozen=True)
class Dataset:
    folder: UPath
    manifest: dict[str, Any]
    # Blocks that take a split's place in one run, and those of selections. See `arrangement`.
    arranged: Mapping[str, list[Block]] = field(default_factory=dict)

    @classmethod
    def open(cls, path: PathLike) -> "Dataset":
        folder = locate(path)
        if not (folder / MANIFEST).exists():
            raise NarmError(f"{folder} is not a prepared data set: it has no {MANIFEST}. Run `narm prepare`.")
        return cls(folder, read_json(folder / MANIFEST, FORMAT))

    @property
    def fingerprint(self) -> str:
        return self.manifest["fingerprint"]

    @property
    def _edition(self) -> UPath:
        return self.folder / self.manifest["folder"] if "folder" in self.manifest else self.folder

    @property
    def vocabulary(self) -> UPath:
        """One item a row. Sessions hold row numbers; see `known_items` for the order."""
        return self._edition / VOCABULARY

    @property
    def features(self) -> UPath | None:
        """Row for row with the vocabulary, then the items that were never clicked. None without `--items`."""
        return self._edition / FEATURES if self.manifest.get("features") else None

    def known_items(self, through: Split) -> int:
        """Rows below this number occur in the given split or in an earlier one.

        Training items come first, most clicked first; then those new in validation; then those new in test.
        """
        return self.manifest["splits"][through]["known_items"]

    def blocks(self, split: str) -> list[Block]:
        return self.arranged.get(split) or self.stored(split)

    def stored(self, split: str) -> list[Block]:
        """As they were prepared, with every column."""
        return [
            Block(str(self.folder / file["path"]), row_group, targets)
            for file in self.manifest["splits"][split]["files"]
            for row_group, targets in enumerate(file["targets"])
        ]

    def targets(self, split: Split) -> int:
        return sum(block.targets for block in self.blocks(split))
