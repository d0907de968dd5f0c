"""What the motion through a whole cycle gives: a contour's path and envelope, and the mid-position CT.

Each `Motion` here has the reference phase as its fixed scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import compose, field_on, invert, move_points
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.segment import box_around, union
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map

_SLAB_VOXELS = 400_000
_PATH_POINTS = 50_000
_NOT_SCANNED = -1e6


@dataclass(frozen=True, eq=False)
class Track:
    """A contour through the cycle. All masks lie on the grid on which it was drawn."""

    contours: list[Volume]
    itv: Volume
    """The union of the contours."""
    path_mm: Array
    """The centre in each phase, `[phase, (l, p, s)]`: the mean of the moved tissue, finer than the voxels."""
    mid_position: Volume
    """The contour on the mid-position CT."""

    @classmethod
    def of(cls, contour: Volume, motions: Sequence[Motion], to_middle: Motion) -> Track:
        grid = contour.grid
        contours: list[Volume] = [moved_mask(contour, grid, motion.swapped()) for motion in motions]
        part = contour.cropped(contour.bounding_box())
        points_mm = part.grid.points_mm(part.voxels != 0)
        some_mm = points_mm[:: len(points_mm) // _PATH_POINTS + 1]
        shifts_mm = [(move_points(motion.forward, some_mm) - some_mm).mean(axis=0) for motion in motions]
        itv = Volume(union(contours, grid).view(np.uint8), grid)
        return cls(contours, itv, points_mm.mean(axis=0) + shifts_mm, moved_mask(contour, grid, to_middle.swapped()))


def mean_motion(motions: Sequence[Motion]) -> Motion:
    """From the reference to the mid-position, where each point is on average. The phases weigh the same."""
    grid = motions[0].forward.grid
    forward = weighted_sum([(1 / len(motions), motion.forward) for motion in motions], grid)
    return Motion(forward, invert(forward, grid, forward.scaled(-1)))


def weighted_sum(terms: Sequence[tuple[float, Field]], grid: Grid) -> Field:
    total = np.zeros((*grid.shape, 3), np.float32)
    for weight, field in terms:
        total += np.float32(weight) * field_on(field, grid).vectors_mm
    return Field(total, grid)


def mid_position_ct(scans: Sequence[Volume], motions: Sequence[Motion], to_middle: Motion, grid: Grid) -> Volume:
    """The mean of all phases, each deformed to the mid-position (Wolthaus et al., Med. Phys. 35, 2008), as int16.

    A phase does not count where its tissue has left the scan.
    """
    fields = [compose(to_middle.backward, motion.forward) for motion in motions]
    hu = np.empty(grid.shape, np.int16)
    planes = max(_SLAB_VOXELS // hu[0].size, 1)

    def fill(first: int) -> None:
        box = np.s_[first : first + planes, :, :]
        slab = grid.cropped(box)
        total, count = np.zeros(slab.shape, np.float32), np.zeros(slab.shape, np.uint8)
        for scan, field in zip(scans, fields, strict=True):
            values = resample(scan, slab, _near(field, slab), outside=_NOT_SCANNED).voxels
            scanned = values > _NOT_SCANNED
            np.add(total, values, out=total, where=scanned)
            count += scanned
        hu[box] = np.where(count, np.rint(total / np.maximum(count, 1)), AIR_HU)

    parallel_map(fill, range(0, len(hu), planes))
    return Volume(hu, grid)


def _near(field: Field, slab: Grid) -> Field:
    """The part of a field that a slab reads."""
    box = box_around(slab.corners_mm(), field.grid)
    return Field(field.vectors_mm[box], field.grid.cropped(box)) if box else field
