"""Shading: a slow drift of the HU across one scan, from scatter or beam hardening, which reads as ventilation.

Any registration that aligns the vessels knows the volume change of large regions. What the densities say beyond that,
as far as a low polynomial describes it, is shading.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume

_POWERS = np.array([(x, y, z) for x in range(4) for y in range(4) for z in range(2) if x + y + z <= 3])
_USUAL = 0.007  # as a tissue fraction: 7 HU. The blood that a breath shifts looks like this much shading
_LATTICE = 24


@dataclass(frozen=True, eq=False)
class Shading:
    """What the inhale scan has in excess, as a tissue fraction. Its mean over the lungs is zero."""

    centre_mm: Array
    reach_mm: Array
    terms: Array
    strength_hu: float
    """Its standard deviation over the lungs."""

    @classmethod
    def fitted(cls, points_mm: Array, excess: Array, inhale: Array, weight: Array) -> Shading | None:
        """None if there is no more than usual. The part of `excess` that is proportional to `inhale` is blood."""
        centre_mm, reach_mm = points_mm.mean(axis=0), np.ptp(points_mm, axis=0) / 2 + 1e-6
        powers = _powers((points_mm - centre_mm) / reach_mm)
        means = np.average(powers, axis=0, weights=weight)[1:]
        design, root = np.column_stack([inhale, powers[:, 1:] - means]), np.sqrt(weight)
        terms = np.linalg.lstsq(design * root[:, None], excess * root, rcond=1e-4)[0][1:]
        strength = float(np.sqrt(np.average((design[:, 1:] @ terms) ** 2, weights=weight)))
        if strength <= _USUAL:
            return None
        kept = 1 - (_USUAL / strength) ** 2
        return cls(centre_mm, reach_mm, kept * np.r_[-means @ terms, terms], 1000 * kept * strength)

    def at(self, points_mm: Array) -> Array:
        return _powers(((points_mm - self.centre_mm) / self.reach_mm).clip(-1, 1)) @ self.terms

    def on(self, grid: Grid) -> Array:
        lattice = grid.respaced(grid.spacing_mm * grid.size / _LATTICE)
        return resample(Volume(self.at(lattice.points_mm()), lattice), grid).voxels


def _powers(points: Array) -> Array:
    x, y, z = np.moveaxis(points[..., None] ** np.arange(4), -2, 0)
    return x[..., _POWERS[:, 0]] * y[..., _POWERS[:, 1]] * z[..., _POWERS[:, 2]]
