"""A trained model, answering in the user's own ids."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from narm_dist.data.sessions import Sessions
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import Scorer
from narm_dist.evaluation.screened import ScreenedTable, screened
from narm_dist.parallel.group import Group
from narm_dist.serving.filters import LISTED_AT_ONCE, Lister, Wishes
from narm_dist.serving.id_index import IdIndex
from narm_dist.serving.questions import ItemId, Moment, as_batch, check_k, texts
from narm_dist.serving.saved_model import SavedModel
from narm_dist.training.sizing import pick_device

if TYPE_CHECKING:
    from narm_dist.portable.quick import QuickAnswers

# A batch uses every core anyway, and not each of Numba's threading layers can be entered twice.
_all_cores = threading.Lock()


class Recommendations(NamedTuple):
    items: list[ItemId]  # best first
    scores: list[float]


class Model:
    """Unknown items in a session are skipped. A session with no known item gets the most clicked ones."""

    def __init__(self, scorer: Scorer, item_ids: pa.Array, input_ids: pa.Array) -> None:
        self.scorer, self.item_ids, self.input_ids = scorer, item_ids, input_ids

    @classmethod
    def load(cls, saved: SavedModel, device: str) -> "Model":
        return cls(saved.scorer(Group(pick_device(device))), saved.item_ids(), saved.input_ids())

    def recommend(
        self,
        items: Sequence[ItemId],
        k: int = 20,
        *,
        times: Sequence[Moment] | None = None,
        earlier: Sequence[Sequence[ItemId]] | None = None,
        exclude_seen: bool = False,
        allow: Sequence[ItemId] | None = None,
        deny: Sequence[ItemId] | None = None,
    ) -> Recommendations:
        """The k likeliest next clicks after `items`, which are in click order.

        A model with dwell-time boosting reads the clicks' `times`, and a hierarchical one the user's `earlier`
        sessions, oldest first. Other models ignore them. The answer has only items in `allow`, if that is given,
        none in `deny`, and under `exclude_seen` none of `items`.
        """
        check_k(k)
        items, deny = texts(items), None if deny is None else texts(deny, "deny is")
        if times is None and not earlier and allow is None and self._quick:
            rows, unwanted = self._known(items), self._known(deny) if deny else []
            skipped = {*unwanted, *rows} if exclude_seen else set(unwanted)
            if k + len(skipped) <= self._quick.deepest and len(skipped) < self.scorer.items:
                scores, best = self._quick.top_k(rows, k + len(skipped))
                places = [place for place, row in enumerate(best.tolist()) if row not in skipped][:k]
                return Recommendations(self.item_ids.take(best[places]).to_pylist(), scores[places].tolist())
        batch = as_batch([items], None if times is None else [times], None if earlier is None else [earlier])
        return self._listed(batch, k, self.lister(Wishes(exclude_seen, allow, deny), self._screened))[0]

    def recommend_many(
        self,
        sessions: Iterable[Sequence[ItemId]],
        k: int = 20,
        *,
        times: Iterable[Sequence[Moment]] | None = None,
        earlier: Iterable[Sequence[Sequence[ItemId]]] | None = None,
        exclude_seen: bool = False,
        allow: Sequence[ItemId] | None = None,
        deny: Sequence[ItemId] | None = None,
    ) -> list[Recommendations]:
        lister = self.lister(Wishes(exclude_seen, allow, deny))
        return self._listed(as_batch(sessions, times, earlier), k, lister)

    def lister(self, wishes: Wishes, scorer: Scorer | None = None) -> Lister:
        """Ids that the model does not know are passed over."""
        allowed = np.full(self.scorer.items, wishes.allow is None)
        for name, ids, value in (("allow", wishes.allow, True), ("deny", wishes.deny, False)):
            if ids is not None:
                rows = self.rows(pa.array(texts(ids, f"{name} is"), pa.string()))
                allowed[rows[(rows >= 0) & (rows < len(allowed))]] = value
        if not allowed.any():
            raise NarmError("The allow and deny lists leave no item that the model knows. Check their ids.")
        return Lister(scorer or self.scorer, wishes.exclude_seen, allowed)

    def answers(self, batch: pa.RecordBatch, k: int, lister: Lister) -> pa.Table:
        """`items` and `scores` for one of `in_slices`, after its `session_id` if it has one."""
        with _all_cores:
            scores, rows, offsets = lister.top_k(self.sessions(batch).below(self.scorer.inputs), k)
        columns = {name: batch[name] for name in batch.column_names if name == "session_id"}
        values = {"items": self.item_ids.take(rows), "scores": scores}
        return pa.table(
            columns | {name: pa.ListArray.from_arrays(offsets, flat) for name, flat in values.items()}
        )

    def warm_up(self) -> None:
        """Does now what the first answers would have to wait for."""
        self.recommend_many([self.item_ids[:1].to_pylist()])
        self.recommend(self.item_ids[:1].to_pylist())
        if self._quick:
            self._quick.warm_up()

    def unknown(self, items: Sequence[ItemId]) -> list[ItemId]:
        rows = self.rows(pa.array(texts(items), pa.string()))
        return [item for item, row in zip(items, rows, strict=True) if row < 0]

    def rows(self, ids: pa.Array) -> np.ndarray:
        """The table row of each id, or -1."""
        return self._index.rows(ids)

    def sessions(self, batch: pa.RecordBatch) -> Sessions:
        columns = [name for name in self.scorer.reading.columns if name in batch.column_names]
        return Sessions.from_batch(batch.select(columns), self.rows)

    @cached_property
    def texts(self) -> pa.Array:
        """The id of every table row."""
        return pa.concat_arrays([ids.cast(pa.large_string()) for ids in (self.item_ids, self.input_ids)])

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.texts)

    @cached_property
    def _screened(self) -> Scorer:
        return screened(self.scorer)

    @cached_property
    def _quick(self) -> "QuickAnswers | None":
        if not isinstance(table := getattr(self._screened, "table", None), ScreenedTable):
            return None
        from narm_dist.portable.quick import QuickAnswers

        return QuickAnswers.of(self.scorer, table.screen)

    def _known(self, ids: list[str]) -> list[int]:
        return [row for row in self.rows(pa.array(ids, pa.large_string())).tolist() if row >= 0]

    def _listed(self, batch: pa.RecordBatch, k: int, lister: Lister) -> list[Recommendations]:
        tables = (self.answers(part, k, lister) for part in in_slices([batch], k))
        return [Recommendations(**answer) for table in tables for answer in table.to_pylist()]


def in_slices(batches: Iterable[pa.RecordBatch], k: int) -> Iterator[pa.RecordBatch]:
    """Of so few sessions that their answers take bounded memory."""
    check_k(k)
    size = LISTED_AT_ONCE // k
    return (batch.slice(start, size) for batch in batches for start in range(0, len(batch), size))
