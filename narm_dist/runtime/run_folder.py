"""The `--out` folder of a run. It is never given to a second run, so no result is ever overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from upath import UPath

from narm_dist.config import FREE_TO_CHANGE, Config
from narm_dist.errors import NarmError
from narm_dist.storage import locked, read_json, remove, write_json

FORMAT = 1
MANIFEST, METRICS, LOG, DATA, MODEL = "run.json", "metrics.json", "train.log", "data", "model"


@dataclass(frozen=True)
class RunFolder:
    path: UPath

    @property
    def data(self) -> UPath:
        return self.path / DATA

    @property
    def model(self) -> UPath:
        return self.path / MODEL

    @property
    def checkpoints(self) -> UPath:
        return self.path / "checkpoints"

    @property
    def log(self) -> UPath:
        return self.path / LOG

    @contextmanager
    def hold(self, config: Config) -> Iterator[None]:
        """Refuses a folder that holds anything but this same run, and keeps other local runs out meanwhile."""
        path = self.path
        if path.is_file():
            raise NarmError(f"{path} is a file. --out needs a new or empty folder.")
        made = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        with locked(path, f"Another run is writing to {path}. Choose another --out."):
            if (path / MANIFEST).exists():
                earlier = self._manifest()["settings"]
                for key, value in config.flat().items():
                    if earlier[key] != value and key not in FREE_TO_CHANGE:
                        raise self._taken(f"its {key} is {earlier[key]}, not {value}")
            elif others := sorted({entry.name for entry in _entries(path)} - {DATA, LOG}):
                raise NarmError(f"{path} already holds {others[0]}. --out needs a new or empty folder.")
            try:
                yield
            finally:
                if made and not path.protocol:
                    with suppress(OSError):  # only an empty folder goes
                        path.rmdir(recursive=False)

    @contextmanager
    def claim(self, config: Config, fingerprint: str) -> Iterator[None]:
        """Records whose folder this is. A run that fails with nothing saved gives it up again."""
        if not (self.path / MANIFEST).exists():
            manifest = {"format": FORMAT, "settings": config.flat(), "fingerprint": fingerprint}
            write_json(self.path / MANIFEST, manifest)
        elif self._manifest()["fingerprint"] != fingerprint:
            raise self._taken("it has other data")
        try:
            yield
        except BaseException:
            self.path.fs.invalidate_cache()
            if not (self.model.exists() or self.checkpoints.exists()):
                (self.path / MANIFEST).unlink()
            raise

    def finish(self, metrics: dict[str, Any]) -> None:
        write_json(self.path / METRICS, {"format": FORMAT, **metrics})
        remove(self.checkpoints)

    def metrics(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        self.path.fs.invalidate_cache()  # a worker in another process writes them
        return read_json(self.path / METRICS, FORMAT) if (self.path / METRICS).exists() else None

    def _manifest(self) -> dict[str, Any]:
        return read_json(self.path / MANIFEST, FORMAT)

    def _taken(self, difference: str) -> NarmError:
        return NarmError(f"{self.path} holds another run: {difference}. Choose another --out.")


def _entries(folder: UPath) -> list[UPath]:
    """Without hidden ones: file managers and an interrupted `prepare` leave those."""
    return [entry for entry in folder.iterdir() if not entry.name.startswith(".")] if folder.exists() else []
