"""The `--out` folder of a run. It is never given to a second run, so no result is ever overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from upath import UPath

from narm_dist.config import FREE_TO_CHANGE, Config, stored_config
from narm_dist.data.dataset import ORIGINS
from narm_dist.errors import NarmError
from narm_dist.events import Report
from narm_dist.lease import Lease, leased
from narm_dist.staging import UNFINISHED
from narm_dist.storage import names_in, read_json, remove, write_json

FORMAT = 1
MANIFEST, METRICS, LOG, DATA, MODEL = "run.json", "metrics.json", "train.log", "data", "model"
RECENT, TEST = "recent", "test"
EPOCHS = "train.epochs"


@dataclass(frozen=True)
class RunFolder:
    path: UPath
    lease: Lease | None = None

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
    def arranged(self) -> UPath:
        return self.path / "arranged"

    @property
    def recent(self) -> UPath:
        """What a warm start trains on."""
        return self.path / RECENT

    @property
    def test(self) -> UPath:
        """A copy of the test split, for `narm publish`."""
        return self.path / TEST

    @property
    def is_claimed(self) -> bool:
        return (self.path / MANIFEST).exists()

    @property
    def log(self) -> UPath:
        return self.path / LOG

    @contextmanager
    def hold(self, config: Config, report: Report) -> Iterator["RunFolder"]:
        """Refuses a folder that holds anything but this same run, and keeps other jobs out meanwhile."""
        path = self.path
        if path.is_file():
            raise NarmError(f"{path} is a file. --out needs a new or empty folder.")
        self._check_settings(config)
        if made := not (path.protocol or path.exists()):
            path.mkdir(parents=True, exist_ok=True)
        try:
            with leased(path, report) as lease:
                self._check_settings(config)  # the last holder may have claimed it meanwhile
                yield replace(self, lease=lease)
        finally:
            if made:
                with suppress(OSError):  # only an empty folder goes
                    path.rmdir(recursive=False)

    @contextmanager
    def claim(self, config: Config, fingerprint: str) -> Iterator[None]:
        """Records whose folder this is. A run that fails with nothing saved gives it up again."""
        self.check_data(fingerprint)
        earlier = self._read(MANIFEST)
        if not earlier or earlier["settings"][EPOCHS] != config.train.epochs:
            manifest = {"format": FORMAT, "settings": config.flat(), "fingerprint": fingerprint}
            write_json(self.path / MANIFEST, manifest)
        try:
            yield
        except BaseException:
            with suppress(OSError, NarmError):
                self.check_lease()
                saved = (self.checkpoints / name / "checkpoint.json" for name in names_in(self.checkpoints))
                if not (names_in(self.model) or any(manifest.exists() for manifest in saved)):
                    for own in (self.checkpoints, self.arranged, self.test, self.path / MANIFEST):
                        remove(own)
            raise

    def config(self) -> Config:
        """Of the run that has claimed the folder."""
        return stored_config(read_json(self.path / MANIFEST, FORMAT)["settings"], self.path / MANIFEST)

    def check_data(self, fingerprint: str) -> None:
        if (earlier := self._read(MANIFEST)) and earlier["fingerprint"] != fingerprint:
            raise self.taken(f"it has other data (fingerprint {earlier['fingerprint']}, not {fingerprint})")

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def finish(self, config: Config, metrics: dict[str, Any]) -> None:
        self.check_lease()
        write_json(self.path / METRICS, {"format": FORMAT, "epochs_allowed": config.train.epochs, **metrics})

    def metrics(self, config: Config) -> dict[str, Any] | None:
        """None until the run has finished with as many epochs as the config allows."""
        metrics = self._read(METRICS)
        return metrics if metrics and metrics.get("epochs_allowed") == config.train.epochs else None

    def _check_settings(self, config: Config) -> None:
        if manifest := self._read(MANIFEST):
            now, earlier = config.flat(), stored_config(manifest["settings"], self.path / MANIFEST).flat()
            free = (*FREE_TO_CHANGE, *(EPOCHS, "train.catch_up") * (now[EPOCHS] > earlier[EPOCHS]))
            changed = [key for key in now if key not in free and earlier[key] != now[key]]
            if changed:
                raise self.taken("; ".join(f"its {key} is {earlier[key]}, not {now[key]}" for key in changed))
        # File managers and an interrupted `prepare` leave hidden files. MANIFEST may have appeared just now.
        elif others := sorted(
            n
            for n in names_in(self.path)
            if not n.startswith(".") and n not in (DATA, LOG, MANIFEST, *self._own_recent())
        ):
            raise NarmError(f"{self.path} already holds {others[0]}. --out needs a new or empty folder.")

    def _own_recent(self) -> list[str]:
        """A warm start deletes that folder, so it must be one that a warm start made."""
        is_ours = (self.recent / ORIGINS).exists() or (self.recent / UNFINISHED).exists()
        return [RECENT] * is_ours

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return read_json(self.path / name, FORMAT)
        except FileNotFoundError:
            return None

    def taken(self, difference: str) -> NarmError:
        return NarmError(f"{self.path} holds another run: {difference}. Choose another --out.")
