"""safetensors files with checksums, and the table as many such files. docs/formats.md describes them."""

import zlib
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import HOST_SLAB_BYTES, Table

Entry = dict[str, Any]  # how a manifest lists a file


class DamagedFile(NarmError):
    pass


def write_tensors(path: UPath, tensors: Mapping[str, Tensor]) -> Entry:
    # Copies, because under ZeRO and cuDNN the weights are views of one buffer, which safetensors refuses.
    content = safetensors.torch.save({name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()})
    path.write_bytes(content)
    return {"file": path.name, "crc32": zlib.crc32(content)}


def read_checked(folder: UPath, entry: Entry) -> bytes:
    path = folder / entry["file"]
    if not path.is_file() or zlib.crc32(content := path.read_bytes()) != entry["crc32"]:
        raise DamagedFile(f"{path} is missing or damaged.")
    return content


def read_tensors(folder: UPath, entry: Entry) -> dict[str, Tensor]:
    return safetensors.torch.load(read_checked(folder, entry))


def write_table(
    folder: UPath, table: Table, columns: Mapping[str, Tensor], limit: int | None = None
) -> list[Entry]:
    """Each worker writes its rows of `columns`, which run parallel to its shard, a piece at a time.

    A collective: it returns every worker's entries, once all their files are written.
    """
    group, own = table.group, list[Entry]()
    folder.mkdir(parents=True, exist_ok=True)
    for rows, _ in table.slabs(HOST_SLAB_BYTES, limit):
        place = rows.start // group.size
        piece = {name: column[place : place + len(rows)] for name, column in columns.items()}
        entry = write_tensors(folder / f"table-{rows.start:010d}.safetensors", piece)
        own.append(entry | {"first_row": rows.start, "step": rows.step, "rows": len(rows)})
    entries = [entry for listed in group.gather_values(own) for entry in listed]
    if group.rank == 0 and not all((folder / entry["file"]).exists() for entry in entries):
        raise NarmError(f"The workers do not all see the same {folder}. Use storage that every node shares.")
    return entries


def read_table(folder: UPath, entries: list[Entry], group: Group, columns: Mapping[str, Tensor]) -> None:
    """Fills this worker's `columns` from pieces that any number of workers wrote."""
    for entry in entries:
        rows = entry["first_row"] + entry["step"] * torch.arange(entry["rows"])
        own = rows % group.size == group.rank
        if own.any():
            piece, places = read_tensors(folder, entry), (rows[own] // group.size).to(group.device)
            for name, column in columns.items():
                column[places] = piece[name][own].to(group.device)
