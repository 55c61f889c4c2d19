import os

import pytest
from hypothesis import HealthCheck, settings

import narm_dist  # noqa: F401  sets up OpenMP, which must come before torch

# isort: split
import torch

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
os.environ.pop("RAY_ADDRESS", None)  # never a cluster that the developer happens to have
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
