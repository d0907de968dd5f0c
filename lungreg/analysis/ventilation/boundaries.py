"""Which sorting artefacts the map of one even breath allows for, and which are slices doubled or missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.analysis.checks.sorting import Boundary
from lungreg.analysis.ventilation.pair import Matched
from lungreg.analysis.ventilation.slices import Slices, Slip, heights_along
from lungreg.geometry.grid import Array

_USUAL_STEP = 0.7  # the most between two slabs, as a share of the deeper one's travel
_DEEPER_SIDE = 75  # the percentile of the travel beside a boundary that stands for that
_BESIDE_MM = 20.0
_BONE = 1.15  # as a tissue fraction: 150 HU
_SPINE_ACROSS, _SPINE_BACK = 0.1, 0.6  # within this of the lungs' middle, and behind this, as shares of their box
_ROW_MM = 12.0
_APART = 0.4  # of the lungs' travel: a spine that lags them by this much does not breathe with them


@dataclass(frozen=True)
class Jumps:
    slips: tuple[Slip, ...] = ()
    """Those that no change in the depth of breath can explain."""
    are_breaths: bool = False
    """Whether all of them are what usual uneven breathing gives."""


def judged_jumps(boundaries: Sequence[Sequence[Boundary]], pair: Matched) -> Jumps:
    """`boundaries` are those of the exhale and of the inhale scan.

    A breath cannot copy slices or move the spine.
    """
    slices = Slices.of(pair)
    heights_mm = slices.heights_mm(pair.grid)
    travel_mm = slices.travel_mm(*heights_mm)
    spine_step_mm = _spine_step_mm(pair, heights_mm[0], travel_mm)
    slips, are_breaths = [], True
    for in_inhale, normal in enumerate((slices.exhale_normal, slices.inhale_normal)):
        has_copies = any(boundary.is_copied for boundary in boundaries[in_inhale])
        for boundary in boundaries[in_inhale]:
            jump_mm, height_mm = boundary.jump_mm, float(normal @ boundary.point_mm)
            if jump_mm <= boundary.limit_mm:
                continue
            beside = pair.parenchyma & (np.abs(heights_mm[in_inhale] - height_mm) < _BESIDE_MM * pair.size)
            breath_mm = float(np.percentile(np.abs(travel_mm[beside]), _DEEPER_SIDE)) if beside.any() else 0.0
            are_breaths &= jump_mm <= _USUAL_STEP * breath_mm
            if has_copies or 2 * spine_step_mm > jump_mm:
                slips.append(Slip(bool(in_inhale), height_mm, jump_mm if boundary.is_doubled else -jump_mm))
    return Jumps(tuple(slips), are_breaths and not slips)


def _spine_step_mm(pair: Matched, heights_mm: Array, travel_mm: Array) -> float:
    """How much the spine's travel differs between levels; 0 if it follows the lungs, and so is no witness."""
    lungs = pair.sides > 0
    left, back = (heights_along(axis, pair.grid) for axis in np.eye(3)[:2])
    left, back = ((values - values[lungs].min()) / (np.ptp(values[lungs]) + 1e-6) for values in (left, back))
    spine = (pair.exhale > _BONE) & pair.covered & (np.abs(left - 0.5) < _SPINE_ACROSS) & (back > _SPINE_BACK)
    rows = (heights_mm // (_ROW_MM * pair.size)).astype(int)
    shared = np.intersect1d(rows[spine], rows[pair.parenchyma])
    if len(shared) < 2:
        return 0.0
    spine_mm, lungs_mm = (
        np.array([np.median(values[index == row]) for row in shared])
        for values, index in ((travel_mm[where], rows[where]) for where in (spine, pair.parenchyma))
    )
    return float(np.ptp(spine_mm)) if np.ptp(lungs_mm - spine_mm) > _APART * np.ptp(lungs_mm) else 0.0
