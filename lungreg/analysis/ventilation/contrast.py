"""Contrast agent in one scan of a pair, which makes their densities incomparable.

One scan is interpolated and the other is not, and they may differ in kernel and noise. So single voxels are never
compared: only blurred ones, and masses, which no blur changes.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from lungreg.analysis.ventilation.pair import VESSEL_HU, Matched
from lungreg.features.components import dilated
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import regrid
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

type Phase = Literal["exhale", "inhale"]

_COARSE_MM = 4.0
_BLUR_VOXELS = 0.8
_PLAIN_TISSUE_HU = (-30, 110)
_ENHANCEMENT_HU = 60
_BLOOD_POOL_ML = 100  # the heart's chambers and great vessels hold several times this
_BRIGHTEST_SHARE = 0.003
_ENHANCED_VESSEL_HU = 150
_HEAVIER_VESSELS = 1.05


def enhanced_phase(pair: Matched, stated: tuple[bool | None, bool | None] = (None, None)) -> Phase | None:
    """The scan that has contrast agent, or much more of it than the other.

    `stated` is whether the DICOM headers of exhale and inhale name an agent. Headers are often copied from a protocol
    or left empty, so an enhanced heart outweighs them.
    """
    if found := _by_blood_pool(pair):
        return found
    if stated in ((True, False), (False, True)):
        return "exhale" if stated[0] else "inhale"
    return None if all(stated) else _by_lung_vessels(pair)


def _hu(tissue: Array) -> Array:
    return (1 - tissue) * AIR_HU


def _by_blood_pool(pair: Matched) -> Phase | None:
    grid = pair.grid.respaced(np.maximum(pair.grid.spacing_mm, _COARSE_MM * pair.size))
    exhale, inhale, covered = (
        gaussian(regrid(Volume(values, pair.grid), grid).voxels, _BLUR_VOXELS)
        for values in (pair.exhale, pair.inhale, pair.covered)
    )
    darker, gain = _hu(np.minimum(exhale, inhale)), _hu(inhale) - _hu(exhale)
    gain = gain[(covered > 0.99) & (darker > _PLAIN_TISSUE_HU[0]) & (darker < _PLAIN_TISSUE_HU[1])]
    # Misplaced ribs brighten as much as they darken.
    pool_ml = (np.count_nonzero(gain > _ENHANCEMENT_HU) - np.count_nonzero(gain < -_ENHANCEMENT_HU)) * grid.voxel_ml
    if abs(pool_ml) > _BLOOD_POOL_ML * pair.size**3:
        return "inhale" if pool_ml > 0 else "exhale"
    return None


def _by_lung_vessels(pair: Matched) -> Phase | None:
    """For scans that show too little of the heart. The large vessels must be both brighter and heavier."""
    deep = pair.deep & pair.covered
    if not deep.any():
        return None
    before, after = (_hu(np.quantile(tissue[deep], 1 - _BRIGHTEST_SHARE)) for tissue in (pair.exhale, pair.inhale))
    if abs(after - before) < _ENHANCED_VESSEL_HU or not min(before, after) < _PLAIN_TISSUE_HU[1] < max(before, after):
        return None
    around = dilated(dilated(deep & (_hu(np.minimum(pair.exhale, pair.inhale)) > VESSEL_HU))) & deep
    exhale, inhale = pair.exhale[around].sum(dtype=float), pair.inhale[around]
    # A vessel may widen with the lung around it, or not at all. Neither must explain the difference.
    if after > before:
        return "inhale" if inhale.sum(dtype=float) > _HEAVIER_VESSELS * exhale else None
    return "exhale" if exhale > _HEAVIER_VESSELS * (inhale * pair.jacobian[around]).sum(dtype=float) else None
