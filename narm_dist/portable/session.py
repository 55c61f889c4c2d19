"""The whole of `NeuralScorer.top_k` for one session, as a graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from narm_dist.evaluation.scorer import NeuralScorer, Scorer, most_popular
from narm_dist.kernels.top_k import Best
from narm_dist.parallel.table import Table
from narm_dist.portable.graph import Graph, Unportable
from narm_dist.portable.one_window import OneWindow
from narm_dist.portable.tracing import Tracer

# The graph's inputs: [size] int32 rows, of which the first [1] `count` are clicks, and two matrices.
ROWS, COUNT, TABLE, OUTPUTS = "rows", "count", "table", "outputs"


class Search(NamedTuple):
    """The step that finds a [1, Q] query's best items in the catalogue."""

    first_node: int
    query: str
    depth: int
    scores: str  # [1, depth]
    rows: str


class Answer(NamedTuple):
    scores: str  # [k]
    rows: str
    query: str  # [Q]
    search: Search


def network_of(scorer: Scorer) -> NeuralScorer:
    if not isinstance(scorer, NeuralScorer):
        raise Unportable("it looks sessions up in an index, and is not a network alone")
    if scorer.reading.earlier_sessions:
        raise Unportable("it reads a user's earlier sessions")
    return scorer


@torch.no_grad()
def output_vectors(network: NeuralScorer) -> Tensor:
    return network.encoder.eval().outputs(network.table.shard[: network.items]).contiguous()


@torch.no_grad()
def record_answer(graph: Graph, scorer: NeuralScorer, size: int, k: int) -> Answer:
    """For sessions of up to `size` clicks, which is at most the model's history. The scorer is on the CPU."""
    tracer = Tracer(graph)
    rows = tracer.bind(ROWS, torch.zeros(size, dtype=torch.int32))
    count = tracer.bind(COUNT, torch.ones(1, dtype=torch.int32))
    vectors = tracer.bind(graph("Gather", TABLE, ROWS), torch.ones(size, scorer.table.width))
    table = _Catalogue(tracer, scorer.table)
    with tracer:
        has_clicks = count > 0
        with OneWindow(tracer, rows, count.clamp(min=1)) as window:
            best = replace(scorer, table=table).lists(vectors, window.windows, size, k)(scorer.repeat_bias)
        fields = [
            torch.where(has_clicks, *pair)[0] for pair in zip(best, most_popular(scorer, k), strict=True)
        ]
        scores, best_rows = map(tracer.read, fields)
        return Answer(scores, best_rows, tracer.read(table.query), table.search)


class _Catalogue(Table):
    """Scores the catalogue with the graph's own operators."""

    def __init__(self, tracer: Tracer, table: Table) -> None:
        self.tracer, self.items, self.group = tracer, table.items, table.group

    def top_k(self, queries: Tensor, k: int, outputs: Callable[[Tensor], Tensor], limit: int) -> Best:
        tracer, graph, self.query = self.tracer, self.tracer.graph, queries[0]
        query, first_node = graph("Identity", tracer.read(queries)), len(graph.nodes)
        scores, rows = graph.several(2, "TopK", graph("Gemm", query, OUTPUTS, transB=1), [k])
        self.search = Search(first_node, query, k, scores, rows)
        return Best(tracer.bind(scores, torch.zeros(1, k)), tracer.bind(rows, torch.arange(k)[None]).int())
