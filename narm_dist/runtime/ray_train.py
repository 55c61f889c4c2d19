"""One group of workers under Ray Train, from its start until the coordinator ends it."""

import os
import tempfile
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal import callbacks, constants
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.result import Result

from narm_dist.runtime.inbox import Inbox, Sign
from narm_dist.runtime.job import Job
from narm_dist.runtime.placement import Placement
from narm_dist.runtime.ray_nodes import INTERFACE_VARIABLES, choose_interface
from narm_dist.runtime.ray_seats import release_all
from narm_dist.runtime.ray_worker import POST_SECONDS, Start, run_worker

# Where the storage is, and never the keys to it: Ray shows a runtime environment to all who can see the cluster.
SHARED_VARIABLES = (
    *(
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "FSSPEC_S3_ENDPOINT_URL",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    ),
    "NARM_S3_RETRY_SECONDS",
)
TRAIN_VARIABLES = {
    constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR: "0",
    constants.HEALTH_CHECK_INTERVAL_S_ENV_VAR: "1",
    constants.RAY_WARN_BLOCKING_GET_INSIDE_ASYNC_ENV_VAR: "0",
}


class WorkerGroup:
    def __init__(self, job: Job, placement: Placement, size: int, scratch: str) -> None:
        self.inbox: Any = _on_this_node(Inbox).remote()
        folder = tempfile.mkdtemp(
            dir=scratch
        )  # new each time, or Ray Train would resume an earlier group's state
        on_loopback = all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in ray.nodes())
        start = Start(job, placement, self.inbox, folder if on_loopback else None)
        trainer = _Trainer(
            run_worker,
            train_loop_config={"start": start},
            backend_config=_SelfJoining() if on_loopback else _torch_config(placement.backend),
            scaling_config=ScalingConfig(
                num_workers=size, use_gpu=placement.gpus > 0, resources_per_worker=placement.resources
            ),
            run_config=RunConfig("narm", folder, failure_config=FailureConfig(max_failures=0)),
        )
        trainer.fit()
        self.controller, self.ended = trainer.controller, trainer.controller.run.remote()
        self.collecting: ray.ObjectRef | None = None
        self.is_stopping = False

    def collect(self, seconds: float) -> tuple[list[Any], dict[int, Sign]] | None:
        """The workers' events and signs of life, or None if the inbox has not answered in so long."""
        self.collecting = self.collecting or self.inbox.collect.remote(POST_SECONDS)
        if not ray.wait([self.collecting], timeout=seconds)[0]:
            return None
        answer, self.collecting = self.collecting, None
        return ray.get(answer)

    def ask_to_stop(self) -> None:
        if not self.is_stopping:
            self.inbox.ask_to_stop.remote()
        self.is_stopping = True

    def error(self) -> BaseException | None:
        """That Ray Train has ended with."""
        if not ray.wait([self.ended], timeout=0)[0]:
            return None
        ray.get(self.ended)
        return ray.get(self.controller.get_result.remote()).error

    def end(self) -> None:
        ray.kill(self.controller)
        ray.kill(self.inbox)
        release_all()


class _Trainer(DataParallelTrainer):
    """`fit` only starts the controller, and without the five helper actors that the coordinator makes needless.

    Each takes seconds to start, and one holds up the end of a run for twelve more.
    """

    scaling_config: Any  # mypy sees the class of Ray Train 1

    def _create_default_callbacks(self) -> list[Any]:
        return [
            callbacks.AcceleratorSetupCallback(self.backend_config, self.scaling_config),
            _InterfaceChoice({name: os.environ[name] for name in INTERFACE_VARIABLES if name in os.environ}),
            callbacks.BackendSetupCallback(self.backend_config),
        ]

    def _initialize_and_run_controller(self, **parts: Any) -> Result:
        shared = {name: os.environ[name] for name in SHARED_VARIABLES if name in os.environ}
        variables = constants.get_env_vars_to_propagate() | TRAIN_VARIABLES | shared
        controller = _on_this_node(TrainController, runtime_env={"env_vars": variables})
        self.controller = controller.remote(**parts | {"scaling_policy": _Seated(self.scaling_config)})
        return Result(metrics=None, checkpoint=None, error=None, path="")


class _InterfaceChoice(WorkerGroupCallback):
    """It must come before the backend, which joins the workers."""

    def __init__(self, asked: dict[str, str]) -> None:
        self.asked = asked

    def after_worker_group_start(self, worker_group: Any) -> None:
        worker_group.execute(choose_interface, self.asked)


class _Seated(FixedScalingPolicy):
    """Asks the autoscaler for nothing. The seats have done so, and a request would outlive its killed controller."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _SharedDevices(Backend):
    share_cuda_visible_devices = True


class _SelfJoining(BackendConfig):
    """Leaves the workers to meet through a file. Ray's way opens a TCP store on every network interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def _torch_config(backend: str) -> BackendConfig:
    from ray.train.torch import TorchConfig  # imports torch, here and in the controller

    return TorchConfig(backend=backend)


def _on_this_node(actor: type, **options: Any) -> Any:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here, **options)(actor)
