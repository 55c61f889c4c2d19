import numpy as np
import pytest

from narm_dist.data.pieces import Recipe, load_piece
from narm_dist.data.plan import EpochPlan
from narm_dist.records import Reading, map_arrays
from narm_dist.runtime.ray_reader import from_row, load_pieces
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
