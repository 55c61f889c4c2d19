"""Adds logs to a data set. Each addition writes a new edition, and the manifest switches to it at once.

Items are numbered by their clicks and the cuts follow the newest ones, so every stored file changes. The edition
before stays, for a run that is reading it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from upath import UPath

from narm_dist.data.dataset import MANIFEST, Dataset
from narm_dist.data.preparation import archive
from narm_dist.data.preparation.archive import Archive
from narm_dist.data.preparation.pipeline import Inputs
from narm_dist.events import ignore
from narm_dist.lease import leased
from narm_dist.staging import Kind, scratch
from narm_dist.storage import names_in, remove, write_json

STORED = re.compile(r"(items|features|origins|learnt|(train|validation|test)-\d+)\.parquet")
DATA_SET = Kind(
    "a prepared data set",
    "preparing",
    re.compile(rf"{archive.FOLDER}|{STORED.pattern}|\.(dataset\.json|learnt\.parquet)\.[0-9a-f]+"),
)
# Writes all but the manifest into a folder, using a second for its work. None if it finds nothing new.
Fill = Callable[[Inputs, UPath, UPath, Archive | None], dict[str, Any] | None]


def add(dataset: Dataset, inputs: Inputs, request: dict[str, Any], fill: Fill) -> Dataset:
    folder = dataset.folder
    if _unread(dataset, inputs, request) is None:
        return dataset
    with leased(folder, ignore) as lease:
        dataset = Dataset.open(folder)  # the last holder may have added to it
        if (unread := _unread(dataset, inputs, request)) is None:
            return dataset
        kept = _archive(dataset)
        name = f"edition-{kept.edition}"
        _discard(kept, folder / name)  # of an attempt that was killed
        try:
            with scratch(folder / name) as work:
                manifest = fill(unread, folder / name, work, kept)
            if manifest and (
                manifest["archive"]["added_clicks"] or manifest["fingerprint"] != dataset.fingerprint
            ):
                for file in (file for split in manifest["splits"].values() for file in split["files"]):
                    file["path"] = f"{name}/{file['path']}"
                lease.check()
                write_json(folder / MANIFEST, manifest | {"folder": name, "request": request})
        finally:
            with suppress(OSError):
                if lease.is_held():
                    dataset = _tidied(folder)
    return dataset


def _archive(dataset: Dataset) -> Archive:
    return Archive(dataset.folder / archive.FOLDER, dataset.manifest["archive"])


def _unread(dataset: Dataset, inputs: Inputs, request: dict[str, Any]) -> Inputs | None:
    """Without the files that the data set has read already. None if there is nothing to read."""
    kept = _archive(dataset)
    files = [file for file in inputs.log if not kept.has(file)]
    same_features = request["files"]["items"] == dataset.manifest["request"]["files"]["items"]
    return None if same_features and not files else inputs._replace(log=files, only_if_new=same_features)


def _discard(kept: Archive, edition: UPath) -> None:
    for path in (edition, *(kept.folder / name for name in kept.own_files())):
        remove(path)


def _tidied(folder: UPath) -> Dataset:
    """Leaves the manifest's edition and the one before. The first lies beside the manifest."""
    kept = _archive(dataset := Dataset.open(folder))
    _discard(kept, folder / f"edition-{kept.edition}")
    for name in names_in(folder):
        later = re.fullmatch(r"edition-(\d+)", name)
        if (later or STORED.fullmatch(name)) and (int(later[1]) if later else 1) < kept.edition - 2:
            remove(folder / name)
    return dataset
