"""The model that a server answers with, which follows the folder that it came from."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from narm_dist.events import Report, note
from narm_dist.serving.model import Model
from narm_dist.serving.saved_model import SavedModel
from narm_dist.storage import PathLike

LOOK_SECONDS, RETRY_SECONDS = 1.0, 10.0


class Loaded(NamedTuple):
    saved: SavedModel
    model: Model
    digest: str


class LiveModel:
    """`now` is replaced in one assignment, by a model that is ready. A request uses the one that it found there."""

    def __init__(self, path: PathLike, device: str, report: Report) -> None:
        self.path, self.device, self.report = path, device, report
        self.now, self.switches, self.failures = self._ready(SavedModel.open(path)), 0, 0

    @contextmanager
    def following(self) -> Iterator[None]:
        ended = threading.Event()
        threading.Thread(target=self._follow, args=(ended,), daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _follow(self, ended: threading.Event) -> None:
        fault = None
        while not ended.wait(RETRY_SECONDS if fault else LOOK_SECONDS):
            try:
                if (saved := SavedModel.open(self.path)) != self.now.saved:
                    self.now, self.switches = self._ready(saved), self.switches + 1
                    self.report(note(f"Now serving {saved.folder}"))
                fault = None
            except Exception as error:  # whatever it is, the old model is better than none
                self.failures += 1
                if fault != (fault := repr(error)):
                    self.report(note(f"Still serving {self.now.saved.folder}: {error}"))

    def _ready(self, saved: SavedModel) -> Loaded:
        model = Model.load(saved, self.device)
        model.warm_up()
        return Loaded(saved, model, saved.digest)
