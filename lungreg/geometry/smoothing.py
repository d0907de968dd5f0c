"""Smoothing of arrays `[k, j, i]`, which continue their edge. Results are float32."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array
from lungreg.geometry.separable import PlaneHook, Taps, filtered

TRUNCATE = 3.0
"""A Gaussian ends after this many standard deviations."""


def gaussian(array: Array, sigma_voxels: ArrayLike, then: PlaneHook | None = None) -> Array:
    """`sigma_voxels` is one number, or one for each array axis. For `then`, see `filtered`."""
    return filtered(array, *_sliding(array, [_bell(sigma) for sigma in np.full(3, sigma_voxels, float)]), then=then)


def box_mean(array: Array, radius_voxels: ArrayLike) -> Array:
    """The mean over `2 * radius + 1` voxels along each axis."""
    return filtered(array, *_sliding(array, [np.ones(2 * radius + 1) for radius in np.full(3, radius_voxels, int)]))


def _bell(sigma: float) -> Array:
    radius = int(TRUNCATE * sigma + 0.5)
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)


def _sliding(array: Array, profiles: list[Array]) -> tuple[Taps, Taps, Taps]:
    k, j, i = (Taps.sliding(n, profile / profile.sum()) for n, profile in zip(array.shape, profiles, strict=True))
    return k, j, i
