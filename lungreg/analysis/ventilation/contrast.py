"""Contrast agent in one scan of a pair, which makes their densities incomparable."""

from __future__ import annotations

from typing import Literal

import numpy as np

from lungreg.analysis.ventilation.pair import Matched
from lungreg.geometry.scan import AIR_HU

_PLAIN_TISSUE_HU = (-30, 110)
_ENHANCEMENT_HU = 60
_BLOOD_POOL_ML = 120  # the heart's chambers and great vessels hold several times this
_BRIGHTEST_SHARE = 0.003
_ENHANCED_VESSEL_HU = 150


def enhanced_phase(pair: Matched) -> Literal["exhale", "inhale"] | None:
    """The scan in which the heart and great vessels, or the lungs' own vessels, are much brighter than in the other."""
    exhale, inhale = ((1 - tissue) * AIR_HU for tissue in (pair.exhale, pair.inhale))
    darker, gain = np.minimum(exhale, inhale), inhale - exhale
    gain = gain[pair.covered & (darker > _PLAIN_TISSUE_HU[0]) & (darker < _PLAIN_TISSUE_HU[1])]
    # Noise and misplaced ribs brighten as much as they darken.
    pool_ml = (
        np.count_nonzero(gain > _ENHANCEMENT_HU) - np.count_nonzero(gain < -_ENHANCEMENT_HU)
    ) * pair.grid.voxel_ml
    if abs(pool_ml) > _BLOOD_POOL_ML:
        return "inhale" if pool_ml > 0 else "exhale"
    deep = pair.deep & pair.covered
    if not deep.any():
        return None
    before, after = (np.quantile(hu[deep], 1 - _BRIGHTEST_SHARE) for hu in (exhale, inhale))
    if abs(after - before) > _ENHANCED_VESSEL_HU and max(before, after) > _PLAIN_TISSUE_HU[1]:
        return "inhale" if after > before else "exhale"
    return None
