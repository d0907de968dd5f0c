"""An array with its geometry."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Box, Grid

if TYPE_CHECKING:
    import SimpleITK as sitk
    from nibabel import Nifti1Image
    from nibabel.spatialimages import SpatialImage


@dataclass(frozen=True, eq=False)
class Volume:
    """Scalar `voxels[k, j, i]` on a grid."""

    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"Voxels of shape {self.voxels.shape} do not fit a grid of shape {self.grid.shape}.")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.voxels, dtype, copy=copy)

    @staticmethod
    def from_numpy(array: ArrayLike, grid: Grid) -> Volume:
        """An array `[k, j, i]` on a grid, such as another volume's."""
        if (voxels := np.asarray(array)).shape != grid.shape:
            raise InputError(f"The array has the shape {voxels.shape}, but the grid needs {grid.shape}, as [k, j, i].")
        return Volume(np.ascontiguousarray(voxels), grid)

    @staticmethod
    def from_sitk(image: sitk.Image) -> Volume:
        from lungreg.io.exchange import volume_from

        return volume_from(image)

    @staticmethod
    def from_nibabel(image: SpatialImage) -> Volume:
        from lungreg.io.exchange import volume_from

        return volume_from(image)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Volume:
        """An image file or a DICOM series, with its values as they are."""
        from lungreg.io.exchange import volume_from

        return volume_from(path)

    def to_numpy(self) -> Array:
        """A copy of the voxels, `[k, j, i]`."""
        return self.voxels.copy()

    def to_sitk(self) -> sitk.Image:
        from lungreg.io.exchange import as_sitk

        return as_sitk(self)

    def to_nibabel(self) -> Nifti1Image:
        """With the array as `[i, j, k]` and the affine in RAS, as nibabel has them."""
        from lungreg.io.exchange import as_nibabel

        return as_nibabel(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write NRRD, NIfTI or MetaImage, as the suffix says."""
        from lungreg.io.exchange import save

        save(self, path)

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
