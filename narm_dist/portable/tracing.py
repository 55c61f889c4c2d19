"""Records torch code as ONNX nodes while it runs once, on tensors of fixed shapes.

What does not depend on an input becomes a constant. A value belongs to its storage, so views need no translation:
one is gathered from its base when it is read.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from narm_dist.portable.graph import Graph, Unportable, element_type
from narm_dist.portable.operators import OPERATORS

# These take only a shape and a type from their argument.
SHAPED_LIKE = {
    "new_empty",
    "new_zeros",
    "new_ones",
    "new_full",
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
}


class Tracer(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.bases: dict[int, tuple[str, Tensor]] = {}  # by storage, which the tensor keeps from being reused

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch imports its compiler, which takes seconds."""
        return False

    def bind(self, name: str, tensor: Tensor) -> Tensor:
        """From now on the tensor stands for that value of the graph."""
        if not tensor.is_contiguous() or tensor.nbytes != tensor.untyped_storage().nbytes():
            raise Unportable("it writes to a part of a tensor")
        self.bases[_storage(tensor)] = name, tensor
        return tensor

    def read(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """The graph's name for a tensor or a number, as that type."""
        if not self._is_traced(value):
            return self.graph.constant(torch.as_tensor(value, dtype=dtype))
        name, base = self.bases[_storage(value)]
        if value.numel() != base.numel() or not value.is_contiguous():
            name = self.rearranged(
                base, lambda places: places.as_strided(value.shape, value.stride(), value.storage_offset())
            )
        elif value.shape != base.shape:
            name = self.graph("Reshape", name, torch.tensor(value.shape, dtype=torch.int64))
        return name if dtype in (None, value.dtype) else self.graph("Cast", name, to=element_type(dtype))

    def rearranged(self, source: Tensor, move: Callable[[Tensor], Tensor]) -> str:
        """Does to `source` what `move` does to the numbers of its elements, in the longest runs that stay whole."""
        places = move(torch.arange(source.numel()).view(source.shape))
        flat = places.flatten()
        breaks = (flat.diff() != 1).nonzero()[:, 0] + 1
        run = math.gcd(source.numel(), len(flat), int(flat[0]), *breaks.tolist(), *flat[breaks].tolist())
        runs = self.graph("Reshape", self.read(source), [-1, run])
        return self.graph(
            "Reshape",
            self.graph("Gather", runs, flat[::run] // run),
            torch.tensor(places.shape, dtype=torch.int64),
        )

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = operator.overloadpacket.__name__, options or {}
        if operator.is_view or name in SHAPED_LIKE or not self._is_traced([*arguments, *options.values()]):
            return operator(*arguments, **options)
        in_place, before = name.endswith("_"), arguments[0]
        if in_place and not self._is_traced(before):
            before = before.clone()
        result = operator(*arguments, **options)
        if not in_place and self._is_traced(result):  # a view that does not say so
            return result
        if (translate := OPERATORS.get(name.removesuffix("_"))) is None:
            raise Unportable(f"it uses torch's {name}")
        several = isinstance(result, tuple)
        results = [part.contiguous() for part in (result if several else [result])]
        names = translate(self, results[0], before, *arguments[1:], **options)
        for own, part in zip(names if several else [names], [result] if in_place else results, strict=True):
            self.bind(own, part)
        return tuple(results) if several else results[0]

    def _is_traced(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self._is_traced, value))
        return isinstance(value, Tensor) and _storage(value) in self.bases


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata
