"""`narm export --onnx`: the model as one ONNX graph in the user's ids, and its item vectors for a vector index."""

from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import TensorProto, helper, numpy_helper

from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.portable.graph import Graph, Unportable, as_model, described, runtime
from narm_dist.portable.session import COUNT, OUTPUTS, ROWS, TABLE, network_of, output_vectors, record_answer
from narm_dist.serving.model import Model
from narm_dist.serving.questions import check_k
from narm_dist.serving.saved_model import SavedModel

GRAPH, VECTORS = "model.onnx", "vectors.parquet"
LARGEST_FILE = 1 << 30  # of weights inside the graph's file, which cannot exceed 2 GiB
PROBES, TOLERANCE = 64, 1e-3


def write_onnx(saved: SavedModel, folder: Path, k: int) -> None:
    check_k(k)
    model = Model.load(saved, "cpu")
    numbered = model.item_ids.type == pa.int64() and not len(model.input_ids)
    ids = model.item_ids.to_numpy() if numbered else model.texts.to_numpy(zero_copy_only=False)
    try:
        network = network_of(model.scorer)
        outputs = output_vectors(network).numpy()
        graph = _graph(network, outputs, ids, min(k, network.items))
    except Unportable as reason:
        raise NarmError(f"{saved.folder} has no ONNX form: {reason}. Export it without --onnx.") from None
    apart = network.table.shard.nbytes + outputs.nbytes > LARGEST_FILE
    onnx.save_model(
        graph, folder / GRAPH, save_as_external_data=apart, location=f"onnx-{k}-{saved.digest[:8]}.bin"
    )
    del graph
    _check(model, ids, folder / GRAPH, k)
    vectors = pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1])
    table = pa.table({"item_id": model.item_ids, "vector": vectors}, metadata={"format": "1"})
    pq.write_table(table, folder / VECTORS, row_group_size=1 << 16, use_dictionary=False)


def _graph(network: NeuralScorer, outputs: np.ndarray, ids: np.ndarray, k: int) -> onnx.ModelProto:
    """Turns ids into rows, answers the sessions one at a time, and turns rows back into ids."""
    graph, id_type = Graph("narm"), helper.np_dtype_to_tensor_dtype(ids.dtype)
    keys = {"keys_int64s" if id_type == TensorProto.INT64 else "keys_strings": ids.tolist()}
    rows = graph(
        "LabelEncoder",
        "sessions",
        domain="ai.onnx.ml",
        values_int64s=range(len(ids)),
        default_int64=-1,
        **keys,
    )
    rows = graph("Pad", rows, [0, 0, 0, 1], -1)  # so that no session is empty
    best, scores, queries = graph.several(3, "Scan", rows, body=_one_session(network, k), num_scan_inputs=1)
    weights = {TABLE: network.table.shard.numpy(), OUTPUTS: outputs}
    graph.constants += [numpy_helper.from_array(array, name) for name, array in weights.items()]
    results = {
        graph("Gather", ids[: network.items], best): described("items", id_type, ["batch", k]),
        scores: described("scores", TensorProto.FLOAT, ["batch", k]),
        queries: described("queries", TensorProto.FLOAT, ["batch", outputs.shape[1]]),
    }
    return as_model(graph.finished([described("sessions", id_type, ["batch", "length"])], results))


def _one_session(network: NeuralScorer, k: int) -> onnx.GraphProto:
    graph, history = Graph("session"), network.reading.history
    known = graph("Compress", "clicks", graph("GreaterOrEqual", "clicks", 0))
    latest = graph("Slice", known, [-history], [np.iinfo(np.int64).max])
    padded = graph("Slice", graph("Concat", latest, [0] * history, axis=0), [0], [history])
    for name, value in ((ROWS, padded), (COUNT, graph("Shape", latest))):
        graph.nodes.append(helper.make_node("Cast", [value], [name], to=TensorProto.INT32))
    answer = record_answer(graph, network, history, k)
    results = {
        answer.rows: described("best", TensorProto.INT32, [k]),
        answer.scores: described("best_scores", TensorProto.FLOAT, [k]),
        answer.query: described("query", TensorProto.FLOAT, [network.encoder.decoder.query_width]),
    }
    return graph.finished([described("clicks", TensorProto.INT64, ["length"])], results)


def _check(model: Model, ids: np.ndarray, path: Path, k: int) -> None:
    """On sessions of every length, with repeats. Where near-ties swap places, the scores must still agree."""
    session, generator = runtime(str(path)), np.random.default_rng(0)
    lengths = np.geomspace(1, model.scorer.reading.history + 4, PROBES).astype(int) - 1
    probes = [generator.choice(generator.choice(ids, length + 1), length) for length in lengths]
    for probe, expected in zip(probes, model.recommend_many([p.tolist() for p in probes], k), strict=True):
        items, scores = (field[0] for field in session.run(["items", "scores"], {"sessions": probe[None]}))
        score_of = dict(zip(map(str, expected.items), expected.scores, strict=True))
        theirs = [score_of.get(str(item), expected.scores[-1]) for item in items]
        if not all(
            np.allclose(scores, other, TOLERANCE / 10, TOLERANCE) for other in (expected.scores, theirs)
        ):
            raise NarmError(
                f"ONNX Runtime does not give the model's answer to the session {probe.tolist()}, so nothing was "
                "exported. Export it without --onnx."
            )
