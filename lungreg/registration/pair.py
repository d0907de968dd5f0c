"""The input preparation that all methods and presets share.

The two scans are put in an order that does not depend on the user's, turned into a frame whose axes are the first
scan's, and shifted until their lungs overlap. Everything after this works on grids that are parallel to the frame.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import mapped
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.smoothing import box_mean
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.registration.alignment import lung_shift_mm
from lungreg.settings.registration import Part

_OUTLINE_MM = 5.0
_MARGIN_MM = 10.0
_TISSUE_HU = -500
_LEAST_LUNG_ML = 10
_TOP_HU = {"lungs": -300, "body": 1000}  # to the lungs, ribs look like any tissue, so that they cannot hold them back


@dataclass(frozen=True, eq=False)
class View:
    """The lungs or the whole body of one scan, in the pair's frame."""

    scan: Volume
    region: Volume
    """From 0 to 1, on a coarse grid: how much of a voxel belongs to the part."""
    top_hu: float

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
        near = box_mean(self.region.voxels > 0.5, round(margin_mm / _OUTLINE_MM))
        return resample(Volume(near, self.region.grid), grid).voxels > (0.02 if margin_mm else 0.5)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans in one frame. The first has the larger lungs; a forward field lies over it."""

    lungs: tuple[View, View]
    body: tuple[View, View]
    to_patient: tuple[Array, Array]
    """For each scan, the rigid 4×4 map from the frame to its own patient space."""
    is_swapped: bool
    """Whether the first scan is the user's moving one."""

    @classmethod
    def of(cls, scans: tuple[Scan, Scan], masks: tuple[Volume, Volume]) -> Pair:
        """Prepare the fixed and the moving scan, given their lung masks."""
        sizes = [round(float(volume_ml(mask)), 2) for mask in masks]
        is_swapped = sizes[0] < sizes[1] or (sizes[0] == sizes[1] and _tie_break(scans[0]) < _tie_break(scans[1]))
        given = list(zip(scans, masks, strict=True))[:: -1 if is_swapped else 1]
        frame = _frame(given[0][0].grid)
        views = parallel_map(lambda item: _views(*item, frame.T), given)
        shift = np.eye(4)
        shift[:3, 3] = lung_shift_mm(*((lungs.region, body.region) for lungs, body in views))
        lungs, body = ((first, _shifted(second, -shift[:3, 3])) for first, second in zip(*views, strict=True))
        return cls(lungs, body, (frame, frame @ shift), is_swapped)

    @property
    def voxel_mm(self) -> float:
        """The side of a cube as large as the finer scan's voxels."""
        return min(10 * view.scan.grid.voxel_ml ** (1 / 3) for view in self.body)

    def fixed_first(self, part: Part) -> tuple[View, View]:
        first, second = self.views(part)
        return (second, first) if self.is_swapped else (first, second)

    def views(self, part: Part) -> tuple[View, View]:
        return self.lungs if part == "lungs" else self.body

    def in_patient(self, motion: Motion) -> Motion:
        """Motion in the frame, as the user's fixed-to-moving motion."""
        motion = _reframed(motion, *self.to_patient)
        return motion.swapped() if self.is_swapped else motion

    def in_frame(self, motion: Motion) -> Motion:
        """The reverse of `in_patient`."""
        first, second = map(np.linalg.inv, self.to_patient)
        return _reframed(motion.swapped() if self.is_swapped else motion, first, second)

    def over_fixed(self, volume: Volume) -> Volume:
        """A volume that lies over the user's fixed scan in the frame, in that scan's patient space."""
        return Volume(volume.voxels, volume.grid.transformed(self.to_patient[self.is_swapped]))


def _tie_break(scan: Scan) -> tuple[float, ...]:
    return (
        int(scan.voxels.sum(dtype=np.int64)),
        *scan.grid.corners_mm().mean(axis=0).tolist(),
        zlib.crc32(scan.voxels.data),
    )


def _frame(grid: Grid) -> Array:
    """The rotation to the scan's own axes, in the order and sense that is nearest to LPS."""
    left, _, right = np.linalg.svd(grid.upright().direction)  # a tilted gantry shears them
    frame = np.eye(4)
    frame[:3, :3] = (left @ right).round(14)
    return frame


def _views(scan: Scan, mask: Volume, to_frame: Array) -> tuple[View, View]:
    placed = Volume(scan.voxels, scan.grid.transformed(to_frame))
    outline = Grid.around(placed.grid.corners_mm(), _OUTLINE_MM)
    lungs = regrid(Volume(mask.voxels != 0, mask.grid.transformed(to_frame)), outline)
    if np.count_nonzero(lungs.voxels > 0.5) * outline.voxel_ml < _LEAST_LUNG_ML:
        raise InputError(f"The lung mask of {scan.name} holds less than {_LEAST_LUNG_ML} ml of solid lung.")
    body = np.maximum(regrid(placed, outline).voxels > _TISSUE_HU, lungs.voxels)
    lung_top_hu = _TOP_HU["lungs" if scan.is_hu else "body"]
    return View(placed, lungs, lung_top_hu), View(placed, Volume(body, outline), _TOP_HU["body"])


def _shifted(view: View, offset_mm: Array) -> View:
    scan, region = (Volume(part.voxels, part.grid.shifted(offset_mm)) for part in (view.scan, view.region))
    return replace(view, scan=scan, region=region)


def _reframed(motion: Motion, first: Array, second: Array) -> Motion:
    """The motion after each scan's space has been moved. The two maps differ by a translation."""

    def moved(field: Field, here: Array, there: Array) -> Field:
        return Field(mapped(field.vectors_mm, here[:3, :3], (there - here)[:3, 3]), field.grid.transformed(here))

    return Motion(moved(motion.forward, first, second), moved(motion.backward, second, first))
