"""Adding to chosen rows of a matrix."""

import numpy as np
from torch import Tensor

from narm_dist.kernels.cpu.launch import launch, serial


def add_rows(matrix: Tensor, places: Tensor, values: Tensor) -> None:
    launch(_add_rows, matrix, places, values)


@serial
def _add_rows(matrix: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    for at in range(len(places)):
        place = places[at]
        for j in range(values.shape[1]):
            matrix[place, j] += values[at, j]
