"""An array with its geometry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, Box, Grid


@dataclass(frozen=True, eq=False)
class Volume:
    """Scalar `voxels[k, j, i]` on a grid."""

    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"Voxels of shape {self.voxels.shape} do not fit a grid of shape {self.grid.shape}.")

    def cropped(self, box: Box) -> Volume:
        return Volume(np.ascontiguousarray(self.voxels[box]), self.grid.cropped(box))

    def bounding_box(self, margin_mm: float = 0.0) -> Box:
        """The box around the voxels that are not zero, of which there must be one."""
        plane = np.asarray(self.voxels.any(axis=0))
        profiles = self.voxels.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)
        margins = np.ceil(margin_mm / self.grid.spacing_mm[::-1]).astype(int)
        ends = [np.flatnonzero(profile)[[0, -1]] for profile in profiles]
        return tuple(
            slice(int(max(first - margin, 0)), int(min(last + 1 + margin, count)))
            for (first, last), margin, count in zip(ends, margins, self.grid.shape, strict=True)
        )
