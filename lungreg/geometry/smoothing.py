"""Smoothing of arrays `[k, j, i]`, which continue their edge. Results are float32."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array
from lungreg.geometry.separable import Taps, filtered

TRUNCATE = 3.0
"""A Gaussian ends after this many standard deviations."""


def gaussian(array: Array, sigma_voxels: ArrayLike) -> Array:
    """`sigma_voxels` is one number, or one for each array axis."""
    return _slid(array, [_bell(sigma) for sigma in np.full(3, sigma_voxels, float)])


def box_mean(array: Array, radius_voxels: ArrayLike) -> Array:
    """The mean over `2 * radius + 1` voxels along each axis."""
    return _slid(array, [np.ones(2 * radius + 1) for radius in np.full(3, radius_voxels, int)])


def _bell(sigma: float) -> Array:
    radius = int(TRUNCATE * sigma + 0.5)
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)


def _slid(array: Array, profiles: list[Array]) -> Array:
    return filtered(array, *(Taps.sliding(n, p / p.sum()) for n, p in zip(array.shape, profiles, strict=True)))
