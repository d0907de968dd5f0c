"""From the coarse segmentation to a mask on the scan's own voxels."""

from __future__ import annotations

import numpy as np

from lungreg.features.components import components, dilated, eroded
from lungreg.features.lung_masks.segmentation import PLEURA_HU, Segmentation
from lungreg.features.lung_masks.sides import LEFT, RIGHT
from lungreg.geometry.coverage import is_lung_only
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

_VESSEL_SIGMA_MM = 6.0
_SURE = 4


def outlined(found: Segmentation, scan: Scan) -> Volume:
    """Fill in the vessels, and draw the pleura."""
    sides, barred = found.sides, found.other_air
    filled = sides.voxels.copy()
    for side in (RIGHT, LEFT):
        if (lung := Volume(sides.voxels == side, sides.grid)).voxels.any():
            box = lung.bounding_box(_VESSEL_SIGMA_MM)
            added = _with_vessels(lung.voxels[box], sides.grid) & ~barred[box] & (filled[box] == 0)
            filled[box] += added * np.uint8(side)
    inside = filled > 0
    near = np.where(inside, filled, dilated(filled) * ~dilated(barred))
    coarse = sides.grid.scaled(found.size)
    index = scan.grid.to_index(coarse.corners_mm(0.5))
    box = tuple(slice(max(int(low), 0), int(high) + 2) for low, high in zip(index.min(0), index.max(0), strict=True))
    box = box[::-1]

    def on_scan(values: Array) -> Array:
        return resample(Volume(values, coarse), scan.grid.cropped(box), order="nearest", outside=0).voxels

    code = on_scan(near + np.uint8(_SURE) * eroded(inside))
    is_aerated = scan.voxels[box] < (PLEURA_HU if found.pleura_hu is None else on_scan(found.pleura_hu))
    if is_lung_only(scan.voxels):
        is_aerated &= scan.voxels[box] > AIR_HU
    voxels = np.zeros(scan.grid.shape, np.uint8)
    voxels[box] = (code & (_SURE - 1)) * ((code >= _SURE) | is_aerated)
    if scan.coverage:
        voxels[box] *= scan.coverage.voxels[box]
    return Volume(voxels, scan.grid)


def _with_vessels(lung: Array, grid: Grid) -> Array:
    """One lung with what it surrounds on most sides (vessels), or on all (a tumour)."""
    closed = eroded(eroded(dilated(dilated(np.pad(lung, 2)))))[2:-2, 2:-2, 2:-2]
    closed = closed | (gaussian(closed, _VESSEL_SIGMA_MM / grid.spacing_mm[::-1]) > 0.6)
    return components(np.pad(~closed, 1, constant_values=True))[0][1:-1, 1:-1, 1:-1] != 1
