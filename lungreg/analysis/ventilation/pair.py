"""Both scans and the volume change between them on one grid: what every ventilation map is computed from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.features.components import dilated, eroded
from lungreg.features.lung_masks import LEFT, RIGHT, volume_ml
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import jacobian
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume

VESSEL_HU = -250
LEAST_TISSUE = 0.02
"""No tissue fraction that is divided by counts as less: it is within the error of a scanner's air."""
_VOXEL_MM = 2.0
_MARGIN_MM = 5.0
_COVERAGE_MM = 4.0
_PLEURA_MM = 3.5
_LEAST_AERATED = 0.1


def covered_ml(lungs: Volume, field: Field, other: Volume) -> float:
    """The volume of the lungs, as far as the field takes them to where the other scan has data."""
    lungs = lungs.cropped(lungs.bounding_box())
    coarse = lungs.grid.respaced(_COVERAGE_MM)
    missing = _blank(resample(other, coarse, field, outside=AIR_HU).voxels)
    if not missing.any():
        return volume_ml(lungs)
    covered = resample(Volume(~missing, coarse), lungs.grid, order="nearest")
    return volume_ml(Volume(lungs.voxels * covered.voxels, lungs.grid))


@dataclass(frozen=True, eq=False)
class Matched:
    """Arrays on a grid around the exhale lungs. The inhale scan is read where the motion takes each point."""

    grid: Grid
    sides: Array
    exhale: Array
    """The tissue fraction, `(HU + 1000) / 1000`."""
    inhale: Array
    jacobian: Array
    covered: Array
    """Where the inhale scan has data."""
    parenchyma: Array
    """The covered lung without vessels, airways and tumour."""

    @classmethod
    def of(
        cls,
        scans: Sequence[Volume],
        lungs: Sequence[Volume],
        forward: Field,
        exclude_vessels: bool = True,
        airways: Volume | None = None,
    ) -> Matched:
        """`scans` and `lungs` have exhale first. `airways` are needed if the exhale mask may hold them."""
        exhale, inhale = scans
        sides = _around(lungs[0])
        grid = sides.grid
        here = regrid(exhale, grid).voxels
        there = resample(inhale, grid, forward, outside=AIR_HU).voxels
        covered = ~dilated(_blank(there))
        if _is_fine(inhale.grid):  # it needs the blur that the exhale scan got
            there = resample(regrid(inhale, _around(lungs[1], 3 * _MARGIN_MM).grid), grid, forward).voxels
        parenchyma = (sides.voxels > 0) & covered
        if exclude_vessels:
            parenchyma &= np.maximum(here, there) < VESSEL_HU
            if airways:
                parenchyma &= ~resample(airways, grid, order="nearest", outside=0).voxels
        expansion = resample(jacobian(forward), grid).voxels
        return cls(grid, sides.voxels, 1 - here / AIR_HU, 1 - there / AIR_HU, expansion, covered, parenchyma)

    @cached_property
    def expansion(self) -> float:
        """The mean Jacobian of the covered lung."""
        return float(self.jacobian[self.covered & (self.sides > 0)].mean(dtype=float))

    @cached_property
    def deep(self) -> Array:
        """The lungs without their outer 4 mm or so, where the least blur or error lets in chest wall."""
        inside = eroded(self.sides > 0)
        return eroded(inside) if self.grid.spacing_mm.min() < _PLEURA_MM else inside

    @cached_property
    def readable(self) -> Array:
        """The voxels whose densities are compared: clear of the pleura, and of anything thick that is left out."""
        deep = self.deep & self.parenchyma & ~dilated(dilated(dilated(eroded((self.sides > 0) & ~self.parenchyma))))
        return deep if deep.any() else self.parenchyma

    def lungs(self) -> dict[int, Matched]:
        """Each lung that the inhale scan shows, alone, so that nothing is smoothed from one into the other."""
        masks = {side: self.sides == side for side in (RIGHT, LEFT)}
        return {side: self._part(mask) for side, mask in masks.items() if (mask & self.covered).any()}

    def _part(self, mask: Array) -> Matched:
        box = Volume(mask, self.grid).bounding_box(_MARGIN_MM)
        exhale, inhale, expansion = (np.ascontiguousarray(a[box]) for a in (self.exhale, self.inhale, self.jacobian))
        sides, covered, parenchyma = (a[box] * mask[box] for a in (self.sides, self.covered, self.parenchyma))
        if np.count_nonzero(parenchyma) < _LEAST_AERATED * np.count_nonzero(covered):
            parenchyma = covered  # a collapsed lung is no gap to be filled from the little air that it has
        return Matched(self.grid.cropped(box), sides, exhale, inhale, expansion, covered, parenchyma)


def _is_fine(grid: Grid) -> bool:
    return bool(grid.spacing_mm.min() < 0.9 * _VOXEL_MM)


def _around(lungs: Volume, margin_mm: float = _MARGIN_MM) -> Volume:
    """The mask on the grid to work on. Along axes that are coarse already, the scan's own voxels are kept."""
    own = lungs.grid.cropped(lungs.bounding_box(margin_mm))
    steps = np.where(own.spacing_mm < 0.9 * _VOXEL_MM, _VOXEL_MM / own.spacing_mm, 1)
    grid = Grid(np.ceil(own.size / steps)[::-1], own.spacing_mm * steps, own.origin_mm, own.direction)
    return resample(lungs, grid, order="nearest", outside=0)


def _blank(hu: Array) -> Array:
    """Padding, and what lies beyond a scan, is exactly air; measured air is so only in single voxels."""
    return dilated(eroded(np.abs(hu - AIR_HU) < 0.01))
