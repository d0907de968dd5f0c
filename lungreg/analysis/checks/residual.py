"""The displacement that a registration has left, found by block matching at points all over the lungs.

A poor correlation alone may be noise or disease. Here each block also tries the places around its own: if one of them
fits clearly better, the registration is wrong there, and if its own is the best, it is confirmed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lungreg.analysis.checks.lungs import SOLID_HU, VOXEL_MM
from lungreg.analysis.checks.match import Overlap
from lungreg.features.components import eroded
from lungreg.geometry.grid import Array
from lungreg.geometry.smoothing import box_mean

_BLOCKS = 400
_HALF_WIDTHS_MM = (10.0, 19.0)  # the wider one where the narrower is undecided
_BACKGROUND_MM = 6.0
_REACH_MM = 13.0
_NEAR_MM = 5.0
_PLAIN_MATCH = 0.65  # no other place is tried
_FEWEST_VOXELS = 30
_SIGNIFICANT = 5.0  # a correlation times the root of the number of voxels; noise reaches about 4
_FITTED_NOISE = 0.33  # a registration can raise the correlation of mere noise nearly to this
_CLEARLY_BETTER = 1.5
_BATCH = 32


@dataclass(frozen=True, eq=False)
class Residual:
    """For an even sample of the lung that both scans show."""

    points_mm: Array
    confirmed: Array
    displaced: Array

    @classmethod
    def of(cls, overlap: Overlap) -> Residual:
        grid, size = overlap.fixed.hu.grid, overlap.fixed.size
        spacing_mm = grid.spacing_mm[::-1] / size
        voxels = np.flatnonzero(overlap.comparable)
        picks = np.random.default_rng(0).choice(voxels, min(_BLOCKS, len(voxels)), replace=False)
        centres = np.stack(np.unravel_index(picks, grid.shape), axis=1)
        fixed = _vessels(overlap.fixed.hu.voxels, overlap.deep, spacing_mm)
        moving = _vessels(overlap.moving_hu, eroded((overlap.moving_share > 0.5) & overlap.covered), spacing_mm)
        confirmed, displaced = np.zeros((2, len(centres)), bool)
        for half_width_mm in _HALF_WIDTHS_MM:
            if len(undecided := np.flatnonzero(~confirmed & ~displaced)):
                matcher = _Matcher(fixed, moving, overlap.deep, spacing_mm, half_width_mm)
                for batch in np.array_split(undecided, len(undecided) // _BATCH + 1):
                    confirmed[batch], displaced[batch] = matcher.verdicts(centres[batch])
        return cls(grid.to_mm(centres[:, ::-1]), confirmed, displaced)


def _vessels(hu: Array, inside: Array, spacing_mm: Array) -> Array:
    """The lung less its local mean, so that a gradient or an edge, which match anywhere, count for nothing."""
    radius = np.maximum(np.rint(_BACKGROUND_MM / spacing_mm), 1)
    values = np.minimum(hu, SOLID_HU) * inside
    return (values - box_mean(values, radius) / np.maximum(box_mean(inside, radius), np.float32(1e-3))) * inside


class _Matcher:
    def __init__(self, fixed: Array, moving: Array, inside: Array, spacing_mm: Array, half_width_mm: float) -> None:
        widening = max(np.median(spacing_mm) / VOXEL_MM, 1) ** (2 / 3)  # or coarse pixels would leave too few voxels
        half = np.maximum(np.rint(half_width_mm * widening / spacing_mm), 1).astype(int)
        self._reach = np.maximum(np.rint(_REACH_MM / spacing_mm), 2).astype(int)
        self._fixed, self._inside = _blocks(fixed, half), _blocks(inside, half)
        self._moving = _blocks(moving, half + self._reach)
        shifts = np.moveaxis(np.indices(2 * self._reach + 1), 0, -1) - self._reach
        self._is_near = np.linalg.norm(shifts * spacing_mm, axis=-1) <= max(_NEAR_MM, spacing_mm.min())

    def verdicts(self, centres: Array) -> tuple[Array, Array]:
        """Whether the blocks around some voxels are confirmed, and whether they are displaced."""
        at, axes = tuple(centres.T), (1, 2, 3)
        block, inside, region = self._fixed[at], self._inside[at], self._moving[at]
        own = region[:, *(slice(reach, -reach) for reach in self._reach)] * inside
        count, energy = inside.sum(axes), (block * block).sum(axes)
        is_full = count >= _FEWEST_VOXELS
        confirmed = is_full & ((block * own).sum(axes) > _PLAIN_MATCH * np.sqrt(energy * (own * own).sum(axes)))
        displaced = np.zeros_like(confirmed)
        if (doubtful := is_full & ~confirmed).any():
            block, inside, region = block[doubtful], inside[doubtful].astype(np.float32), region[doubtful]
            energies = self._correlated(inside, region * region)
            # A place that is mostly outside the lung has little energy, and must not win by that.
            energies = np.maximum(energies, energies.mean(axes, keepdims=True) / 2 + 1)
            scores = self._correlated(block, region) / np.sqrt(energies)
            scores /= np.sqrt(energy[doubtful] + 1)[:, None, None, None]
            near, far = scores[:, self._is_near].max(axis=1), scores[:, ~self._is_near].max(axis=1)
            chance = _SIGNIFICANT / np.sqrt(count[doubtful])
            confirmed[doubtful] = (near > far) & (near > np.maximum(chance, _FITTED_NOISE))
            displaced[doubtful] = (far > _CLEARLY_BETTER * near) & (far > chance)
        return confirmed, displaced

    def _correlated(self, blocks: Array, regions: Array) -> Array:
        """The sum of products for each place of a block within its region."""
        shape, axes = [-(-side // 4) * 4 for side in regions.shape[1:]], (1, 2, 3)
        spectrum = np.fft.rfftn(blocks, shape, axes).conj() * np.fft.rfftn(regions, shape, axes)
        return np.fft.irfftn(spectrum, shape, axes)[:, *(slice(2 * reach + 1) for reach in self._reach)]


def _blocks(array: Array, half: Array) -> Array:
    """A view of the block around each voxel."""
    return sliding_window_view(np.pad(array, np.stack([half, half], axis=1)), tuple(2 * half + 1))
