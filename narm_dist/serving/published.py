"""A published folder: numbered versions, and one small file that says which is live. Rewriting that is the switch."""

from dataclasses import dataclass, replace
from typing import Any

from upath import UPath

from narm_dist.storage import (
    PathLike,
    create_file,
    locate,
    make_folder,
    names_in,
    read_json,
    remove,
    write_json,
)

FORMAT = 1
MANIFEST, VERSIONS = "published.json", "versions"
MARK = ".narm"  # in `versions`, to show whose they are before there is a manifest
# In a version: what is served; that model before it learnt its test clicks, if it did; and those clicks.
SERVED, GATED, TEST = "model", "gated", "test"
Version = dict[str, Any]


@dataclass(frozen=True)
class Published:
    folder: UPath
    versions: tuple[Version, ...] = ()  # oldest first. The last is live
    last_number: int = 0
    rolled_back: tuple[str, ...] = ()  # the digests of those runs' models

    @classmethod
    def find(cls, path: PathLike) -> "Published | None":
        if not (manifest := locate(path) / MANIFEST).is_file():
            return None
        record = read_json(manifest, FORMAT)
        return cls(
            manifest.parent, tuple(record["versions"]), record["last_number"], tuple(record["rolled_back"])
        )

    def folder_of(self, number: int) -> UPath:
        return self.folder / VERSIONS / f"{number:06}"

    @property
    def live(self) -> UPath:
        return self.folder_of(self.versions[-1]["number"])

    @property
    def gated(self) -> UPath:
        """The live model as it was judged."""
        return self.live / (GATED if self.versions[-1]["learnt_test"] else SERVED)

    def with_version(self, version: Version, keep: int) -> "Published":
        return replace(self, versions=(*self.versions, version)[-keep:], last_number=version["number"])

    def without_live(self) -> "Published":
        return replace(
            self, versions=self.versions[:-1], rolled_back=(*self.rolled_back, self.versions[-1]["digest"])
        )

    @property
    def is_beginning(self) -> bool:
        """Whether its versions are no more than a first attempt leaves."""
        names = set(names_in(self.folder / VERSIONS))
        return not names or (MARK in names and names <= {MARK, self.folder_of(1).name})

    def mark(self) -> None:
        make_folder(self.folder / VERSIONS)
        create_file(
            self.folder / VERSIONS / MARK, b"`narm publish` deletes the versions that it does not list.\n"
        )

    def write(self) -> None:
        record = {"versions": self.versions, "last_number": self.last_number, "rolled_back": self.rolled_back}
        write_json(self.folder / MANIFEST, {"format": FORMAT, "live": self.live.name} | record)

    def tidy(self) -> None:
        """Deletes the versions that are not listed: old ones, those rolled back, and any that was never finished."""
        listed = {self.folder_of(version["number"]).name for version in self.versions}
        for name in set(names_in(self.folder / VERSIONS)) - listed:
            if name.isdecimal():
                remove(self.folder / VERSIONS / name)
