"""Lung masks to measure with: left and right apart, vessels and fibrosis in, large airways and bowel gas out."""

from __future__ import annotations

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks.outline import outlined
from lungreg.features.lung_masks.segmentation import segment
from lungreg.features.lung_masks.sides import LEFT, RIGHT, sided
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan, as_scan
from lungreg.geometry.volume import Volume

__all__ = ["LEFT", "RIGHT", "lung_masks", "lungs_of", "other_air", "sided", "volume_ml"]


def lungs_of(scan: Scan, mask: Volume | None) -> Volume:
    """The user's mask on the scan's grid, with its sides told apart; without one, `lung_masks(scan)`."""
    if mask is None:
        return lung_masks(scan)
    on_scan = mask if mask.grid.matches(scan.grid) else resample(mask, scan.grid, order="nearest", outside=0)
    return sided(Volume(on_scan.voxels, scan.grid))


def volume_ml(mask: Volume) -> float:
    return int(np.count_nonzero(mask.voxels)) * mask.grid.voxel_ml


def lung_masks(scan: Volume) -> Volume:
    """Segment a CT in HU: `RIGHT` and `LEFT` as uint8, on the scan's grid."""
    scan = as_scan(scan)
    found = segment(scan)
    if found is None:
        name = "the scan" if scan.name == "scan" else scan.name
        raise InputError(f"No lungs were found in {name}. Give a lung mask for it.")
    return outlined(found, scan)


def other_air(scan: Volume) -> Volume | None:
    """The air around the lungs that is not theirs, such as the large airways, on a coarse grid. None without lungs."""
    found = segment(as_scan(scan))
    return Volume(found.other_air, found.sides.grid.scaled(found.size)) if found else None
