import json
import os
import subprocess
import sys

import numpy as np
import pytest

from narm_dist.data.pieces import Recipe, load_piece
from narm_dist.data.plan import EpochPlan
from narm_dist.records import Reading, map_arrays
from narm_dist.runtime.ray_reader import from_row, load_pieces
from tests.support import slow_consumer
from tests.support.datasets import chain_sessions, write_dataset


@pytest.mark.parametrize(
    "recipe", [Recipe(Reading(4), with_future=True), Recipe(Reading(4, earlier_sessions=2), in_lanes=True)]
)
def test_every_field_of_a_piece_survives_its_trip_as_arrow(tmp_path, recipe):
    blocks = write_dataset(tmp_path / "data", chain_sessions(30, 9)).blocks("train")
    pieces = [
        piece
        for own in (recipe, Recipe(Reading(4)))
        for piece in EpochPlan(blocks, 24, (0,), own).pieces([3])
    ]
    (table,) = load_pieces(pieces)
    for row, piece in enumerate(pieces):
        assert map_arrays(from_row(table, row), np.ndarray.tolist) == map_arrays(
            load_piece(piece), np.ndarray.tolist
        )


def test_ray_data_waits_for_slow_training_without_spinning_or_giving_up(tmp_path):
    write_dataset(tmp_path / "data", chain_sessions(500, 9), block_sessions=5)
    command = [sys.executable, "-m", slow_consumer.__name__, tmp_path / "data"]
    impatient = os.environ | {"RAY_DATA_EXECUTION_NO_PROGRESS_TIMEOUT_S": "1"}
    lines = subprocess.run(
        command, env=impatient, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    result = json.loads(next(line for line in lines if line.startswith('{"rate"')))
    pieces = slow_consumer.pieces_of(tmp_path / "data")
    assert result["targets"] == [load_piece(piece).targets.tolist() for piece in pieces]
    assert 0 < result["rate"] < 30
