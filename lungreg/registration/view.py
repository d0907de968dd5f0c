"""One part of one scan, as the search and the refinement read it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample, sample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.smoothing import box_mean
from lungreg.geometry.volume import Volume
from lungreg.settings.registration import Part

OUTLINE_MM = 5.0
"""The voxels of a view's region."""
FISSURE_STIFFNESS = 0.1
"""The share of its stiffness that an edge keeps between two lobes."""

_MARGIN_MM = 10.0
_LEAST_CUT = 0.002  # of the region, within a voxel of where the data end


@dataclass(frozen=True, eq=False)
class View:
    """The lungs or the whole body of one scan, in the pair's frame."""

    part: Part
    scan: Volume
    region: Volume
    """From 0 to 1, on a coarse grid: how much of a voxel belongs to the part."""
    top_hu: float
    coverage: Volume | None = None
    """From 0 to 1, on the region's grid: how much of a voxel is not padding. None if the scan has none."""
    lobes: Volume | None = None
    """A label for each lobe, and 0 outside the lungs."""

    @cached_property
    def shown(self) -> Volume:
        """From 0 to 1, on the region's grid: where the scan has data. It has none beyond that grid."""
        shown = in_box(self.scan.grid, self.region.grid, OUTLINE_MM / 2).astype(np.float32)
        return Volume(shown * self.coverage.voxels if self.coverage else shown, self.region.grid)

    @cached_property
    def is_cut(self) -> bool:
        """Whether padding cuts the part, or the scan ends within the lungs. Every scan ends within the body."""
        if self.part == "body":
            return self.coverage is not None
        rim = box_mean(np.pad(self.shown.voxels, 1), 1)[1:-1, 1:-1, 1:-1] < 0.8
        return bool(self.region.voxels.sum(where=rim) > _LEAST_CUT * self.region.voxels.sum())

    @cached_property
    def corners_mm(self) -> Array:
        """The box around the region and its margin, as far as the scan reaches."""
        box = Volume(self.region.voxels > 0.3, self.region.grid).bounding_box(_MARGIN_MM)
        return self.region.grid.cropped(box).corners_mm()

    def grid(self, spacing_mm: ArrayLike) -> Grid:
        return Grid.around(self.corners_mm, spacing_mm)

    @cached_property
    def voxel_mm(self) -> Array:
        """The scan's spacing along the frame's axes."""
        return self.scan.grid.spacing_mm[np.abs(self.scan.grid.direction).argmax(axis=1)]

    def image(self, grid: Grid) -> Volume:
        """The scan on a grid, as float32 HU between air and `top_hu`."""
        image = regrid(self.scan, grid, cubic=True)
        image.voxels.clip(AIR_HU, self.top_hu, out=image.voxels)
        return image

    def inside(self, grid: Grid, margin_mm: float = 0.0) -> Array:
        """Which points of a grid lie in the region, or about `margin_mm` from it."""
        near = box_mean(self.region.voxels > 0.5, round(margin_mm / OUTLINE_MM))
        return resample(Volume(near, self.region.grid), grid).voxels > (0.02 if margin_mm else 0.5)

    def lobes_at(self, points_mm: Array) -> Array:
        """The lobe of each point `[..., 3]`; 0 for none, or if the lobes are not known."""
        if not self.lobes:
            return np.zeros(points_mm.shape[:-1], np.uint8)
        return sample(self.lobes, points_mm, order="nearest", outside=0)

    def lobes_on(self, grid: Grid) -> Array:
        """`lobes_at` the points of a grid."""
        if not self.lobes:
            return np.zeros(grid.shape, np.uint8)
        return resample(self.lobes, grid, order="nearest", outside=0).voxels

    def transformed(self, matrix: Array) -> View:
        """The view after a 4×4 map of the frame."""
        scan, region = (_transformed(part, matrix) for part in (self.scan, self.region))
        coverage, lobes = (part and _transformed(part, matrix) for part in (self.coverage, self.lobes))
        return View(self.part, scan, region, self.top_hu, coverage, lobes)


def across_fissure(first: Array, second: Array) -> Array:
    """Whether neighbours with these labels lie in different lobes."""
    return (first != second) & (first > 0) & (second > 0)


def in_box(scan: Grid, grid: Grid, margin_mm: float) -> Array:
    """Which points of a grid lie in a scan's box, or within a margin of it."""
    margins = margin_mm / scan.spacing_mm
    halves = Grid((2, 2, 2), scan.spacing_mm * (scan.size / 2 + margins), 0.0, scan.direction)
    box = Volume(np.ones(halves.shape, np.uint8), halves.shifted(scan.to_mm(scan.size / 4 - 0.5 - margins / 2)))
    return resample(box, grid, outside=0).voxels > 0.5


def _transformed(volume: Volume, matrix: Array) -> Volume:
    return Volume(volume.voxels, volume.grid.transformed(matrix))
