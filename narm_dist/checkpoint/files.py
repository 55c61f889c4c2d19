"""safetensors files with checksums, and the table as many such files. docs/formats.md describes them."""

import math
import threading
import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import HOST_SLAB_BYTES, Table
from narm_dist.storage import make_folder, read_file, write_file

Entry = dict[str, Any]  # how a manifest lists a file


class DamagedFile(NarmError):
    pass


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the host. They share no buffer, as weights do under ZeRO and cuDNN, which safetensors refuses."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def write_tensors(folder: UPath, stem: str, tensors: dict[str, Tensor]) -> Entry:
    """Writes a snapshot. The checksum is in the name, so no file that a manifest lists ever gets other content."""
    content = safetensors.torch.save(tensors)
    checksum = zlib.crc32(content)
    name = f"{stem}-{checksum:08x}.safetensors"
    make_folder(folder)
    write_file(folder / name, content)
    return {"file": name, "crc32": checksum}


def read_checked(folder: UPath, entry: Entry) -> bytes:
    path = folder / entry["file"]
    try:
        content = read_file(path)
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing.") from None
    if zlib.crc32(content) != entry["crc32"]:
        raise DamagedFile(f"{path} is damaged.")
    return content


def read_tensors(folder: UPath, entry: Entry) -> dict[str, Tensor]:
    return safetensors.torch.load(read_checked(folder, entry))


class TableWriting:
    """A worker's rows of `columns`, which run parallel to its shard, on their way to storage.

    Once this is made, the columns are free to change. Making it takes as long as copying them, if they fit in
    `spare_bytes`; otherwise it also waits for the first pieces to be written.
    """

    def __init__(
        self,
        folder: UPath,
        table: Table,
        columns: Mapping[str, Tensor],
        spare_bytes: int = 2 * HOST_SLAB_BYTES,
        limit: int | None = None,
    ) -> None:
        self.folder, self.pieces = folder, list[Future[Entry]]()
        self.room = threading.Semaphore(max(1, spare_bytes // HOST_SLAB_BYTES))
        pool = ThreadPoolExecutor(4 if table.shard.is_cuda else 1)
        matrices = sum(column.dim() > 1 for column in columns.values())
        for rows, _ in table.slabs(HOST_SLAB_BYTES // matrices, limit):
            self.room.acquire()
            place = rows.start // table.group.size
            piece = snapshot({name: column[place : place + len(rows)] for name, column in columns.items()})
            self.pieces.append(pool.submit(self._write, rows, piece))
        pool.shutdown(wait=False)

    def _write(self, rows: range, piece: dict[str, Tensor]) -> Entry:
        try:
            entry = write_tensors(self.folder, f"table-{rows.start:010d}", piece)
            return entry | {"first_row": rows.start, "step": rows.step, "rows": len(rows)}
        finally:
            piece.clear()
            self.room.release()

    def entries(self, group: Group) -> list[Entry]:
        """Every worker's, once all their files are written. A collective: if one has failed, all raise its error."""
        errors = [error for piece in self.pieces if (error := piece.exception())]
        own = errors[0] if errors else [piece.result() for piece in self.pieces]
        entries = []
        for listed in group.gather_values(own):
            if isinstance(listed, BaseException):
                raise listed
            entries += listed
        return entries


def read_table(folder: UPath, entries: list[Entry], group: Group, columns: Mapping[str, Tensor]) -> None:
    """Fills this worker's `columns` from pieces that any number of workers wrote."""

    def read(entry: Entry) -> None:
        rows = range(entry["first_row"], entry["first_row"] + entry["step"] * entry["rows"], entry["step"])
        period = group.size // math.gcd(group.size, rows.step)  # after which the rows' owners repeat
        for first in (at for at, row in enumerate(rows[:period]) if row % group.size == group.rank):
            own, piece = rows[first::period], read_tensors(folder, entry)
            places = slice(own[0] // group.size, own[-1] // group.size + 1, own.step // group.size)
            for name, column in columns.items():
                column[places] = piece[name][first::period]

    with ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        list(pool.map(read, entries))
