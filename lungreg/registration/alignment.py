"""The translation that brings two scans' lungs together, wherever they lie and however much of them is cut off."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid
from lungreg.geometry.volume import Volume

_VOXEL_MM = 15.0
_CLASH = 0.4  # what lung on other tissue costs, where lung on lung gains 1; what a scan does not show is free
_NEAR_MM = 45.0


def lung_shift_mm(first: tuple[Volume, Volume], second: tuple[Volume, Volume]) -> Array:
    """From the first scan to the second, each given as its lungs and its body (0 to 1, on an axis-parallel grid).

    All translations are tried, by correlation.
    """
    (lungs_a, tissue_a, grid_a), (lungs_b, tissue_b, grid_b) = _coarse(*first), _coarse(*second)
    shape = tuple(-(-(np.add(grid_a.shape, grid_b.shape) - 1) // 8) * 8)
    la, ta, lb, tb = (np.fft.rfftn(part, shape, (0, 1, 2)) for part in (lungs_a, tissue_a, lungs_b, tissue_b))
    scores = np.fft.irfftn(la.conj() * (lb - _CLASH * tb) - _CLASH * ta.conj() * lb, shape, (0, 1, 2))
    scores = np.roll(scores, np.subtract(grid_a.shape, 1), (0, 1, 2))
    # The middle of the summit, which is flat where small lungs fit into large ones.
    summit = np.maximum(scores - 0.85 * scores.max(), 0)
    peak = np.unravel_index(scores.argmax(), shape)
    steps = np.argwhere(summit)
    steps = steps[np.abs(steps - peak).max(axis=1) * _VOXEL_MM <= _NEAR_MM]
    best = np.average(steps, axis=0, weights=summit[tuple(steps.T)]) - np.subtract(grid_a.shape, 1)
    return grid_b.origin_mm - grid_a.origin_mm + best[::-1] * _VOXEL_MM


def _coarse(lungs: Volume, body: Volume) -> tuple[Array, Array, Grid]:
    box = Volume(lungs.voxels > 0.3, lungs.grid).bounding_box(2 * _VOXEL_MM)
    grid = lungs.grid.cropped(box).respaced(_VOXEL_MM)
    share = regrid(lungs, grid).voxels
    return share, regrid(body, grid).voxels - share, grid
