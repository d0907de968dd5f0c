"""Both scans and the volume change between them on one grid: what every ventilation map is computed from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lungreg.features.components import dilated, eroded
from lungreg.features.lung_masks import LEFT, RIGHT, volume_ml
from lungreg.features.subject_size import subject_size
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import jacobian
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.scan import AIR_HU, Scan, as_scan
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

VESSEL_HU = -250
LEAST_TISSUE = 0.02
"""No tissue fraction that is divided by counts as less: it is within the error of a scanner's air."""
_VOXEL_MM = 2.0
_MARGIN_MM = 5.0
_COVERAGE_MM = 4.0
_EDGE_MM = 8.0  # from the end of either scan's data, the registration has too little to hold on to
_PLEURA_MM = 3.5
_LEAST_AERATED = 0.1


def covered_ml(lungs: Volume, field: Field, other: Volume, size: float = 1.0) -> float:
    """The volume of the lungs, as far as the field takes them to where the other scan has data."""
    lungs = lungs.cropped(lungs.bounding_box())
    coarse = lungs.grid.respaced(_COVERAGE_MM * size)
    has_data = as_scan(other).has_data(coarse, field)
    if has_data.all():
        return volume_ml(lungs)
    covered = resample(Volume(has_data, coarse), lungs.grid, order="nearest")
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
    """Where both scans have data."""
    known: Array
    """The part of that which shows a usable breath."""
    parenchyma: Array
    """The known lung without vessels, airways and tumour, and clear of the scans' ends."""
    forward: Field
    inhale_grid: Grid
    size: float
    """The subject's, relative to an adult. Every length that was chosen for adults is scaled by it."""

    @classmethod
    def of(
        cls,
        scans: Sequence[Volume],
        lungs: Sequence[Volume],
        forward: Field,
        exclude_vessels: bool = True,
        airways: Volume | None = None,
        size: float | None = None,
    ) -> Matched:
        """`scans` and `lungs` have exhale first. `airways` are needed if the exhale mask may hold them."""
        exhale, inhale = map(as_scan, scans)
        size = size or subject_size(*lungs)
        sides = _around(lungs[0], _MARGIN_MM, size)
        grid = sides.grid
        here = regrid(exhale, grid).voxels
        if inhale.grid.spacing_mm.min() < 0.9 * _VOXEL_MM * size:  # it needs the blur that the exhale scan got
            there = resample(regrid(inhale, _around(lungs[1], 3 * _MARGIN_MM, size).grid), grid, forward).voxels
        else:
            there = resample(inhale, grid, forward).voxels
        covered, inner = _coverage(exhale, inhale, forward, grid, size)
        parenchyma = (sides.voxels > 0) & covered
        if exclude_vessels:
            parenchyma &= np.maximum(here, there) < VESSEL_HU
            if airways:
                parenchyma &= ~resample(airways, grid, order="nearest", outside=0).voxels
        if (parenchyma & inner).any():
            parenchyma &= inner
        expansion = resample(jacobian(forward), grid).voxels
        tissue = 1 - here / AIR_HU, 1 - there / AIR_HU
        return cls(grid, sides.voxels, *tissue, expansion, covered, covered, parenchyma, forward, inhale.grid, size)

    @cached_property
    def expansion(self) -> float:
        """The mean Jacobian of the covered lung."""
        return float(self.jacobian[self.covered & (self.sides > 0)].mean(dtype=float))

    @property
    def breath_ml(self) -> float:
        """The volume that the covered lung gains."""
        return (self.expansion - 1) * np.count_nonzero(self.covered & (self.sides > 0)) * self.grid.voxel_ml

    @cached_property
    def deep(self) -> Array:
        """The lungs without their outer 4 mm or so, where the least blur or error lets in chest wall."""
        inside = eroded(self.sides > 0)
        return eroded(inside) if self.grid.spacing_mm.min() < _PLEURA_MM * self.size else inside

    @cached_property
    def readable(self) -> Array:
        """The voxels whose densities are compared: clear of the pleura, and of anything thick that is left out."""
        deep = self.deep & self.parenchyma & ~dilated(dilated(dilated(eroded((self.sides > 0) & ~self.parenchyma))))
        return deep if deep.any() else self.parenchyma

    def without(self, unknown: Array) -> Matched:
        """The pair with some lung marked as unknown. If that would be all of it, nothing is."""
        parenchyma = self.parenchyma & ~unknown
        return replace(self, known=self.known & ~unknown, parenchyma=parenchyma) if parenchyma.any() else self

    def lungs(self) -> dict[int, Matched]:
        """Each lung of which something is known, alone, so that nothing is smoothed from one into the other."""
        masks = {side: self.sides == side for side in (RIGHT, LEFT)}
        return {side: self._part(mask) for side, mask in masks.items() if (mask & self.known).any()}

    def _part(self, mask: Array) -> Matched:
        box = Volume(mask, self.grid).bounding_box(_MARGIN_MM * self.size)
        values = [np.ascontiguousarray(a[box]) for a in (self.exhale, self.inhale, self.jacobian)]
        sides, covered, known, parenchyma = (
            a[box] * mask[box] for a in (self.sides, self.covered, self.known, self.parenchyma)
        )
        if np.count_nonzero(parenchyma) < _LEAST_AERATED * np.count_nonzero(known):
            parenchyma = known  # a collapsed lung is no gap to be filled from the little air that it has
        exhale, inhale, expansion = values
        arrays = sides, exhale, inhale, expansion, covered, known, parenchyma
        return Matched(self.grid.cropped(box), *arrays, self.forward, self.inhale_grid, self.size)


def _around(lungs: Volume, margin_mm: float, size: float) -> Volume:
    """The mask on the grid to work on. Along axes that are coarse already, the scan's own voxels are kept."""
    own, voxel_mm = lungs.grid.cropped(lungs.bounding_box(margin_mm * size)), _VOXEL_MM * size
    steps = np.where(own.spacing_mm < 0.9 * voxel_mm, voxel_mm / own.spacing_mm, 1)
    grid = Grid(np.ceil(own.size / steps)[::-1], own.spacing_mm * steps, own.origin_mm, own.direction)
    return resample(lungs, grid, order="nearest", outside=0)


def _coverage(exhale: Scan, inhale: Scan, forward: Field, grid: Grid, size: float) -> tuple[Array, Array]:
    """Where both scans have data, and where they have it all around."""
    step_mm, edge_mm = _COVERAGE_MM * size, _EDGE_MM * size
    wider = grid.respaced(step_mm)
    wider = wider.continued(wider.corners_mm(2 * edge_mm / step_mm))
    has_data = exhale.has_data(wider) & inhale.has_data(wider, forward)
    if has_data.all():
        return np.ones(grid.shape, bool), np.ones(grid.shape, bool)
    inner = resample(Volume(gaussian(has_data, edge_mm / step_mm / 2), wider), grid).voxels > 0.977  # two sigmas
    covered = inhale.has_data(grid, forward)
    return covered & exhale.has_data(grid) if exhale.coverage else covered, inner
