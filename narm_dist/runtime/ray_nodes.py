"""What differs from node to node: its network interface, the paths that it can see, and its name in a message."""

import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress

import psutil
import ray
from upath import UPath

from narm_dist.errors import NarmError

INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
CHECK_SECONDS = 60  # a node that takes longer is left to the watchdog
LONGEST_CAUSE = 2000  # characters
_ADDRESS = re.compile(r"\bip[:=] ?([\da-f.:]+[\da-f])")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def this_node() -> str:
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


def choose_interface(asked: Mapping[str, str]) -> None:
    """Has gloo and NCCL use the network that Ray does. What is set on this node wins, then what the job has `asked`.

    By itself gloo takes the address of the host's name, which on Debian and Ubuntu is 127.0.1.1.
    """
    interfaces = psutil.net_if_addrs()
    addresses = {found[4][0] for found in socket.getaddrinfo(ray.util.get_node_ip_address(), None)}
    own = [name for name, entries in interfaces.items() if addresses & {entry.address for entry in entries}]
    for variable, value in asked.items():
        # The head's interface may have another name than this node's. NCCL also takes patterns, like ^docker.
        if value.startswith(("^", "=")) or any(name.startswith(value.split(",")[0]) for name in interfaces):
            os.environ.setdefault(variable, value)
    if own:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", own[0])
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={own[0]}")  # or eth1 would match eth10 too


def check_on_every_node(paths: Mapping[UPath, UPath]) -> None:
    """As `check_visible`. Nodes that share this one's address share its files too, and are not asked."""
    check, here = ray.remote(num_cpus=0, max_retries=0)(check_visible), ray.util.get_node_ip_address()
    others = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    others.pop(here, None)
    checks = [check.options(label_selector={"ray.io/node-id": id}).remote(paths) for id in others.values()]
    for answer in ray.wait(checks, num_returns=len(checks), timeout=CHECK_SECONDS)[0] if checks else []:
        with suppress(ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):  # it is just going
            try:
                ray.get(answer)
            except ray.exceptions.RayTaskError as error:
                raise NarmError(cause_and_node(error)) from None


def check_visible(paths: Mapping[UPath, UPath]) -> None:
    """Each path that the user gave has a file in it as proof, since a node may have its own folder of that name."""
    for path, proof in paths.items():
        if not proof.exists():
            shared = (
                "Check that node's AWS credentials and endpoint."
                if path.protocol
                else (
                    "Every node must see the inputs and the output at the same paths, and a relative path starts from "
                    "the job's own folder. Use s3:// paths, or absolute ones on a shared file system."
                )
            )
            raise NarmError(f"{this_node()} cannot see {path}. {shared}")


def describe(error: BaseException) -> str:
    """On one line. Of a long text both ends stay, since libraries tend to put the cause last."""
    is_for_users = isinstance(error, NarmError)
    text = " ".join(
        _COLOURS.sub("", str(error) if is_for_users else f"{type(error).__name__}: {error}").split()
    )
    half = LONGEST_CAUSE // 2
    return text if len(text) <= LONGEST_CAUSE else f"{text[:half]} [...] {text[-half:]}"


def cause_and_node(error: BaseException) -> str:
    """What Ray and Ray Train have wrapped in their own errors, with the node on which it happened."""
    address = None
    while True:
        if named := _ADDRESS.search(_COLOURS.sub("", str(error))):
            address = named[1]
        wrapped = [
            getattr(error, name, None) for name in ("controller_failure", "health_check_failure", "cause")
        ]
        wrapped += getattr(error, "worker_failures", {}).values()
        if (inner := next((e for e in wrapped if isinstance(e, BaseException)), None)) is None:
            break
        error = inner
    text = describe(error)
    if (death := re.search(r"The actor is dead because (.+?)\.(?: |$)", text)) and "memory" not in text:
        text = death[1]
    if address is None or f"({address})" in text:
        return text
    names = {node["NodeManagerAddress"]: node["NodeManagerHostname"] for node in ray.nodes()}
    return f"On {names.get(address, 'a node')} ({address}): {text}"
