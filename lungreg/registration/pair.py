"""The input preparation that all methods and presets share.

The two scans are put in an order that does not depend on the user's, and into a frame whose axes are the first scan's
and in which the subject has an adult's size. The second is shifted, and if need be turned, until the lungs overlap.
Everything after this works on grids that are parallel to the frame, in the frame's millimetres.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import LEFT, RIGHT, volume_ml
from lungreg.features.subject_size import subject_size
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import mapped
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.registration.alignment import Alignment, Outline, align, shifted
from lungreg.registration.view import OUTLINE_MM, View, in_box
from lungreg.settings.registration import Part

_TISSUE_HU = -500
_LEAST_LUNG_ML = 10
_TOP_HU = {"lungs": -300, "body": 1000}  # to the lungs, ribs look like any tissue, so that they cannot hold them back
_ONE_LUNG, _LEAST_LUNG_SHARE = 0.7, 0.2  # shares of both lungs: one lung has less than the first
_COARSEST_VOXEL_MM, _LARGEST_FRAME_ML = 2.5, 500_000


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans in one frame. The first has the larger lungs; a forward field lies over it."""

    lungs: tuple[View, View]
    body: tuple[View, View]
    to_patient: tuple[Array, Array]
    """For each scan, the 4×4 map from the frame to its own patient space: a rotation, a shift and `size`."""
    is_swapped: bool
    """Whether the first scan is the user's moving one."""
    size: float
    """The patient's millimetres in one of the frame's."""
    alignment: Alignment

    @classmethod
    def of(
        cls,
        scans: tuple[Scan, Scan],
        masks: tuple[Volume, Volume],
        lobes: tuple[Volume, Volume] | None = None,
        *,
        shift_only: bool = False,
    ) -> Pair:
        """Prepare the fixed and the moving scan, given their lung masks. Equal lobes have equal labels."""
        size = _size(scans, masks)
        volumes = [round(float(volume_ml(mask)) / size**3, 2) for mask in masks]
        is_tie = volumes[0] == volumes[1]
        is_swapped = _tie_break(scans[0]) < _tie_break(scans[1]) if is_tie else volumes[0] < volumes[1]
        given = list(zip(scans, masks, _common(*lobes) if lobes else (None, None), strict=True))
        given = given[::-1] if is_swapped else given
        frame = _frame(given[0][0].grid, size)
        first, second = parallel_map(lambda item: _views(*item, frame), given)
        here, there = (Outline(lungs.region, body.region, lungs.shown) for lungs, body in (first, second))
        sides = _single_lungs(here, given[0][1], frame) if min(volumes) < _ONE_LUNG * max(volumes) else ()
        alignment = shifted(here, there) if shift_only else align(here, there, sides)
        if alignment.is_turned:
            second = _views(*given[1], frame @ alignment.placement)
        else:
            back = np.linalg.inv(alignment.placement)
            second = second[0].transformed(back), second[1].transformed(back)
        lungs, body = zip(first, second, strict=True)
        return cls(lungs, body, (frame, frame @ alignment.placement), is_swapped, size, alignment)

    @property
    def voxel_mm(self) -> float:
        """The side of a cube as large as the finer scan's voxels."""
        return min(10 * view.scan.grid.voxel_ml ** (1 / 3) for view in self.body)

    def fixed_first(self, part: Part) -> tuple[View, View]:
        first, second = self.views(part)
        return (second, first) if self.is_swapped else (first, second)

    def views(self, part: Part) -> tuple[View, View]:
        return self.lungs if part == "lungs" else self.body

    def stretch(self, part: Part) -> Array:
        """The 4×4 map to the frame from where the part of the second scan is registered."""
        return self.alignment.breath if part == "lungs" and self.alignment.breath is not None else np.eye(4)

    def stretched(self, part: Part) -> tuple[View, View]:
        """The views that are registered. Once a deep breath is undone, vessels look alike and little strain is left."""
        first, second = self.views(part)
        is_stretched = part == "lungs" and self.alignment.breath is not None
        return first, second.transformed(np.linalg.inv(self.stretch(part))) if is_stretched else second

    def in_patient(self, motion: Motion) -> Motion:
        """Motion in the frame, as the user's fixed-to-moving motion."""
        motion = reframed(motion, *self.to_patient)
        return motion.swapped() if self.is_swapped else motion

    def in_frame(self, motion: Motion) -> Motion:
        """The reverse of `in_patient`."""
        first, second = map(np.linalg.inv, self.to_patient)
        return reframed(motion.swapped() if self.is_swapped else motion, first, second)

    def over_fixed(self, volume: Volume) -> Volume:
        """A volume that lies over the user's fixed scan in the frame, in that scan's patient space."""
        return Volume(volume.voxels, volume.grid.transformed(self.to_patient[self.is_swapped]))


