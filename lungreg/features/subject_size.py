"""How large a subject is beside an adult. Every length in millimetres that was chosen for adults is scaled by it."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume

_ADULT_MM = np.array([235.0, 155.0, 195.0])  # the lungs from side to side, from front to back, and in height
_SMALLEST_ADULT = 0.7
_SAMPLES = 48  # along each axis of the mask's box


def subject_size(*lungs: Volume) -> float:
    """From the lung masks of one subject: exactly 1 for an adult, about 0.35 for an infant and 0.07 for a mouse.

    Each extent of each mask is a lower bound, as a lung may be cut off or missing, so the largest decides.
    """
    return _rounded(max(_relative_extent(mask) for mask in lungs))


def largest_size_within(grid: Grid) -> float:
    """The size of a subject whose lungs would just fill a scan."""
    return _rounded(float((np.ptp(grid.corners_mm(0.5), axis=0) / _ADULT_MM).max()))


def _rounded(size: float) -> float:
    return 1.0 if size >= _SMALLEST_ADULT else float(f"{size:.2g}")


def _relative_extent(mask: Volume) -> float:
    box = mask.bounding_box()
    sample = mask.cropped(tuple(slice(part.start, part.stop, (part.stop - part.start) // _SAMPLES + 1) for part in box))
    points_mm = sample.grid.points_mm(sample.voxels)
    if len(points_mm) == 0:
        points_mm = sample.grid.corners_mm()
    low, high = np.percentile(points_mm, (0.5, 99.5), axis=0)
    return float((np.maximum(high - low, mask.grid.spacing_mm.min()) / _ADULT_MM).max())
