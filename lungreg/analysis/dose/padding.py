"""Zeros that a program put around a calculated dose, and that would count as lung without dose."""

from __future__ import annotations

import itertools

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

_FAINT = 0.02  # of the highest dose: below this, planning systems drop the tails themselves
_LEVEL = 1 / 6  # a dose that changes by less of itself from voxel to voxel is not about to reach zero
_FEWEST_VALUES = 9  # with fewer, a dose was drawn in blocks, whose edges are sharp


def zero_padding(dose: Volume) -> Volume:
    """The zeros that run in from the grid's edge to where the dose sets in at full height.

    A calculated dose that reaches zero, as that of protons does, falls towards it.
    """
    padding = np.zeros(dose.grid.shape, bool)
    if not _is_drawn(dose):
        faint_gy = _FAINT * np.nanmax(dose.voxels)
        for axis, step in itertools.product(range(3), (1, -1)):
            rays, marks = (np.moveaxis(array, axis, 0)[::step] for array in (dose.voxels, padding))
            marks |= np.arange(len(rays))[:, None, None] < _padded_lengths(rays, faint_gy)
    return Volume(padding.view(np.uint8), dose.grid)


def _is_drawn(dose: Volume) -> bool:
    present = dose.voxels[dose.voxels != 0]
    return len(np.unique(present[:: len(present) // 100_000 + 1])) < _FEWEST_VALUES


def _padded_lengths(rays: Array, faint_gy: float) -> Array:
    """The number of zeros at the start of each ray of `[step, row, column]`, or 0 if the dose rises out of them."""
    first = (rays != 0).argmax(axis=0)
    steps = first + np.arange(1, 5)[:, None, None]  # resampling may have blended the first value with the zeros
    onset = np.take_along_axis(rays, np.minimum(steps, len(rays) - 1), axis=0).astype(np.float32)
    is_level = np.abs(np.diff(onset, axis=0)).max(axis=0) < _LEVEL * onset[0]
    return first * (is_level & (onset[0] > faint_gy) & (steps[-1] < len(rays)))
