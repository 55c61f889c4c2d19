import importlib
from typing import NamedTuple

import pytest
import torch

from narm_dist import kernels


class Backend(NamedTuple):
    name: str
    device: torch.device


@pytest.fixture(params=["plain", "numba", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    """Each way in which an operation can run. `interpreter` runs the Triton kernels on the CPU."""
    if request.param == "plain":
        monkeypatch.setattr(kernels, "_kernels", lambda *_: None)
    if request.param == "interpreter":
        if torch.cuda.is_available():
            pytest.skip("the kernels run on the real device here")
        pytest.importorskip("triton")
        monkeypatch.setattr(
            kernels, "_kernels", lambda name, _: importlib.import_module(f"narm_dist.kernels.cuda.{name}")
        )
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(
        2 if request.param == "numba" else threads
    )  # those kernels divide their work by thread
    yield Backend(request.param, torch.device("cuda" if request.param == "cuda" else "cpu"))
    torch.set_num_threads(threads)
