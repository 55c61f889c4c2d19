import os
from pathlib import Path
from unittest import mock

import pytest
import ray
from ray.train.v2.api.exceptions import ControllerError

from narm_dist.runtime.ray_cluster import keeping_working_folder
from narm_dist.runtime.ray_nodes import cause_and_node, choose_interface, describe


@pytest.mark.parametrize(
    ("on_node", "asked", "gloo"),
    [(None, None, "lo"), ("own", "lo", "own"), (None, "lo,lo", "lo,lo"), (None, "only-on-the-head", "lo")],
)
def test_the_interface_is_that_of_rays_address_unless_one_is_set(on_node, asked, gloo):
    variable = "GLOO_SOCKET_IFNAME"
    with (
        mock.patch.dict(os.environ, {variable: on_node} if on_node else {}, clear=True),
        mock.patch.object(ray.util, "get_node_ip_address", return_value="127.0.0.1"),
    ):
        choose_interface({variable: asked} if asked else {})
        assert (os.environ[variable], os.environ["NCCL_SOCKET_IFNAME"]) == (gloo, "=lo")


def test_a_remote_error_is_told_by_its_cause_and_its_node():
    cause = RuntimeError("Gloo connectFullMesh failed:\n\x1b[31mConnection refused\x1b[0m")
    traceback = "Traceback (most recent call last):\n" + "  File x\n" * 90
    remote = ray.exceptions.RayTaskError("execute", traceback, cause, ip="10.77.0.2")
    nodes = [{"NodeManagerAddress": "10.77.0.2", "NodeManagerHostname": "host2"}]
    with mock.patch.object(ray, "nodes", return_value=nodes):
        told = cause_and_node(ControllerError(remote.as_instanceof_cause()))
    assert told == "On host2 (10.77.0.2): RuntimeError: Gloo connectFullMesh failed: Connection refused"


def test_a_very_long_error_keeps_both_its_ends():
    told = describe(ValueError(f"first {'x ' * 9000} last"))
    assert told.startswith("ValueError: first") and told.endswith("last") and len(told) < 2100


def test_a_working_folder_that_another_node_unpacks_anew_is_entered_again(tmp_path, monkeypatch):
    (folder := tmp_path / "job").mkdir()
    monkeypatch.chdir(folder)
    with keeping_working_folder():
        folder.rmdir()
        folder.mkdir()
    assert Path.cwd() == folder
