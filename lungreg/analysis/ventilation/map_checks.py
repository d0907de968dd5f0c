"""The checks of a map itself, as apart from those of the registration. docs/ventilation.md explains each limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_most
from lungreg.analysis.ventilation.consensus import Witnesses
from lungreg.analysis.ventilation.slices import Slices, heights_along

MAP_CHECKS = BALANCE, BANDS, AGREEMENT = "Volume balance", "Bands", "Motion and density"

MOST_BANDS = 0.3
MOST_CONTRADICTION = {0.0: 0.05, 0.25: 0.35}
"""By the correlation: lung whose two maps have nothing in common may differ in less of it."""
_IMBALANCE_OF_BREATH, _IMBALANCE_OF_LUNGS = 0.3, 0.03  # the second is what two masks may differ by unaided
_RANKED_VOXELS = 20_000
_SLICE_MM = 4.0
_LEAST_LEVEL = 0.05


@dataclass(frozen=True)
class Consistency:
    """How far motion and density tell one story. Differences are shares of the lungs' mean volume change."""

    correlation: float
    """Of the ranks of their two maps."""
    contradicted: float
    """The share of the lungs in which they differ by more than that mean."""
    bands: float
    """The root mean square of the part of the difference that whole slices share."""

    @classmethod
    def of(cls, lungs: Sequence[Witnesses], slices: Slices) -> Consistency:
        parts = []
        for part in lungs:
            used = part.lung.readable > part.lung.readable.max() / 2
            arrays = part.means.by_motion, part.means.by_density, part.disagreement
            parts.append([array[used] for array in (*arrays, heights_along(slices.exhale_normal, part.lung.grid))])
        motion, density, gap, heights_mm = map(np.concatenate, zip(*parts, strict=True))
        ranks = [values[:: len(values) // _RANKED_VOXELS + 1].argsort().argsort() for values in (motion, density)]
        gap = (gap - gap.mean()) / max(lungs[0].level, _LEAST_LEVEL)
        rows = ((heights_mm - heights_mm.min()) / (_SLICE_MM * lungs[0].lung.size) + 0.25).astype(int)
        shared = (np.bincount(rows, gap) / np.maximum(np.bincount(rows), 1))[rows]
        correlation = float(np.corrcoef(np.stack(ranks)).flat[1]) if len(gap) > 2 else 0.0
        return cls(correlation, float(np.mean(np.abs(gap) > 1)), float(shared.std()))


def check_balance(exhale_ml: float, inhale_ml: float, jacobian_sum_ml: float, masks: str = "the masks") -> Check:
    """Whether the motion accounts for the change in the lungs' volume. It sets the level of every map."""
    breath_ml = inhale_ml - exhale_ml
    miss_ml = abs(jacobian_sum_ml - breath_ml)
    limit_ml = max(_IMBALANCE_OF_BREATH * breath_ml, _IMBALANCE_OF_LUNGS * exhale_ml)
    finding = f"The lungs gain {format_ml(breath_ml)} ml by {masks} and {format_ml(jacobian_sum_ml)} ml by the motion."
    return at_most(BALANCE, miss_ml, limit_ml, finding, "The motion or one of the masks is wrong.", unit="ml")


def check_bands(consistency: Consistency, may_have_slabs: bool) -> Check:
    """A band of true ventilation, such as two dead bases, shows in motion and density alike. A slab's does not."""
    if not may_have_slabs:
        return Check(
            BANDS, "not assessed", "The breath is too deep, or the densities too unlike, for phases of a 4DCT."
        )
    finding = f"Slice by slice, motion and density differ by {consistency.bands:.0%} of the mean ventilation."
    return at_most(
        BANDS, consistency.bands, MOST_BANDS, finding, "The map has bands that come from the scanner's slabs.", unit="%"
    )


def check_agreement(consistency: Consistency, reads_density: bool) -> Check:
    """Evenly ventilated lungs give no correlation to speak of, so a low one fails only with a large difference."""
    finding = (
        f"Motion and density rank the lung alike at {consistency.correlation:.2f}, and differ by more than the mean "
        f"ventilation in {consistency.contradicted:.0%} of it."
    )
    if not reads_density:
        return Check(AGREEMENT, "not assessed", f"{finding} This map does not rest on the densities.")
    failure = "They contradict each other: the densities are not comparable, or the registration is wrong."
    limit = np.interp(consistency.correlation, list(MOST_CONTRADICTION), list(MOST_CONTRADICTION.values()))
    return at_most(AGREEMENT, consistency.contradicted, float(limit), finding, failure, unit="%")


def format_ml(volume_ml: float) -> str:
    """In whole millilitres, or to two digits for a small animal."""
    return f"{volume_ml:.0f}" if abs(volume_ml) >= 10 else f"{volume_ml:.2g}"
