"""A named mask, as segmentations and structure sets hold them. A segmentation is a dictionary of these by name."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import numpy as np

from lungreg.geometry.grid import Array, Box, Grid
from lungreg.geometry.volume import Volume

Colour = tuple[float, ...]
"""Red, green and blue, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Segment(Volume):
    """A mask: uint8, 1 inside."""

    colour: Colour | None = None
    tags: dict[str, str] = field(default_factory=dict)
    """What its file said besides, so that a moved segment keeps it: Slicer's `Tags`, DICOM's `RTROIInterpretedType`."""
    markers: tuple[tuple[str, Array], ...] = ()
    """The parts of an RT structure that enclose nothing, such as an isocentre: geometric type and rows of points."""


def pasted(part: Array, box: Box, grid: Grid) -> Array:
    """Voxels of `grid` that hold `part` in `box`. The zeros around it take no memory until they are written."""
    voxels = np.zeros(grid.shape, part.dtype)
    voxels[box] = part
    return voxels


def scattered(values: Array, index: Array, grid: Grid) -> Array:
    """Voxels of `grid` that hold `values` at the flat positions `index`, and zero elsewhere."""
    voxels = np.zeros(grid.shape, np.uint8 if values.dtype == bool else values.dtype)
    voxels.ravel()[index] = values
    return voxels


def box_around(points_mm: Array, grid: Grid, margin_voxels: int = 1) -> Box | None:
    """The box of `grid` that encloses the points, or None if they lie beyond it."""
    index = grid.to_index(points_mm).reshape(-1, 3)[:, ::-1]
    low = np.maximum(np.floor(index.min(axis=0)) - margin_voxels, 0).astype(int)
    high = np.minimum(np.ceil(index.max(axis=0)) + margin_voxels + 1, grid.shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist())) if (low < high).all() else None


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, or "name (2)" if a segment has that already: files allow what a dictionary does not."""
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name} ({count})"
    return candidate


def union(masks: Iterable[Volume], grid: Grid) -> Array:
    """Where any of the masks, which lie on `grid`, is set."""
    inside = np.zeros(grid.shape, bool)
    for mask in masks:
        np.logical_or(inside, mask.voxels, out=inside)
    return inside
