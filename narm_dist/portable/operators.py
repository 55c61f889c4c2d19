"""torch's operators in ONNX's. Each translation takes the tracer, the result, and then torch's own arguments."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from narm_dist.portable.graph import Unportable, element_type

if TYPE_CHECKING:
    from narm_dist.portable.tracing import Tracer

Translation = Callable[..., Any]


def elementwise(operator: str) -> Translation:
    def translate(t: "Tracer", out: Tensor, *operands: Any) -> str:
        return t.graph(operator, *(t.read(operand, out.dtype) for operand in operands))

    return translate


def comparison(operator: str) -> Translation:
    def translate(t: "Tracer", _: Tensor, left: Tensor, right: Any) -> str:
        return t.graph(operator, *(t.read(side, torch.result_type(left, right)) for side in (left, right)))

    return translate


def reduction(operator: str) -> Translation:
    def translate(
        t: "Tracer", out: Tensor, x: Tensor, dim: list[int], keepdim: bool = False, **_: Any
    ) -> str:
        return t.graph(operator, t.read(x, out.dtype), dim, keepdims=int(keepdim))

    return translate


def softmax(operator: str) -> Translation:
    return lambda t, _, x, dim, half_to_float: t.graph(operator, t.read(x), axis=dim)


def clamp(t: "Tracer", out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> str:
    return t.graph("Clip", *("" if value is None else t.read(value, out.dtype) for value in (x, min, max)))


def where(t: "Tracer", out: Tensor, condition: Tensor, chosen: Any, otherwise: Any) -> str:
    return t.graph("Where", t.read(condition), t.read(chosen, out.dtype), t.read(otherwise, out.dtype))


def nan_to_num(t: "Tracer", out: Tensor, x: Tensor, nan: float, most: Any = None, least: Any = None) -> str:
    limits, own = torch.finfo(x.dtype), t.read(x)
    real = t.graph("Where", t.graph("IsNaN", own), t.read(nan, out.dtype), own)
    bounds = limits.min if least is None else least, limits.max if most is None else most
    return t.graph("Clip", real, *(t.read(bound, out.dtype) for bound in bounds))


def norm(t: "Tracer", out: Tensor, x: Tensor, order: float, dim: list[int], keepdim: bool = False) -> str:
    if order != 2:
        raise Unportable(f"it takes a norm of order {order}")
    return reduction("ReduceL2")(t, out, x, dim, keepdim)


def pad(t: "Tracer", out: Tensor, x: Tensor, widths: list[int], value: float = 0) -> str:
    axes = [-1 - n for n in range(len(widths) // 2)]
    return t.graph("Pad", t.read(x), widths[::2] + widths[1::2], t.read(value, out.dtype), axes)


def index(t: "Tracer", _: Tensor, x: Tensor, places: list[Tensor]) -> str:
    if len(places) != 1 or places[0].dtype == torch.bool:
        raise Unportable("it indexes by a mask, or along several dimensions")
    return t.graph("Gather", t.read(x), t.read(places[0]))


def sort(t: "Tracer", out: Tensor, x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> list[str]:
    """ONNX's TopK is stable."""
    wide = x.dtype if x.element_size() >= 4 else torch.int32
    values, places = t.graph.several(
        2, "TopK", t.read(x, wide), [x.shape[dim]], axis=dim, largest=int(descending)
    )
    return [t.graph("Cast", values, to=element_type(out.dtype)), places]


def largest(t: "Tracer", out: Tensor, x: Tensor, dim: int, keepdim: bool = False) -> list[str]:
    own, keepdims = t.read(x, torch.float32 if x.dtype == torch.bool else None), int(keepdim)
    values = t.graph("Cast", t.graph("ReduceMax", own, [dim], keepdims=keepdims), to=element_type(out.dtype))
    return [values, t.graph("ArgMax", own, axis=dim, keepdims=keepdims)]


def searchsorted(t: "Tracer", out: Tensor, ordered: Tensor, values: Tensor) -> str:
    below = t.graph("Less", t.read(ordered.unsqueeze(-2)), t.read(values.unsqueeze(-1), ordered.dtype))
    return t.graph("ReduceSum", t.graph("Cast", below, to=element_type(out.dtype)), [-1], keepdims=0)


def product(t: "Tracer", _: Tensor, left: Tensor, right: Tensor) -> str:
    return t.graph("MatMul", t.read(left), t.read(right))


OPERATORS: dict[str, Translation] = {
    **{
        name: elementwise(name.capitalize())
        for name in ("add", "sub", "mul", "div", "reciprocal", "sigmoid", "tanh")
    },
    **{f"bitwise_{name}": elementwise(name.capitalize()) for name in ("and", "or", "not")},
    "eq": comparison("Equal"),
    "lt": comparison("Less"),
    "le": comparison("LessOrEqual"),
    "gt": comparison("Greater"),
    "ge": comparison("GreaterOrEqual"),
    "sum": reduction("ReduceSum"),
    "logsumexp": reduction("ReduceLogSumExp"),
    "linalg_vector_norm": norm,
    "_softmax": softmax("Softmax"),
    "_log_softmax": softmax("LogSoftmax"),
    "log1p": lambda t, out, x: t.graph("Log", OPERATORS["add"](t, out, x, 1)),
    "addcmul": lambda t, out, x, *factors: t.graph("Add", t.read(x), OPERATORS["mul"](t, out, *factors)),
    "mm": product,
    "addmm": lambda t, out, bias, *sides: t.graph("Add", product(t, out, *sides), t.read(bias)),
    "clamp": clamp,
    "where": where,
    "masked_fill": lambda t, out, x, mask, value: where(t, out, mask, value, x),
    "nan_to_num": nan_to_num,
    "clone": lambda t, _, x, **__: t.read(x),
    "_to_copy": lambda t, out, x, **_: t.read(x, out.dtype),
    "cat": lambda t, out, parts, dim=0: t.graph(
        "Concat", *(t.read(part, out.dtype) for part in parts), axis=dim
    ),
    "constant_pad_nd": pad,
    "flip": lambda t, _, x, dims: t.rearranged(x, lambda places: places.flip(dims)),
    "repeat": lambda t, _, x, times: t.rearranged(x, lambda places: places.repeat(times)),
    "index": index,
    "index_select": lambda t, _, x, dim, places: t.graph("Gather", t.read(x), t.read(places), axis=dim),
    "gather": lambda t, _, x, dim, places: t.graph("GatherElements", t.read(x), t.read(places), axis=dim),
    "scatter": lambda t, _, x, dim, *given: t.graph("ScatterElements", *map(t.read, (x, *given)), axis=dim),
    "sort": sort,
    "max": largest,
    "searchsorted": searchsorted,
}
