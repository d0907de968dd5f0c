"""One lung's measurements with their weights, and their local means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lungreg.analysis.ventilation.pair import LEAST_TISSUE, Matched
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid
from lungreg.geometry.volume import Volume

_COARSE_MM = 4.2  # at most
_COARSENING_BLUR = 0.33  # the variance, in coarse voxels, that the way to the coarse grid and back adds
_LEAST_AIR = 0.05
SHALLOWEST = 0.2  # no depth of breath that is divided by counts as less


@dataclass(frozen=True, eq=False)
class Samples:
    grid: Grid
    size: float
    moving: Array
    """The weight of `jacobian`: how much of each voxel is parenchyma."""
    readable: Array
    """The weight of `exhale` and `inhale`."""
    jacobian: Array
    exhale: Array
    inhale: Array
    blur_mm2: Array | float = 0.0
    """The variance, along each array axis, of the smoothing that this grid brings by itself."""
    depth: Array | None = None
    """The depth of the breath that each voxel shows, relative to the breath that is mapped."""

    @classmethod
    def of(cls, lung: Matched) -> Samples:
        return cls(lung.grid, lung.size, lung.parenchyma, lung.readable, lung.jacobian, lung.exhale, lung.inhale)

    def coarse(self) -> Samples:
        """On voxels of about 4 mm, which are enough for anything that is smoothed."""
        steps = np.maximum(np.floor(_COARSE_MM * self.size / self.grid.spacing_mm), 1)
        if steps.max() == 1:
            return self
        shape = np.ceil((self.grid.size - 1) / steps) + 1
        grid = Grid(shape[::-1], self.grid.spacing_mm * steps, self.grid.origin_mm, self.grid.direction)
        return replace(self.on(grid), blur_mm2=(_COARSENING_BLUR * grid.spacing_mm**2 * (steps > 1))[::-1])

    def on(self, grid: Grid) -> Samples:
        """Averaged into the voxels of a coarser grid."""
        moving, readable = (regrid(Volume(weight, self.grid), grid).voxels for weight in (self.moving, self.readable))
        jacobian, exhale, inhale = (
            regrid(Volume(values * weight, self.grid), grid).voxels / np.maximum(total, 1e-6)
            for values, weight, total in (
                (self.jacobian, self.moving, moving),
                (self.exhale, self.readable, readable),
                (self.inhale, self.readable, readable),
            )
        )
        return Samples(grid, self.size, moving, readable, jacobian, exhale, inhale)

    def means(self, smoothing_mm: float) -> Means:
        sigma_mm = np.sqrt(np.maximum(smoothing_mm**2 - self.blur_mm2, 0))
        moving, readable = (
            SmoothingInside(Volume(weight, self.grid), sigma_mm, self.size) for weight in (self.moving, self.readable)
        )
        means = Means(moving(self.jacobian), readable(self.exhale), readable(self.inhale))
        if self.depth is None:
            return means
        motion_depth, density_depth = (np.maximum(mean(self.depth), SHALLOWEST) for mean in (moving, readable))
        return replace(means, motion_depth=motion_depth, density_depth=density_depth)


@dataclass(frozen=True, eq=False)
class Means:
    """Local means of the Jacobian and the two tissue fractions. Masses are smoothed first and divided afterwards."""

    jacobian: Array
    exhale: Array
    inhale: Array
    motion_depth: Array | float = 1.0
    density_depth: Array | float = 1.0

    def corrected(self, mass_ratio: float) -> Means:
        """The means that one even breath would have given, without any change in the lungs' blood."""
        inhale = self.inhale / np.float32(mass_ratio)
        if isinstance(self.density_depth, float):
            return Means(self.jacobian, self.exhale, inhale)
        growth = 1 + Means(self.jacobian, self.exhale, inhale).by_density / self.density_depth
        inhale = np.where(inhale > LEAST_TISSUE, self.exhale / np.maximum(growth, SHALLOWEST), inhale)
        return Means(1 + self.by_motion / self.motion_depth, self.exhale, inhale)

    @cached_property
    def by_motion(self) -> Array:
        """The fractional volume change."""
        return self.jacobian - 1

    @cached_property
    def by_density(self) -> Array:
        return (self.exhale - self.inhale) / np.maximum(self.inhale, LEAST_TISSUE)

    @property
    def exhale_air(self) -> Array:
        return np.maximum(1 - self.exhale, _LEAST_AIR)

    @property
    def air_gained(self) -> Array:
        return self.jacobian * (1 - self.inhale) - (1 - self.exhale)
