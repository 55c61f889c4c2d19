"""Places the workers on a Ray cluster, runs them under Ray Train, and passes their events on."""

import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow.fs
import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from narm_dist.errors import NarmError
from narm_dist.events import note
from narm_dist.runtime.ray_worker import run_worker
from narm_dist.storage import locate, remove


class Placement(NamedTuple):
    workers: int
    cpus: int  # that each worker reserves
    gpus: float
    threads: int

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus == 1 else "gloo"  # NCCL refuses two ranks on one card


def place(
    workers: int | None, device: str, private: bool, nodes: list[dict[str, float]], cores: int
) -> Placement:
    """By default, one worker for each GPU, or else for each node. `nodes` lists their resources."""
    cards = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if private and device == "cuda" and not cards:
        raise NarmError("train.device is cuda, but Ray finds no GPU. Use train.device=auto or cpu.")
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    workers = workers or cards or max(1, sum(map(bool, cpus)))
    if private:
        return Placement(
            workers, 1, min(1, 1 / -(-workers // cards)) if cards else 0, max(1, cores // workers)
        )
    if cards or device == "cuda":
        return Placement(workers, 1, 1, 4)
    each = max(
        (n for n in range(1, max(cpus) + 1) if sum(count // n for count in cpus) >= workers), default=1
    )
    return Placement(workers, each, 0, each)


def fit(job: dict[str, Any], private: bool, tell: Callable[[Any], None]) -> None:
    alive = [node for node in ray.nodes() if node["Alive"]]
    nodes = [node["Resources"] for node in alive]
    on_loopback = all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in alive)
    placement = place(
        job["workers"], job["config"]["train"]["device"], private, nodes, torch.get_num_threads()
    )
    where = "a local Ray" if private else "the Ray cluster"
    sharing = ", sharing GPUs over gloo" if 0 < placement.gpus < 1 else ""
    tell(note(f"Starting {placement.workers} worker{'s' * (placement.workers > 1)} on {where}{sharing}"))
    resources = {"CPU": placement.cpus, "GPU": int(placement.gpus * 1e4) / 1e4}
    for name, each in resources.items():
        if (present := sum(node.get(name, 0) for node in nodes)) < each * placement.workers:
            tell(
                note(
                    f"Waiting for the cluster to grow: it has {present:g} {name}s of {each * placement.workers:g}"
                )
            )

    # Ray Train needs a folder that all nodes see. Ours is new each time, or it would resume a past attempt.
    scratch = locate(job["run"]) / f".ray-{uuid.uuid4().hex}"
    remote = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(scratch.fs)) if scratch.protocol else None
    with _relaying(tell) as inbox, tempfile.TemporaryDirectory() as meeting_place:
        job = job | {"inbox": inbox, "placement": placement._asdict() | {"backend": placement.backend}}
        trainer = TorchTrainer(
            run_worker,
            train_loop_config=job | {"rendezvous": f"file://{meeting_place}/group" if on_loopback else None},
            torch_config=SelfJoining() if on_loopback else TorchConfig(backend=placement.backend),
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=resources
            ),
            run_config=RunConfig(
                name=scratch.name,
                storage_path=scratch.parent.path,
                storage_filesystem=remote,
                failure_config=FailureConfig(max_failures=0),
            ),
        )
        try:
            trainer.fit()
        finally:
            with suppress(OSError):
                remove(scratch)


class _SharedDevices(Backend):
    share_cuda_visible_devices = True


class SelfJoining(TorchConfig):
    """Leaves the workers to meet through a file. Ray's way opens a TCP store on every network interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class Inbox:
    def __init__(self) -> None:
        self.events: list[Any] = []

    def put(self, event: Any) -> None:
        self.events.append(event)

    def drain(self) -> list[Any]:
        events, self.events = self.events, []
        return events


@contextmanager
def _relaying(tell: Callable[[Any], None]) -> Iterator[Any]:
    """An actor that workers post events to. `ray.train.report` is a barrier, and too slow for a progress bar."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    inbox: Any = ray.remote(num_cpus=0, label_selector=here)(Inbox).remote()
    finished = threading.Event()

    def relay() -> None:
        last = False
        while not last:
            last = finished.wait(0.25)
            for event in ray.get(inbox.drain.remote()):
                tell(event)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield inbox
    finally:
        finished.set()
        thread.join(10)
