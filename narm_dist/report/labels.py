"""How results are named and written, on the page and in the terminal alike."""

from collections.abc import Mapping
from typing import Any

METRICS = {"recall": "Recall", "mrr": "MRR", "ndcg": "NDCG"}
SLICE_TITLES = {
    "prefix_length": "prefix length",
    "popularity": "target's popularity",
    "target": "new or repeat",
}


def with_interval(result: Mapping[str, Any], key: str, sign: str = "") -> str:
    value, low, high = (f"{100 * share:{sign}.2f}" for share in (result[key], *result["intervals"][key]))
    return f"{value} [{low}, {high}]"


NETWORKS = {
    "narm": "NARM",
    "gru": "GRU4Rec",
    "parallel": "Parallel RNN",
    "hierarchical": "HGRU4Rec",
    "mean": "Matrix factorisation",
}
