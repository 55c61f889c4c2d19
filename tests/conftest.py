import os
from contextlib import contextmanager
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import narm_dist  # noqa: F401  sets up OpenMP, which must come before torch

# isort: split
import torch

from tests.support.programs import need

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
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


@contextmanager
def pointed_at_s3(variables):
    import s3fs

    from narm_dist.s3 import PatientS3

    with mock.patch.dict(os.environ, variables):
        for kind in (s3fs.S3FileSystem, PatientS3):
            kind.clear_instance_cache()
        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture(scope="module")
def s3():
    """A mock of S3 on loopback, which needs no program installed. It has the empty bucket `shop`."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    keys = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    with pointed_at_s3(
        keys | {"AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port())}
    ) as files:
        files.mkdir("shop")
        yield files
        files.rm("shop", recursive=True)  # the server's store outlives it
    server.stop()


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    """A real S3 server."""
    from benchmarks.servers import Seaweed

    need("weed")
    with Seaweed(tmp_path_factory.mktemp("seaweed") / "s3") as server, pointed_at_s3(server.environment):
        yield server
