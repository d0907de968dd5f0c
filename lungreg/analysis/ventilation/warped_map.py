"""A ventilation map on another scan of the same lungs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.features.subject_size import subject_size
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import jacobian, move_points
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import pasted
from lungreg.geometry.smoothing import TRUNCATE, gaussian
from lungreg.geometry.volume import Volume

_RIM_MM = 3.0
_JACOBIAN_MM = 10.0  # against a blurred average CT, finer changes of volume are noise that would mottle the map


def carried_map(
    map: Volume, lungs: Volume, motion: Motion, target_lungs: Volume, is_amount: bool
) -> tuple[Volume, Volume]:
    """The map in `target_lungs`, over which `motion.forward` lies, and the part of them that it reaches.

    The map is first continued a few millimetres beyond its lungs, so that neither interpolation nor a slightly wider
    contour mixes in the zeros around them.
    """
    size = subject_size(lungs, target_lungs)
    box = lungs.bounding_box(TRUNCATE * _RIM_MM * size)
    part = map.cropped(box)
    inside = Volume((lungs.voxels[box] != 0).view(np.uint8), part.grid)
    rim_mm = np.maximum(_RIM_MM * size, 0.6 * part.grid.spacing_mm[::-1])
    continued = np.where(inside.voxels, part.voxels, SmoothingInside(inside, _RIM_MM * size, size)(part.voxels))
    reach = (gaussian(inside.voxels, rim_mm / part.grid.spacing_mm[::-1]) > 0.005).view(np.uint8)

    grid, box = target_lungs.grid, target_lungs.bounding_box()
    target = grid.cropped(box)
    reached = resample(Volume(reach, part.grid), target, motion.forward, order="nearest", outside=0).voxels
    reached &= target_lungs.voxels[box] != 0
    moved = Volume(resample(Volume(continued, part.grid), target, motion.forward).voxels * reached, target)
    if is_amount:
        smoothed = SmoothingInside(Volume(reached, target), _JACOBIAN_MM * size, size)
        moved = with_sum_kept(moved, part, motion, grid, smoothed)
    return Volume(pasted(moved.voxels, box, grid), grid), Volume(pasted(reached, box, grid), grid)


def with_sum_kept(
    moved: Volume, source: Volume, motion: Motion, scan: Grid, smoothed: Callable[[Array], Array] = np.asarray
) -> Volume:
    """Turn interpolated amounts per source voxel into amounts per new voxel.

    Each is weighted by the volume that its voxel had in the source. What interpolation has gained or lost at edges
    is then spread in proportion, so that the sum is that of the source voxels that land in `scan`.
    """
    voxels = moved.voxels * smoothed(resample(jacobian(motion.forward), moved.grid).voxels)
    voxels *= np.float32(moved.grid.voxel_ml / source.grid.voxel_ml)
    present = source.voxels != 0
    landed = scan.contains(move_points(motion.backward, source.grid.points_mm(present)))
    missing = source.voxels[present][landed].sum(dtype=float) - voxels.sum(dtype=float)
    size = np.abs(voxels)
    if total := size.sum(dtype=float):
        voxels += size * np.float32(missing / total)
    return Volume(voxels, moved.grid)
