"""One session at a time, in a fraction of the time that torch takes to call its hundreds of small operators.

The recorded graph is cut in two at the catalogue, and a kernel that reads a quarter of the bytes goes in between.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from narm_dist.evaluation.scorer import NeuralScorer, Scorer
from narm_dist.kernels.cpu.screening import Screen
from narm_dist.portable.graph import Graph, Unportable, as_model, described, runtime
from narm_dist.portable.session import (
    COUNT,
    OUTPUTS,
    ROWS,
    TABLE,
    Search,
    network_of,
    record_answer,
)

# A graph has fixed shapes, so each pair of these gets its own.
SIZES, DEPTHS = (4, 8, 16, 64), (20, 128)


class Halves(NamedTuple):
    before: Any
    passed: list[str]  # the outputs of `before` that `after` takes
    search: Search
    after: Any


class QuickAnswers:
    deepest = DEPTHS[-1]

    def __init__(self, network: NeuralScorer, screen: Screen) -> None:
        self.network, self.table, self.history = network, network.table.shard.numpy(), network.reading.history
        self.sizes = [*(size for size in SIZES if size < self.history), self.history]
        self.screen, self._halves = screen, dict[tuple[int, int], Halves]()
        self.top_k([], 1)

    @classmethod
    def of(cls, scorer: Scorer, screen: Screen) -> "QuickAnswers | None":
        try:
            return cls(network_of(scorer), screen)
        except Unportable:
            return None

    def warm_up(self) -> None:
        for size in self.sizes:
            for depth in DEPTHS:
                self.top_k([0] * size, depth)

    def top_k(self, rows: list[int], k: int) -> tuple[np.ndarray, np.ndarray]:
        """At least k scores and rows, unless there are fewer items. k is at most `deepest`."""
        rows = rows[-self.history :]
        size = next(size for size in self.sizes if size >= len(rows))
        if (shape := (size, next(depth for depth in DEPTHS if depth >= k))) not in self._halves:
            self._halves[shape] = self._record(*shape)
        before, passed, search, after = self._halves[shape]
        given = np.array([*rows, *[0] * (size - len(rows)), len(rows)], np.int32)
        query, *values = before.run(None, {ROWS: given[:-1], COUNT: given[-1:], TABLE: self.table})
        scores, best = self.screen.top_k(query, search.depth)
        found = {search.scores: scores, search.rows: best.astype(np.int64)}
        return after.run(None, found | dict(zip(passed, values, strict=True)))

    def _record(self, size: int, k: int) -> Halves:
        graph, network, k = Graph("value"), self.network, min(k, self.network.items)
        answer = record_answer(graph, network, size, k)
        search = answer.search
        inputs = [described(name, TensorProto.INT32, [n]) for name, n in ((ROWS, size), (COUNT, 1))]
        matrices = {TABLE: self.table.shape, OUTPUTS: (network.items, network.encoder.decoder.query_width)}
        inputs += [described(name, TensorProto.FLOAT, shape) for name, shape in matrices.items()]
        results = {
            answer.scores: described("best_scores", TensorProto.FLOAT, [k]),
            answer.rows: described("best", TensorProto.INT32, [k]),
        }
        whole = onnx.utils.Extractor(
            onnx.shape_inference.infer_shapes(as_model(graph.finished(inputs, results)))
        )
        needed = [node for node in graph.nodes if answer.query not in node.output]
        earlier = {name for node in graph.nodes[: search.first_node] for name in node.output}
        passed = sorted(earlier & {name for node in needed[search.first_node + 1 :] for name in node.input})
        before = whole.extract_model([ROWS, COUNT, TABLE], [search.query, *passed])
        after = whole.extract_model([search.scores, search.rows, *passed], ["best_scores", "best"])
        return Halves(runtime(before.SerializeToString()), passed, search, runtime(after.SerializeToString()))