def _size(scans: tuple[Scan, Scan], masks: tuple[Volume, Volume]) -> float:
    """The subject's size, but no less than the voxels resolve, or than fields over the whole scans can hold."""
    by_voxels = 10 * min(scan.grid.voxel_ml for scan in scans) ** (1 / 3) / _COARSEST_VOXEL_MM
    by_extent = (max(scan.voxels.size * scan.grid.voxel_ml for scan in scans) / _LARGEST_FRAME_ML) ** (1 / 3)
    return min(max(subject_size(*masks), round(by_voxels, 3), round(by_extent, 3)), 1.0)


def _common(first: Volume, second: Volume) -> list[Volume]:
    """Two maps of lobes, without the labels that only one of them has."""
    both = np.intersect1d(first.voxels[::2, ::2, ::2], second.voxels[::2, ::2, ::2])
    return [Volume(lobes.voxels * np.isin(lobes.voxels, both), lobes.grid) for lobes in (first, second)]


def _tie_break(scan: Scan) -> tuple[float, ...]:
    return (
        int(scan.voxels.sum(dtype=np.int64)),
        *scan.grid.corners_mm().mean(axis=0).tolist(),
        zlib.crc32(scan.voxels.data),
    )


def _frame(grid: Grid, size: float) -> Array:
    """The map from the frame to a scan's space. Its axes are the scan's, in the order and sense nearest to LPS."""
    left, _, right = np.linalg.svd(grid.upright().direction)  # a tilted gantry shears them
    frame = np.eye(4)
    frame[:3, :3] = (left @ right).round(14) * size
    return frame


def _views(scan: Scan, mask: Volume, lobes: Volume | None, to_patient: Array) -> tuple[View, View]:
    to_frame = np.linalg.inv(to_patient)
    placed = Volume(scan.voxels, scan.grid.transformed(to_frame))
    outline = Grid.around(placed.grid.corners_mm(), OUTLINE_MM)
    near_box = in_box(placed.grid, outline, OUTLINE_MM)
    lungs = regrid(Volume(mask.voxels != 0, mask.grid.transformed(to_frame)), outline).voxels * near_box
    if np.count_nonzero(lungs > 0.5) * outline.voxel_ml < _LEAST_LUNG_ML:
        least_ml = _LEAST_LUNG_ML * abs(np.linalg.det(to_patient))
        raise InputError(f"The lung mask of {scan.name} holds less than {least_ml:.2g} ml of solid lung.")
    body = np.maximum((regrid(placed, outline).voxels > _TISSUE_HU) & near_box, lungs)
    coverage = scan.coverage and regrid(Volume(scan.coverage.voxels, placed.grid), outline)
    lobes = lobes and Volume(lobes.voxels, lobes.grid.transformed(to_frame))
    lung_top_hu = _TOP_HU["lungs" if scan.is_hu else "body"]
    return (
        View("lungs", placed, Volume(lungs, outline), lung_top_hu, coverage, lobes),
        View("body", placed, Volume(body, outline), _TOP_HU["body"], coverage, lobes),
    )


def _single_lungs(both: Outline, mask: Volume, to_patient: Array) -> Iterator[Outline]:
    grid = mask.grid.transformed(np.linalg.inv(to_patient))
    for side in (RIGHT, LEFT):
        lung = regrid(Volume(mask.voxels == side, grid), both.lungs.grid).voxels * (both.lungs.voxels > 0)
        if _LEAST_LUNG_SHARE < lung.sum() / both.lungs.voxels.sum() < 1 - _LEAST_LUNG_SHARE:
            yield replace(both, lungs=Volume(lung, both.lungs.grid))


def reframed(motion: Motion, first: Array, second: Array) -> Motion:
    """The motion after each scan's space has been put through an affine map."""
    return Motion(reframed_field(motion.forward, first, second), reframed_field(motion.backward, second, first))


def reframed_field(field: Field, here: Array, there: Array) -> Field:
    """A field from `x` to `y` as one from `here @ x` to `there @ y`."""
    if np.array_equal(here, np.eye(4)) and np.array_equal(there, here):
        return field
    gap = (there - here) @ field.grid.index_to_mm
    vectors_mm = mapped(field.vectors_mm, there[:3, :3], gap[:3, 3])
    if np.abs(gap[:3, :3]).max() > 1e-12:
        for index, step_mm in zip(np.indices(field.grid.shape, sparse=True)[::-1], gap.T[:3, :3], strict=True):
            vectors_mm += (index[..., None] * step_mm).astype(np.float32)
    return Field(vectors_mm, field.grid.transformed(here))
