"""`prepare`: finds the inputs, and fills the output folder, adds to it, or reuses it."""

import json
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import Any

import pyarrow as pa
from botocore.exceptions import BotoCoreError
from upath import UPath

from narm_dist.data.dataset import MANIFEST, Dataset
from narm_dist.data.logs.files import Listing, find_files
from narm_dist.data.options import PrepareOptions, flag
from narm_dist.data.preparation import editions
from narm_dist.data.preparation.archive import FOLDER as ARCHIVE
from narm_dist.data.preparation.archive import Archive
from narm_dist.data.preparation.pipeline import Inputs, build
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, in_threads
from narm_dist.errors import NarmError
from narm_dist.events import ignore
from narm_dist.lease import leased
from narm_dist.staging import UNFINISHED, scratch, staged
from narm_dist.storage import PathLike, locate, write_file

_MOST_CHECKED = 20  # folders, on each node
_ADDING = (
    "Logs can be added only to one that this release's `narm prepare` made without --test, from clicks with "
    "times and with sessions or users."
)


def prepare(
    logs: Sequence[PathLike],
    out: PathLike,
    options: PrepareOptions,
    map_buckets: MapBuckets | None = None,
    growing: bool = True,
    check_paths: Callable[[dict[UPath, UPath]], None] | None = None,
) -> Dataset:
    """Without `map_buckets` the work is done by this process's threads. A `growing` data set takes more logs.

    `check_paths` is given the paths that the tasks of `map_buckets` must be able to see, each with a file in it.
    """
    folder, options = locate(out), options.with_protocol()

    def fill(inputs: Inputs, target: UPath, work: UPath, archive: Archive | None) -> dict[str, Any] | None:
        if check_paths:
            one_of_each_folder = {file.path.parent: file.path for file in (*inputs.log, *inputs.test)}
            write_file(marker := work / uuid.uuid4().hex, b"")
            checked = islice(one_of_each_folder.values(), _MOST_CHECKED)
            check_paths({path: path for path in checked} | {folder: marker})
        if map_buckets or not work.protocol:
            space, run = Workspace(work, options.memory_gb), map_buckets or in_threads(options.memory_gb)
            return build(inputs, options, target, space, run, archive)
        with tempfile.TemporaryDirectory(prefix="narm-") as local:  # no other machine needs these files
            return fill(inputs, target, UPath(local), archive)

    with storage_errors():
        inputs = _find_inputs(logs, options)
        request = _request(inputs, options)
        if not (folder / MANIFEST).exists():
            with staged(folder, editions.DATA_SET) as stage:
                archive = Archive(stage.folder / ARCHIVE, {}) if growing else None
                manifest = fill(inputs, stage.folder, stage.folder / UNFINISHED, archive)
                assert manifest
                stage.finish(MANIFEST, manifest | {"request": request})
            return Dataset.open(folder)
        dataset = Dataset.open(folder)
        if growing and dataset.manifest.get("archive"):
            _check_addition(dataset, request)
            return editions.add(dataset, inputs, request, fill)
        difference = _difference(dataset.manifest.get("request", {}), request)
        if difference is None and dataset.manifest["request"]["files"] != request["files"]:
            # Copied or touched files have the same sizes. Only their content can tell.
            with leased(folder, ignore), scratch(folder) as work:
                again = fill(inputs, work, work, None)
            difference = None if again and again["fingerprint"] == dataset.fingerprint else "other clicks"
        if difference:
            raise NarmError(
                f"{folder} holds a data set made from {difference}. Delete it, or choose another --out."
                + f" {_ADDING}" * growing
            )
        return dataset


def _check_addition(dataset: Dataset, request: dict[str, Any]) -> None:
    stored = dataset.manifest["request"]
    changed = _changed_flags(stored, request)
    changed += [flag(r) for r in ("test", "items") if bool(stored["files"][r]) != bool(request["files"][r])]
    if changed:
        raise NarmError(
            f"{dataset.folder} holds a data set made with another {' and '.join(changed)}. "
            "To add to it, give the flags that it was made with. Otherwise choose another --out."
        )


@contextmanager
def storage_errors() -> Iterator[None]:
    """Also hands the memory that Arrow keeps for reuse back to the system, for training to have."""
    try:
        yield
    except (OSError, BotoCoreError) as error:
        raise NarmError(
            f"Reading the logs or writing the result failed: {error}. "
            "Check the paths, the right to use them, and the free disk space."
        ) from error
    finally:
        pa.default_memory_pool().release_unused()


def _find_inputs(logs: Sequence[PathLike], options: PrepareOptions) -> Inputs:
    items = find_files([options.items]) if options.items else Listing([], [])
    if len(items.files) > 1:
        raise NarmError(f"--items takes one file, and {options.items} holds {len(items.files)}. Join them.")
    others = {file.path for file in items.files}
    test = find_files(options.test, others) if options.test else Listing([], [])
    log = find_files(logs, others | {file.path for file in test.files})
    return Inputs(log.files, test.files, items.files, log.skipped + test.skipped)


def _request(inputs: Inputs, options: PrepareOptions) -> dict[str, Any]:
    settings = {
        name: value for name, value in asdict(options).items() if name not in ("test", "items", "memory_gb")
    }
    files = {
        role: [
            {"path": str(file.path), "bytes": file.size, "version": file.version}
            for file in getattr(inputs, role)
        ]
        for role in ("log", "test", "items")
    }
    # Tuples become lists, as they do when the manifest is read back.
    return json.loads(json.dumps({"options": settings, "files": files}))


def _difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    if not isinstance(stored, dict) or "files" not in stored:
        return "other files"
    for role, files in wanted["files"].items():
        if [file["bytes"] for file in files] != [file["bytes"] for file in stored["files"][role]]:
            return f"other {role} files"
    changed = _changed_flags(stored, wanted)
    return f"these files with another {' and '.join(changed)}" if changed else None


def _changed_flags(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    return [flag(name) for name, value in wanted["options"].items() if stored["options"].get(name) != value]
