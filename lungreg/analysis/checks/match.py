"""How well two registered scans match, in their outlines and in their vessels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.analysis.checks.lungs import AERATED_HU, SOLID_HU, Lungs
from lungreg.features.components import dilated, eroded
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume

_BLOCK_MM = 9.0  # a window is two blocks wide
_REGION_BLOCKS = 7
_FAINTEST_HU = 25  # a window that varies less holds noise and no vessels
_UNLIKE = 9  # in variance
_BEST_PERCENT = 10
_ABOVE_NOISE = 4  # in variance; a window with less may not correlate even if it is well registered
_POOR_CORRELATION = {3.0: 0.5, 5.0: 0.4}  # by pixel size in mm: coarse pixels alias the vessels
_CLOSE_CORRELATION = {3.0: 0.7, 5.0: 0.6}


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
        hu, share = resample(moving.hu, grid, forward, outside=AIR_HU), resample(moving.share, grid, forward, outside=0)
        covered = moving.scan.has_data(grid, forward) & fixed.scan.has_data(grid)
        if fixed.scan.coverage or moving.scan.coverage:  # the coarse voxels beside padding hold some of it
            covered = eroded(covered)
        return cls(fixed, moving.hu.grid, hu.voxels, share.voxels, covered)

    @cached_property
    def comparable(self) -> Array:
        """The fixed lungs where both scans have data, without large parts that are solid in only one of them."""
        inside = self.fixed.inside & self.covered
        pair = self.fixed.hu.voxels, self.moving_hu
        changed = eroded(eroded(inside & (np.maximum(*pair) > SOLID_HU) & (np.minimum(*pair) < AERATED_HU)))
        return inside & ~dilated(dilated(dilated(dilated(changed)))) if changed.any() else inside

    @cached_property
    def deep(self) -> Array:
        """`comparable`, clear of the pleura."""
        return eroded(np.pad(self.comparable, 1))[1:-1, 1:-1, 1:-1]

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
        block = np.maximum(np.rint(_BLOCK_MM * self.fixed.size / grid.spacing_mm), 2).astype(int)
        blocks = Grid((grid.size // block + 2)[::-1], grid.spacing_mm * block, grid.to_mm(block - 0.5), grid.direction)
        voxels = np.flatnonzero(self.deep)
        index = np.unravel_index(voxels, grid.shape)
        owner = np.ravel_multi_index([n // size for n, size in zip(index, block[::-1], strict=True)], blocks.shape)
        # Capped, so that a contrast agent, metal or a tumour's core does not outweigh the vessels.
        a, b = (np.minimum(hu.ravel()[voxels], SOLID_HU) for hu in (self.fixed.hu.voxels, self.moving_hu))
        sums = np.stack([np.bincount(owner, x, blocks.size.prod()) for x in (None, a, b, a * a, b * b, a * b)])
        count, *moments = _summed(sums.reshape(-1, *blocks.shape), 2)
        mean_a, mean_b, aa, bb, ab = moments / np.maximum(count, 1)
        var_a, var_b = aa - mean_a**2, bb - mean_b**2
        covariance = ab - mean_a * mean_b
        judged = count >= 4 * block.prod()
        if judged.any():  # what is left of the difference in the best windows is noise
            noise = np.percentile((var_a + var_b - 2 * covariance)[judged], _BEST_PERCENT) / 2
            judged &= np.maximum(var_a, var_b) > max(_ABOVE_NOISE * noise, _FAINTEST_HU**2)
        # A deep breath can spread the vessels of one scan until they no longer show.
        is_blank = (np.minimum(var_a, var_b) < _FAINTEST_HU**2) & (np.maximum(mean_a, mean_b) < AERATED_HU)
        judged &= ~is_blank | (np.maximum(var_a, var_b) < _UNLIKE * np.minimum(var_a, var_b))
        correlation = covariance / np.sqrt(np.maximum(var_a * var_b, 1))
        pixel_mm = max(np.median(scan.spacing_mm) for scan in (grid, self.moving_grid)) / self.fixed.size
        poor, close = (
            np.interp(pixel_mm, list(by), list(by.values())) for by in (_POOR_CORRELATION, _CLOSE_CORRELATION)
        )
        return Windows(
            Volume(correlation, blocks), judged, judged & (correlation < poor), judged & (correlation >= close)
        )


@dataclass(frozen=True, eq=False)
class Windows:
    correlation: Volume
    judged: Array
    """The windows that are at least half lung, and show something in it."""
    poor: Array
    close: Array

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
