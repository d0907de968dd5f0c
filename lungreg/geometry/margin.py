"""A mask grown by a margin, as planning systems grow a target."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.resample import resample
from lungreg.geometry.segment import pasted
from lungreg.geometry.volume import Volume

_FINEST_MM = 0.5
_MOST_POINTS = 4_000_000


def with_margin(mask: Volume, margin_mm: float) -> Volume:
    """The voxels whose centres lie within the margin of the mask's surface.

    That surface is found on a fine grid: measured from voxel centres, 5 mm would add one slice of 3 mm, and not two.
    """
    from scipy.ndimage import distance_transform_edt

    box = mask.bounding_box(margin_mm + mask.grid.spacing_mm.max())
    part = Volume((mask.voxels[box] != 0).view(np.uint8), mask.grid.cropped(box))
    fine_mm = max(_FINEST_MM, (1000 * part.grid.voxel_ml * part.voxels.size / _MOST_POINTS) ** (1 / 3))
    fine = part.grid.respaced(fine_mm)
    inside = resample(part, fine).voxels >= 0.5
    distances_mm = Volume(distance_transform_edt(~inside, fine_mm).astype(np.float32), fine)
    grown = (resample(distances_mm, part.grid).voxels <= margin_mm) & inside.any()
    return Volume(pasted((grown | (part.voxels != 0)).view(np.uint8), box, mask.grid), mask.grid)
