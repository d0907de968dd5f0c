"""What the checks measure on two registered scans. It is done on coarse copies of the lungs, to be quick."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.features.components import eroded
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample, sample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume

_VOXEL_MM = 3.0
_MARGIN_MM = 9.0
_POINTS = 8000
_BLOCK_MM = 9.0  # a window is two blocks wide
_REGION_BLOCKS = 7
_BRIGHTEST_HU = -200  # so that a contrast agent, metal or a tumour's core does not outweigh the vessels
_AERATED_HU = -500
_FAINTEST_HU = 25  # a window that varies less holds noise and no vessels
_BEST_PERCENT = 10
_ABOVE_NOISE = 4  # in variance; a window with less may not correlate even if it is well registered
_POOR_CORRELATION = {3.0: 0.5, 5.0: 0.4}  # by pixel size in mm: coarse pixels alias the vessels
CLOSE_CORRELATION = 0.7


@dataclass(frozen=True, eq=False)
class Lungs:
    """One scan around its lungs, with pixels of about 3 mm. Slices are kept as they are, unless they are thin."""

    hu: Volume
    share: Volume
    """How much of each voxel is lung."""
    inside: Array
    points_mm: Array
    """An even sample of the lungs."""
    labels: set[int]
    """The mask's values at those points."""

    @classmethod
    def of(cls, scan: Volume, mask: Volume) -> Lungs:
        lungs = Volume(mask.voxels > 0, mask.grid)
        lungs = lungs.cropped(lungs.bounding_box(_MARGIN_MM))
        index = scan.grid.to_index(lungs.grid.corners_mm(0.5))
        low = np.clip(np.floor(index.min(axis=0)), 0, scan.grid.size - 2)
        high = np.clip(np.ceil(index.max(axis=0)), low + 1, scan.grid.size - 1)
        steps = np.maximum(_VOXEL_MM / scan.grid.spacing_mm, 1)
        across_slices = np.abs(scan.grid.direction[2]).argmax()
        steps[across_slices] = np.floor(steps[across_slices] + 0.1)
        size = np.maximum((high - low) // steps + 1, 2)
        grid = Grid(size[::-1], scan.grid.spacing_mm * steps, scan.grid.to_mm(low), scan.grid.direction)
        share = resample(Volume(lungs.voxels.view(np.uint8), lungs.grid), grid)
        inside = share.voxels > 0.5
        voxels = np.flatnonzero(inside)
        picks = np.unravel_index(voxels[:: len(voxels) // _POINTS + 1], grid.shape)
        points_mm = grid.to_mm(np.stack(picks[::-1], axis=-1))
        labels = set(sample(mask, points_mm, order="nearest").tolist()) - {0}
        return cls(regrid(scan, grid), share, inside, points_mm, labels)

    def uncovered(self, field: Field, other: Volume) -> Array:
        """Which of the points have no counterpart in the other scan: they land beyond it, or in its padding."""
        moved_mm = move_points(field, self.points_mm)
        return ~other.grid.contains(moved_mm) | _padding(other, moved_mm)

    def airless(self, field: Field, other: Volume) -> Array:
        """Which of the points hold air, but land well inside solid tissue: a collapse, an effusion or a new tumour."""
        moved_mm = move_points(field, self.points_mm)
        airless = (sample(other, moved_mm) > _BRIGHTEST_HU) & (sample(self.hu, self.points_mm) < _AERATED_HU)
        airless[airless] = (_around(other, moved_mm[airless]) > _BRIGHTEST_HU).all(axis=1)
        return airless


def _around(scan: Volume, points_mm: Array) -> Array:
    """The values on the six sides of each point."""
    return sample(scan, points_mm[:, None] + np.vstack([np.eye(3), -np.eye(3)]) * _VOXEL_MM)


def _padding(scan: Volume, points_mm: Array) -> Array:
    """Padding is exactly air for several voxels in a row, which no lung is."""
    padding = sample(scan, points_mm) == AIR_HU
    padding[padding] = (_around(scan, points_mm[padding]) == AIR_HU).sum(axis=1) >= 4
    return padding


@dataclass(frozen=True, eq=False)
class Overlap:
    """Both scans on the fixed scan's coarse grid."""

    fixed: Lungs
    moving_grid: Grid
    moving_hu: Array
    moving_share: Array
    covered: Array
    """Where both scans have data."""

    @classmethod
    def of(cls, fixed: Lungs, moving: Lungs, forward: Field) -> Overlap:
        grid = fixed.hu.grid
        hu = resample(moving.hu, grid, forward, outside=AIR_HU).voxels
        covered = (np.abs(hu - AIR_HU) > 0.01) & (np.abs(fixed.hu.voxels - AIR_HU) > 0.01)
        return cls(fixed, moving.hu.grid, hu, resample(moving.share, grid, forward).voxels, covered)

    def dice(self) -> float:
        first, second = self.fixed.inside & self.covered, (self.moving_share > 0.5) & self.covered
        both = np.count_nonzero(first & second)
        return float(2 * both / (np.count_nonzero(first) + np.count_nonzero(second) or 1))

    def surface_distance_mm(self) -> float:
        """The mean distance between the lungs' surfaces: the volume between them over their area."""
        grid = self.fixed.hu.grid
        between = np.abs(self.fixed.share.voxels - self.moving_share).sum(where=self.covered)
        faces = [np.count_nonzero(np.diff(self.fixed.inside, axis=axis)) for axis in (2, 1, 0)]
        return float(between / (2 / 3 * (faces / grid.spacing_mm).sum()))  # a staircase has 3/2 of the true area

    def windows(self) -> Windows:
        """The correlation of the two scans in overlapping windows inside the lungs, away from the pleura."""
        grid = self.fixed.hu.grid
        block = np.maximum(np.rint(_BLOCK_MM / grid.spacing_mm), 2).astype(int)
        blocks = Grid((grid.size // block + 2)[::-1], grid.spacing_mm * block, grid.to_mm(block - 0.5), grid.direction)
        voxels = np.flatnonzero(eroded(np.pad(self.fixed.inside & self.covered, 1))[1:-1, 1:-1, 1:-1])
        index = np.unravel_index(voxels, grid.shape)
        owner = np.ravel_multi_index([n // size for n, size in zip(index, block[::-1], strict=True)], blocks.shape)
        a, b = (np.minimum(hu.ravel()[voxels], _BRIGHTEST_HU) for hu in (self.fixed.hu.voxels, self.moving_hu))
        sums = np.stack([np.bincount(owner, x, blocks.size.prod()) for x in (None, a, b, a * a, b * b, a * b)])
        count, *moments = _summed(sums.reshape(-1, *blocks.shape), 2)
        mean_a, mean_b, aa, bb, ab = moments / np.maximum(count, 1)
        var_a, var_b = aa - mean_a**2, bb - mean_b**2
        covariance = ab - mean_a * mean_b
        judged = count >= 4 * block.prod()
        if judged.any():  # what is left of the difference in the best windows is noise
            noise = np.percentile((var_a + var_b - 2 * covariance)[judged], _BEST_PERCENT) / 2
            judged &= np.maximum(var_a, var_b) > max(_ABOVE_NOISE * noise, _FAINTEST_HU**2)
        correlation = covariance / np.sqrt(np.maximum(var_a * var_b, 1))
        pixel_mm = max(np.median(scan.spacing_mm) for scan in (grid, self.moving_grid))
        poor = correlation < np.interp(pixel_mm, list(_POOR_CORRELATION), list(_POOR_CORRELATION.values()))
        return Windows(Volume(correlation, blocks), judged, judged & poor)


@dataclass(frozen=True, eq=False)
class Windows:
    correlation: Volume
    judged: Array
    """The windows that are at least half lung, and show something in it."""
    poor: Array

    def share_above(self, correlation: float) -> float:
        return float((self.correlation.voxels[self.judged] >= correlation).mean())

    def worst_region(self) -> tuple[float, Array]:
        """The largest share of poor windows in a region the size of a small lobe, and that region's centre."""
        poor_count, count = _summed(np.stack([self.poor, self.judged]).astype(np.float32), _REGION_BLOCKS)
        shares = poor_count / np.maximum(count, count.max() / 2)
        first = np.array(np.unravel_index(shares.argmax(), shares.shape))[::-1]
        return float(shares.max()), self.correlation.grid.to_mm(first + (_REGION_BLOCKS - 1) / 2)


def _summed(arrays: Array, width: int) -> Array:
    """For each element of `arrays[n, k, j, i]`, the sum over the cube that starts there."""
    for axis in (1, 2, 3):
        source = arrays.swapaxes(0, axis)
        total = source.copy(order="K")
        for shift in range(1, width):
            total[:-shift] += source[shift:]
        arrays = total.swapaxes(0, axis)
    return arrays
