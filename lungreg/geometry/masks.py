"""Masks from one grid to another, at a cost that follows their size and not the scan's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Box, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import Segment, box_around, pasted
from lungreg.geometry.volume import Volume


def moved_mask(mask: Volume, grid: Grid, motion: Motion | None = None) -> Segment:
    """`mask` on the whole of `grid`, over which `motion.forward` lies. A segment keeps its colour, tags and markers."""
    segment = mask if isinstance(mask, Segment) else Segment((mask.voxels != 0).view(np.uint8), mask.grid)
    if motion is None and grid.matches(mask.grid):
        return segment
    if motion:
        markers = tuple((kind, move_points(motion.backward, points_mm)) for kind, points_mm in segment.markers)
        segment = replace(segment, markers=markers)
    voxels = np.zeros(grid.shape, np.uint8)
    if segment.voxels.any():
        part = segment.cropped(segment.bounding_box())
        if box := moved_box(part.grid, grid, motion):
            moved = resample(part, grid.cropped(box), motion.forward if motion else None, order="nearest", outside=0)
            voxels = pasted(moved.voxels, box, grid)
    return replace(segment, voxels=voxels, grid=grid)


def moved_box(part: Grid, grid: Grid, motion: Motion | None = None) -> Box | None:
    """The box of `grid`, over which `motion.forward` lies, that holds all of `part`. None if it lands beyond."""
    reach_mm = part.corners_mm(0.5)
    if motion:  # a deformed box bulges beyond its corners
        lattice = Grid.around(reach_mm, motion.backward.grid.spacing_mm.max(), part.direction)
        reach_mm = move_points(motion.backward, lattice.points_mm())
    return box_around(reach_mm, grid, 2)
