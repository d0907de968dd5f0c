"""Watershed from markers: every open voxel goes to the marker that reaches it over the lowest pass."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel

_WALL = 255
_LEVELS = 256


def flood(heights: Array, markers: Array, where: Array) -> Array:
    """Spread `markers` (1 to 254) through the faces of the voxels `where`, in the order of `heights` (uint8).

    What no marker reaches is 0.
    """
    labels = np.pad(np.where(where, markers, np.uint8(_WALL)).astype(np.uint8, copy=False), 1, constant_values=_WALL)
    ends = np.full((2, _LEVELS), -1, np.int64)
    _flood(np.pad(heights, 1).ravel(), labels.ravel(), *labels.strides[:2], ends, np.empty(labels.size, np.int32))
    inside = labels[1:-1, 1:-1, 1:-1]
    return inside * (inside != _WALL)


@inner
def _enqueue(voxel: int, level: int, ends: Array, following: Array) -> None:
    """Each level is a linked list, first in, first out, so that a plateau is shared by distance."""
    following[voxel] = -1
    if ends[0, level] < 0:
        ends[0, level] = voxel
    else:
        following[ends[1, level]] = voxel
    ends[1, level] = voxel


@kernel
def _flood(heights: Array, labels: Array, plane: int, row: int, ends: Array, following: Array) -> None:
    steps = (-plane, -row, -1, 1, row, plane)
    for voxel in range(labels.size):
        if 0 < labels[voxel] < _WALL:
            for step in steps:
                if labels[voxel + step] == 0:
                    _enqueue(voxel, int(heights[voxel]), ends, following)
                    break
    for level in range(_LEVELS):
        voxel = ends[0, level]
        while voxel >= 0:
            for step in steps:
                if labels[voxel + step] == 0:
                    labels[voxel + step] = labels[voxel]
                    _enqueue(voxel + step, max(int(heights[voxel + step]), level), ends, following)
            voxel = following[voxel]
