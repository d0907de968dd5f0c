"""Contrast agent in one scan of a pair, which makes their densities incomparable.

One scan is interpolated and the other is not, and they may differ in kernel and noise. So single voxels are never
compared: only blurred ones, and masses, which no blur changes.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from lungreg.analysis.ventilation.pair import LEAST_TISSUE, VESSEL_HU, Matched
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
_FAT_HU = (-200, -40)
_ENHANCEMENT_HU = 60
_BLOOD_POOL_ML = 80  # the heart's chambers and great vessels hold several times this
_BRIGHTEST_SHARE = 0.003
_ENHANCED_VESSEL_HU = 150
_HEAVIER_VESSELS = 0.2
_HALO_VOXELS = 4  # holds all that a kernel moves into or out of a vessel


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
    fat, plain = ((covered > 0.99) & (darker > low) & (darker < high) for low, high in (_FAT_HU, _PLAIN_TISSUE_HU))
    if fat.any() and abs(np.median(gain[fat])) > _ENHANCEMENT_HU / 2:  # fat takes up no agent: the calibrations differ
        return None
    # The edge of what is bright in both scans is never registered exactly.
    gain = gain[plain & ~dilated(dilated(darker > _PLAIN_TISSUE_HU[1]))]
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
    around = vessels = deep & (_hu(np.minimum(pair.exhale, pair.inhale)) > VESSEL_HU)
    for _ in range(_HALO_VOXELS):
        around = dilated(around) & deep
    rest, inhale = deep & ~around, pair.inhale * pair.jacobian
    if not vessels.any() or not rest.any():
        return None
    blood = inhale[rest].mean(dtype=float) / max(pair.exhale[rest].mean(dtype=float), LEAST_TISSUE)
    gained = inhale[around].sum(dtype=float) / max(blood, 0.5) - pair.exhale[around].sum(dtype=float)
    if gained * np.sign(after - before) < _HEAVIER_VESSELS * pair.exhale[vessels].sum(dtype=float):
        return None
    return "inhale" if after > before else "exhale"
