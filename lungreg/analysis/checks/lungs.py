"""One scan as the checks see it: a coarse copy around its lungs, which keeps them quick."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.features.lung_masks.sides import even_sample_mm
from lungreg.features.subject_size import subject_size
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample, sample
from lungreg.geometry.scan import Scan, as_scan
from lungreg.geometry.volume import Volume

SOLID_HU, AERATED_HU = -200, -500
VOXEL_MM = 3.0

_MARGIN_MM = 12.0
_LUNG_HU = (-870, -550)


@dataclass(frozen=True, eq=False)
class Lungs:
    """Pixels are about 3 mm in an adult. Slices are kept as they are, unless they are thin."""

    scan: Scan
    mask: Volume
    size: float
    """The subject's, relative to an adult."""
    hu: Volume
    share: Volume
    """How much of each voxel is lung."""
    inside: Array

    @classmethod
    def of(cls, scan: Volume, mask: Volume, size: float | None = None, also_mm: Array | None = None) -> Lungs:
        """`also_mm` are points to take in beside the mask: where the other scan has lung."""
        size = size or subject_size(mask)
        part = mask.cropped(mask.bounding_box(_MARGIN_MM * size))
        index = scan.grid.to_index(part.grid.corners_mm(0.5))
        if also_mm is not None:
            index = np.vstack([index, scan.grid.to_index(also_mm)])
        low = np.clip(np.floor(index.min(axis=0)), 0, scan.grid.size - 2)
        high = np.clip(np.ceil(index.max(axis=0)), low + 1, scan.grid.size - 1)
        steps = np.maximum(VOXEL_MM * size / scan.grid.spacing_mm, 1)
        across_slices = np.abs(scan.grid.direction[2]).argmax()
        steps[across_slices] = np.floor(steps[across_slices] + 0.1)
        counts = np.maximum((high - low) // steps + 1, 2)
        grid = Grid(counts[::-1], scan.grid.spacing_mm * steps, scan.grid.to_mm(low), scan.grid.direction)
        share = resample(Volume((part.voxels > 0).view(np.uint8), part.grid), grid, outside=0)
        scan, hu, inside = as_scan(scan), regrid(scan, grid), share.voxels > 0.5
        if not scan.is_hu and inside.any():  # the lungs get the values that they have in CT
            low, high = np.percentile(hu.voxels[inside], (10, 90)).tolist()
            hu = Volume((hu.voxels - low) * ((_LUNG_HU[1] - _LUNG_HU[0]) / max(high - low, 1)) + _LUNG_HU[0], grid)
        return cls(scan, part, size, hu, share, inside)

    @cached_property
    def points_mm(self) -> Array:
        """An even sample of the lungs."""
        return even_sample_mm(self.mask)

    @cached_property
    def sides(self) -> Array:
        """The mask's value at each of the points; 0 for a few at its edge."""
        return sample(self.mask, self.points_mm, order="nearest")

    def around(self, volume: Volume, points_mm: Array) -> Array:
        """The values at each point and a coarse voxel away on its six sides, as rows."""
        steps_mm = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]) * VOXEL_MM * self.size
        return sample(volume, points_mm[:, None] + steps_mm)

    def place(self, point_mm: Array) -> str:
        """Words for where a point lies, such as "at the lower left back"."""
        low, high = np.percentile(self.points_mm, (2, 98), axis=0)
        left, back, up = np.digitize((point_mm - low) / np.maximum(high - low, self.size), (0.38, 0.62))
        words = ("lower", "", "upper")[up], ("right", "", "left")[left], ("front", "", "back")[back]
        if words[0] and not any(words[1:]):
            return "at the apex" if up else "at the base"
        return "at the " + (" ".join(filter(None, words)) or "middle")
