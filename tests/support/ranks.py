"""Runs a function in several real processes joined by gloo, or by Unix sockets too."""

import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

from narm_dist.parallel.group import Group

# Imported once for all ranks. None of these starts a thread or touches a GPU, so they are safe to fork.
torch.multiprocessing.set_forkserver_preload(["narm_dist", "torch._dynamo", "numba", "pytest"])


def run_ranks(function, size, *arguments, device="cpu", one_machine=None):
    """Returns each rank's `function(group, *arguments)`. By default two are joined as on one machine, and three not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        sockets = folder if (size == 2 if one_machine is None else one_machine) else None
        given = size, Path(folder), sockets, device, function, arguments
        torch.multiprocessing.start_processes(_rank, given, size, start_method="forkserver")
        return [torch.load(Path(folder, str(rank)), "cpu", weights_only=False) for rank in range(size)]


def _rank(rank, size, folder, sockets, device, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", timedelta(seconds=200), size, rank)
    torch.save(
        function(Group.of_all_processes(torch.device(device), sockets), *arguments), folder / str(rank)
    )
    dist.destroy_process_group()
