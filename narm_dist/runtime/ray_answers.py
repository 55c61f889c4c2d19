"""The task that answers a batch of sessions on Ray. Each worker process loads the model once."""

import uuid
from dataclasses import dataclass, field

import pyarrow as pa

from narm_dist.serving.filters import Lister, Wishes
from narm_dist.serving.model import Model
from narm_dist.serving.saved_model import SavedModel

_loaded: dict[str, tuple[Model, Lister]] = {}  # at most one


@dataclass(frozen=True)
class Answering:
    """Small enough to send with every task. It pins the model, whatever is published meanwhile."""

    saved: SavedModel
    k: int
    wishes: Wishes
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, batch: pa.RecordBatch) -> pa.Table:
        if (loaded := _loaded.get(self.job)) is None:
            _loaded.clear()
            model = Model.load(self.saved, "cpu")
            loaded = _loaded[self.job] = model, model.lister(self.wishes)
        return loaded[0].answers(batch, self.k, loaded[1])
