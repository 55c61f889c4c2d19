import json
import os
import subprocess
import sys

import pytest

HOPPER_SHARED_MEMORY = 227 << 10


def test_every_triton_kernel_compiles_for_sm_90(pytestconfig):
    pytest.importorskip("triton")
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.support.compile_for_hopper"],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    shared_memory = json.loads(printed)
    assert set(shared_memory) == {
        *("_forward", "_backward", "_energies", "_energies_backward", "_pool", "_pool_backward"),
        *("_sweep_items", "_join_splits", "_sweep_queries", "_group_maxima", "_rescore"),
    }
    assert max(shared_memory.values()) <= HOPPER_SHARED_MEMORY
