"""Seams in a scan, where 4DCT sorting has stacked slabs from different depths of breath."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

_REACH_MM = 21.0  # the largest jump that is measured
_SMALLEST_SECTION = 0.25  # of the largest: at the apex and in the recesses, slices differ too much by nature
_CAP_HU = 100  # so that a flat diaphragm, which is no seam, weighs little
_CANDIDATES = 4
_THICKEST_MM = 5.05  # thicker slices have too few vessels in common to give a scale


@dataclass(frozen=True)
class Seam:
    jump_mm: float
    level_mm: float
    """Its superior coordinate."""
    spacing_mm: float
    """Of the slices that were compared."""


def worst_seam(scan: Volume, lungs: Array) -> Seam | None:
    """The largest jump in the anatomy between two slices, or None if the slices are too few or thick to tell.

    Slices differ more the further apart they are. The slices on either side of a seam give that scale, and the
    seam's jump is the distance that would explain its own difference, less the slice spacing.
    """
    axis = int(np.abs(scan.grid.direction[2]).argmax())
    spacing_mm = float(scan.grid.spacing_mm[axis])
    hu, lungs = (np.moveaxis(array, 2 - axis, 0) for array in (scan.voxels, lungs))
    areas = np.count_nonzero(lungs, axis=(1, 2))
    gaps = np.arange(1, max(round(_REACH_MM / spacing_mm), 2) + 1)
    pairs = np.flatnonzero(np.minimum(areas[:-1], areas[1:]) > _SMALLEST_SECTION * areas.max())
    pairs = pairs[(pairs >= 2) & (pairs < len(hu) - 3)]
    if len(pairs) < 5 or spacing_mm > _THICKEST_MM:
        return None

    def difference(first: int, second: int) -> float:
        where = lungs[first] | lungs[second]
        if not where.any():
            return 0.0
        return float(np.minimum(np.abs(hu[first][where] - hu[second][where]), _CAP_HU).mean())

    def jump_mm(k: int) -> float:
        below = [difference(max(k - gap, 0), k) for gap in gaps.tolist()]
        above = [difference(k + 1, min(k + 1 + gap, len(hu) - 1)) for gap in gaps.tolist()]
        scale = np.maximum.accumulate(np.add(below, above) / 2)
        return float(np.interp(difference(k, k + 1), scale, gaps - 1)) * spacing_mm

    steps = np.zeros(len(hu))
    near = np.unique(pairs[:, None] + (-2, -1, 0, 1, 2))
    steps[near] = [difference(k, k + 1) for k in near]
    around = np.median(steps[pairs[:, None] + (-2, -1, 1, 2)], axis=1)
    jump, k = max((jump_mm(k), k) for k in pairs[np.argsort(steps[pairs] / (around + 1))[-_CANDIDATES:]])
    index = (scan.grid.size - 1) / 2
    index[axis] = k + 0.5
    return Seam(jump, float(scan.grid.to_mm(index)[2]), spacing_mm)
