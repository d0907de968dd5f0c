"""The parametric response map (PRM) of a COPD pair, from plain HU. Galbán et al. (2012), doi:10.1038/nm.2971."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.regions.sums import Regions
from lungreg.analysis.table import Column
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import as_scan
from lungreg.geometry.segment import pasted
from lungreg.geometry.smoothing import box_mean
from lungreg.geometry.volume import Volume
from lungreg.settings.copd import CopdSettings

NORMAL, SMALL_AIRWAYS, EMPHYSEMA, UNCLASSIFIED = 1, 2, 3, 4
CLASSES = {
    NORMAL: ("Normal", (0.20, 0.65, 0.30)),
    SMALL_AIRWAYS: ("Small airways", (0.95, 0.85, 0.15)),
    EMPHYSEMA: ("Emphysema", (0.85, 0.15, 0.15)),
    UNCLASSIFIED: ("Unclassified", (0.60, 0.55, 0.75)),
}
SHARES = {
    value: Column(f"{key}_percent", label, "%", help=f"PRM {label}: the share of exhale lung {rule}.")
    for value, key, label, rule in (
        (NORMAL, "normal", "Normal", "at or above both thresholds"),
        (SMALL_AIRWAYS, "small_airways", "fSAD", "below the exhale threshold only"),
        (EMPHYSEMA, "emphysema", "Emphysema", "below both thresholds"),
        (UNCLASSIFIED, "unclassified", "Unclassified", "below the inhale threshold only, or outside the inhale scan"),
    )
}
_NOT_SCANNED = 2
_BY_VERDICTS = np.array([NORMAL, SMALL_AIRWAYS, UNCLASSIFIED, EMPHYSEMA, UNCLASSIFIED, UNCLASSIFIED], np.uint8)


def response_map(
    exhale: Volume, inhale: Volume, forward: Field, exhale_lungs: Volume, settings: CopdSettings
) -> Volume:
    """The class of each exhale lung voxel. Where the inhale scan has no data, it is unclassified."""
    width = settings.prm_filter_voxels
    box = exhale_lungs.bounding_box(width // 2 * exhale.grid.spacing_mm.max())
    trapped = _median_below(exhale.voxels[box], settings.prm_exhale_hu, width)
    empty = _median_below(inhale.voxels, settings.prm_inhale_hu, width)
    if coverage := as_scan(inhale).coverage:
        empty[coverage.voxels == 0] = _NOT_SCANNED
    # Nearest, since interpolation would narrow the noise and so lower the share under a threshold.
    warped = resample(
        Volume(empty, inhale.grid), exhale.grid.cropped(box), forward, order="nearest", outside=_NOT_SCANNED
    )
    classes = _BY_VERDICTS[trapped + 2 * warped.voxels] * (exhale_lungs.voxels[box] != 0)
    return Volume(pasted(classes, box, exhale.grid), exhale.grid)


def response_shares(response: Volume, regions: Regions) -> dict[Column, Array]:
    counts = regions.histograms(regions.values(response), len(SHARES) + 1)
    return {column: 100 * regions.per_voxel(counts[:, value]) for value, column in SHARES.items()}


def _median_below(hu: Array, threshold_hu: float, width: int) -> Array:
    """1 where a cube's median is below the threshold. That is where most of its voxels are, so nothing is sorted."""
    below = (hu < threshold_hu).view(np.uint8)
    return below if width == 1 else (box_mean(below, width // 2) > 0.5).view(np.uint8)
