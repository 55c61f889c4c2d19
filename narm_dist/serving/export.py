"""`narm export`: a checked copy of a model that stands alone. It passes through memory a piece at a time."""

import json
import re
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from upath import UPath

from narm_dist.checkpoint.files import Entry, read_checked
from narm_dist.errors import NarmError
from narm_dist.events import ignore
from narm_dist.lease import leased
from narm_dist.serving.saved_model import FORMAT, MANIFEST, SavedModel
from narm_dist.staging import Kind, staged
from narm_dist.storage import copy_file, names_in, read_file, remove, write_file, write_json

_OURS = r"[a-z]+(-\d+)?-[0-9a-f]{8}\.(safetensors|parquet|bin)|model\.(json|onnx)|vectors\.parquet"
EXPORT = Kind(
    "an exported model", "exporting to", re.compile(rf"\.?({_OURS})(\.[0-9a-f]{{32}})?")
)  # or half of one


def export_model(saved: SavedModel, out: UPath, onnx_k: int | None = None) -> SavedModel:
    """An earlier export in `out` is replaced. It stays whole until the new manifest takes the place of its own."""
    with tempfile.TemporaryDirectory(prefix="narm-") as local:
        if onnx_k is not None:
            from narm_dist.serving.onnx_export import write_onnx

            write_onnx(saved, Path(local), onnx_k)
        extras = sorted(Path(local).iterdir(), key=lambda path: path.suffix == ".onnx")  # its data before it
        if not ((out / MANIFEST).is_file() and "exported" in SavedModel.open(out).manifest):
            with staged(out, EXPORT) as stage:
                stage.finish(MANIFEST, _copy(saved, stage.folder, extras).manifest)
            return SavedModel.open(out)
        with leased(out, ignore) as lease:
            try:
                manifest = _copy(saved, out, extras).manifest
                lease.check()
                write_json(out / MANIFEST, manifest)
            finally:
                with suppress(OSError):
                    if lease.is_held():
                        _tidy(SavedModel.open(out))
    return SavedModel.open(out)


def _copy(saved: SavedModel, folder: UPath, extras: list[Path]) -> SavedModel:
    """Every file is named by its checksum, and is read back and compared."""

    def put(name: str, content: bytes) -> Entry:
        write_file(folder / name, content)
        if read_file(folder / name) != content:
            raise NarmError(f"{folder / name} does not hold what was written to it. Check that storage.")
        return {"file": name, "crc32": zlib.crc32(content)}

    for entry in saved.tensor_entries:
        content = read_checked(saved.folder, entry)
        if not all(tensor.isfinite().all() for tensor in safetensors.torch.load(content).values()):
            raise NarmError(
                f"{saved.folder / entry['file']} holds NaN or infinite weights. Train the model again."
            )
        put(entry["file"], content)
    files = {}
    for name, path in saved.tables.items():
        content = read_file(path)
        files[name] = put(f"{Path(name).stem}-{zlib.crc32(content):08x}.parquet", content)["file"]
    listing = {"format": FORMAT, "files": files}
    manifest = saved.manifest | listing | {"exported": [path.name for path in extras]}
    copy = SavedModel(folder, json.loads(json.dumps(manifest)))
    if (copy.config, copy.items(), copy.input_ids()) != (saved.config, saved.items(), saved.input_ids()):
        raise NarmError(f"The copy in {folder} does not have the settings and ids of {saved.folder}.")
    copy.learnt()
    for extra in extras:
        copy_file(UPath(extra), folder / extra.name)
    return copy


def _tidy(saved: SavedModel) -> None:
    listed = {MANIFEST, *saved.manifest["exported"], *(path.name for path in saved.tables.values())}
    for name in set(names_in(saved.folder)) - listed - {entry["file"] for entry in saved.tensor_entries}:
        if EXPORT.names.fullmatch(name):
            remove(saved.folder / name)
