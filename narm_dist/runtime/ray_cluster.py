"""Joins the Ray cluster that this process was given, or starts a private one that stays on loopback."""

import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from narm_dist.errors import NarmError


def cluster_address() -> str | None:
    """Of the cluster that the caller has joined, or that a Ray job or the user has named."""
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        return ray.get_runtime_context().gcs_address
    address = os.environ.get("RAY_ADDRESS")
    # An http address is the job server's, set for `ray job submit`; a driver cannot join through it.
    return None if not address or address == "local" or address.startswith("http") else address


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def node_address() -> str:
    """This machine's address on the way to its cluster's head. Finding it sends no packet."""
    host, _, port = (cluster_address() or "127.0.0.1:1").rpartition(":")
    family, kind, _, _, head = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(head)
        return probe.getsockname()[0]


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """For Ray's sockets and logs. Not under TMPDIR: a socket's path is limited to about a hundred bytes."""
    return tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)


@contextmanager
def keeping_working_folder() -> Iterator[Path]:
    """Ray nodes that share a disk each delete a job's working folder and unpack it anew, once a driver
    connects. So it is entered again afterwards, by name: torch cannot even be imported in a deleted one."""
    folder = Path.cwd()
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.chdir(folder)


def loopback_environment() -> dict[str, str]:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
    }


@contextmanager
def connect(workers: int, scratch: str) -> Iterator[bool]:
    """Yields whether the cluster is a private one, which has a CPU for each of `workers` and ends with the block."""
    address, handler = cluster_address(), signal.getsignal(signal.SIGTERM)
    with keeping_working_folder(), _private(workers, scratch) if address is None else _joined(address):
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)  # Ray has put in its own, which would outlast it
        yield address is None


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address)
    except ray.exceptions.AuthenticationError as error:
        raise NarmError(f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN to it.") from error
    except ConnectionError as error:
        raise NarmError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS to run locally.") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(workers: int, scratch: str) -> Iterator[None]:
    # The token keeps this machine's other users out, and is written nowhere.
    with mock.patch.dict(
        os.environ, {"RAY_AUTH_TOKEN": secrets.token_hex(32)} | os.environ | loopback_environment()
    ):
        import ray
        from ray._private import node, ray_constants

        # Ray has no switch for either. Its API server asks the cloud metadata addresses where it is, even with
        # the dashboard and usage statistics off; and it reads the loopback setting once, on import.
        with (
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            try:
                ray.init("local", num_cpus=workers, include_dashboard=False, _temp_dir=scratch)
                yield
            finally:
                ray.shutdown()
