"""A trained model, answering in the user's own ids."""

import numbers
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.config import MAX_K
from narm_dist.data.histories import in_parts, whole_sessions
from narm_dist.data.sessions import Sessions
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import Scorer, histories_per_call, most_popular
from narm_dist.serving.questions import ItemId, Moment, as_batch, texts

LISTED_AT_ONCE = 1 << 22


class Recommendations(NamedTuple):
    items: list[ItemId]  # best first
    scores: list[float]


class Model:
    """Unknown items in a session are skipped. A session with no known item gets the most clicked ones."""

    def __init__(self, scorer: Scorer, item_ids: pa.Array, input_ids: pa.Array) -> None:
        self.scorer, self.item_ids, self.input_ids = scorer, item_ids, input_ids

    def recommend(
        self,
        items: Sequence[ItemId],
        k: int = 20,
        *,
        times: Sequence[Moment] | None = None,
        earlier: Sequence[Sequence[ItemId]] | None = None,
    ) -> Recommendations:
        """The k likeliest next clicks after `items`, which are in click order.

        A model with dwell-time boosting reads the clicks' `times`, and a hierarchical one the user's `earlier`
        sessions, oldest first. Other models ignore them.
        """
        each: dict[str, Any] = {
            name: [given] for name, given in (("times", times), ("earlier", earlier)) if given is not None
        }
        return self.recommend_many([items], k, **each)[0]

    def recommend_many(
        self,
        sessions: Iterable[Sequence[ItemId]],
        k: int = 20,
        *,
        times: Iterable[Sequence[Moment]] | None = None,
        earlier: Iterable[Sequence[Sequence[ItemId]]] | None = None,
    ) -> list[Recommendations]:
        return [
            Recommendations(*answer)
            for items, scores in self._answers(as_batch(sessions, times, earlier), k)
            for answer in zip(items.to_pylist(), scores.to_pylist(), strict=True)
        ]

    def write_recommendations(self, sessions: Iterable[pa.RecordBatch], out: UPath, k: int = 20) -> int:
        """Streams batches of `session_id` and `items` to a new Parquet file, and returns the number of rows."""
        if out.exists():
            raise NarmError(f"{out} exists already. Delete it, or choose another --out.")
        out.parent.mkdir(parents=True, exist_ok=True)
        partial, writer, written = out.with_name(f".{out.name}.{uuid.uuid4().hex}"), None, 0
        try:
            with partial.open("wb") as sink:
                for table in self._tables(sessions, k):
                    writer = writer or pq.ParquetWriter(sink, table.schema, compression="zstd")
                    writer.write_table(table)
                    written += len(table)
                if writer is None:
                    raise NarmError("There are no sessions to recommend for.")
                writer.close()
            partial.rename(out)
        finally:
            partial.unlink(missing_ok=True)
        return written

    def unknown(self, items: Sequence[ItemId]) -> list[ItemId]:
        rows = self.rows(pa.array(texts(items), pa.string()))
        return [item for item, row in zip(items, rows, strict=True) if row < 0]

    def rows(self, ids: pa.Array) -> np.ndarray:
        """The table row of each id, or -1. Ids match by their text, so 7 is "7", and "007" is another item."""
        asked = ids.cast(pa.large_string()).dictionary_encode()
        # One scan of the catalogue costs less than scoring it does, and needs no index of its size.
        places = pc.index_in(self._texts, asked.dictionary)
        row_of = np.full(len(asked.dictionary), -1, np.int32)
        row_of[places.drop_null().to_numpy()] = pc.indices_nonzero(places.is_valid()).to_numpy()
        return row_of[asked.indices.to_numpy()]

    def sessions(self, batch: pa.RecordBatch) -> Sessions:
        columns = [name for name in self.scorer.reading.columns if name in batch.column_names]
        return Sessions.from_batch(batch.select(columns), self.rows)

    @cached_property
    def _texts(self) -> pa.Array:
        return pa.concat_arrays([ids.cast(pa.large_string()) for ids in (self.item_ids, self.input_ids)])

    def _tables(self, sessions: Iterable[pa.RecordBatch], k: int) -> Iterator[pa.Table]:
        for batch in sessions:
            done = 0
            for items, scores in self._answers(batch, k):
                yield pa.table(
                    {
                        "session_id": batch["session_id"].slice(done, len(items)),
                        "items": items,
                        "scores": scores,
                    }
                )
                done += len(items)

    def _answers(self, batch: pa.RecordBatch, k: int) -> Iterator[tuple[pa.ListArray, pa.ListArray]]:
        """Items and scores for consecutive slices of the sessions."""
        if not (isinstance(k, numbers.Integral) and 1 <= k <= MAX_K):
            raise NarmError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
        scorer = self.scorer
        for start in range(0, len(batch), LISTED_AT_ONCE // k):
            sessions = self.sessions(batch.slice(start, LISTED_AT_ONCE // k)).below(scorer.inputs)
            scores, rows = (
                field.numpy().repeat(len(sessions.lengths), 0) for field in most_popular(scorer, k)
            )
            waiting = np.flatnonzero(sessions.lengths)
            for histories in in_parts(
                whole_sessions(sessions, scorer.reading), histories_per_call(scorer, k)
            ):
                these, waiting = np.split(waiting, [histories.size])
                scores[these], rows[these] = (field.cpu().numpy() for field in scorer.top_k(histories, k))
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
            items = self.item_ids.take(rows.ravel())
            yield pa.ListArray.from_arrays(offsets, items), pa.ListArray.from_arrays(offsets, scores.ravel())
