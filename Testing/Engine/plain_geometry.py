"""Plain versions of what the engine guarantees."""

import itertools

import numpy as np


def least_corner_jacobian(field):
    moved = field.grid.to_index(field.grid.points_mm() + field.vectors_mm)
    along_k, along_j, along_i = (np.diff(moved, axis=axis) for axis in range(3))
    ends = slice(-1), slice(1, None)
    corners = [[along_i[k, j], along_j[k, :, i], along_k[:, j, i]] for k, j, i in itertools.product(ends, repeat=3)]
    return np.linalg.det(np.stack([np.stack(edges, axis=-1) for edges in corners])).min()
