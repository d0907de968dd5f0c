"""Smoothing that uses only the voxels that count, and fills the others from them (normalised convolution)."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.resample import regrid
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

_FILL_MM = 10.0
_FAINT = np.float32(1e-3)  # where less weight than this is in reach, the next wider mean takes over


class SmoothingInside:
    """A Gaussian mean over a mask, or with weights. Gaps that it cannot bridge take a wider mean, and never zero."""

    def __init__(self, mask: Volume, sigma_mm: Array | float, size: float = 1.0) -> None:
        """`sigma_mm` is one width, or one for each array axis. `size` is the subject's, relative to an adult."""
        self._grid, self._coarse = mask.grid, mask.grid.respaced(_FILL_MM * size)
        self._mask, self._sigma = mask.voxels, sigma_mm / mask.grid.spacing_mm[::-1]
        self._total = max(self._mask.sum(dtype=float), 1e-9)
        self._near_weight = gaussian(self._mask, self._sigma) + _FAINT
        self._wide_weight = self._widely(self._mask) + _FAINT

    def __call__(self, values: Array) -> Array:
        masked = values * self._mask
        mean = masked.sum(dtype=float) / self._total
        wide = (self._widely(masked) + _FAINT * np.float32(mean)) / self._wide_weight
        near = gaussian(masked, self._sigma)
        near += regrid(Volume(_FAINT * wide, self._coarse), self._grid).voxels
        near /= self._near_weight
        return near

    def _widely(self, values: Array) -> Array:
        return gaussian(regrid(Volume(values, self._grid), self._coarse).voxels, 1.0)
