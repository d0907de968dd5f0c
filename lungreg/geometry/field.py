"""Displacement fields, and the pair of them that a registration gives."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid

if TYPE_CHECKING:
    import SimpleITK as sitk
    from nibabel import Nifti1Image


@dataclass(frozen=True, eq=False)
class Field:
    """The map `x -> x + u(x)`, with `u` given as `vectors_mm[k, j, i, (l, p, s)]`, float32.

    `u` is linear between grid points and continues its edge value beyond them.
    """

    vectors_mm: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.vectors_mm.shape != (*self.grid.shape, 3):
            raise ValueError(f"Vectors of shape {self.vectors_mm.shape} do not fit a grid of shape {self.grid.shape}.")
        object.__setattr__(self, "vectors_mm", np.ascontiguousarray(self.vectors_mm, np.float32))

    @classmethod
    def identity(cls, grid: Grid) -> Field:
        return cls(np.zeros((*grid.shape, 3), np.float32), grid)

    def scaled(self, factor: float) -> Field:
        return Field(self.vectors_mm * np.float32(factor), self.grid)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.vectors_mm, dtype, copy=copy)

    @staticmethod
    def from_numpy(array: ArrayLike, grid: Grid) -> Field:
        """An array `[k, j, i, (l, p, s)]` in mm, on a grid."""
        return Field(_vectors(array, grid.shape, "[k, j, i, 3]"), grid)

    @staticmethod
    def from_voxels(array: ArrayLike, grid: Grid, other: Grid | None = None) -> Field:
        """The inverse of `to_voxels`."""
        other, steps = other or grid, _vectors(array, grid.shape[::-1], "[i, j, k, 3]").transpose(2, 1, 0, 3)
        vectors_mm = np.empty(steps.shape, np.float32)
        for k, plane in enumerate(steps):
            index = _plane_indices(grid, k)
            vectors_mm[k] = other.to_mm(index + plane) - grid.to_mm(index)
        return Field(vectors_mm, grid)

    @staticmethod
    def from_sitk(image: sitk.Image | sitk.DisplacementFieldTransform) -> Field:
        from lungreg.io.exchange import field_from_sitk

        return field_from_sitk(image)

    @staticmethod
    def from_nibabel(image: Nifti1Image) -> Field:
        """A vector image `[i, j, k, 1, 3]` in mm, as ITK and ANTs write it."""
        from lungreg.io.exchange import field_from_nibabel

        return field_from_nibabel(image)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Field:
        """A vector image in mm, or an ITK displacement field transform."""
        from lungreg.io.exchange import field_from_file

        return field_from_file(path)

    def to_numpy(self) -> Array:
        """A copy of the vectors, `[k, j, i, (l, p, s)]` in mm."""
        return self.vectors_mm.copy()

    def to_voxels(self, other: Grid | None = None) -> Array:
        """Learn2Reg's form, `[i, j, k, (i, j, k)]`: a voxel's index in the `other` scan, less its index here."""
        other, steps = other or self.grid, np.empty_like(self.vectors_mm)
        for k, plane_mm in enumerate(self.vectors_mm):
            index = _plane_indices(self.grid, k)
            steps[k] = other.to_index(self.grid.to_mm(index) + plane_mm) - index
        return steps.transpose(2, 1, 0, 3)

    def to_sitk(self) -> sitk.Image:
        """An image of float64 vectors, as `SimpleITK.DisplacementFieldTransform` takes it."""
        from lungreg.io.exchange import as_sitk

        return as_sitk(self)

    def to_nibabel(self) -> Nifti1Image:
        """A vector image `[i, j, k, 1, 3]` in LPS mm, as ITK and ANTs read it."""
        from lungreg.io.exchange import as_nibabel

        return as_nibabel(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a vector image (NRRD, NIfTI, MetaImage) or an ITK transform (`.h5`), as the suffix says."""
        from lungreg.io.exchange import save

        save(self, path)


@dataclass(frozen=True, eq=False)
class Motion:
    """Both directions of a registration, named by how they move points.

    `forward` lies over the fixed scan and takes a fixed point to its place in the moving scan. It therefore
    resamples the moving scan onto the fixed one, and is what `moving_to_fixed.h5` holds. `backward` is its inverse.
    """

    forward: Field
    backward: Field

    def swapped(self) -> Motion:
        return Motion(self.backward, self.forward)


def _vectors(array: ArrayLike, shape: tuple[int, ...], order: str) -> Array:
    if (vectors := np.asarray(array)).shape != (*shape, 3):
        raise InputError(f"The field has the shape {vectors.shape}, but its scan needs {(*shape, 3)}, as {order}.")
    if vectors.dtype.kind not in "iuf" or not np.isfinite(vectors).all():
        raise InputError("The field holds displacements that are not numbers.")
    return vectors


def _plane_indices(grid: Grid, k: int) -> Array:
    """`[j, i, (i, j, k)]`. A whole scan's would take more memory than its field."""
    j, i = np.indices(grid.shape[1:], float)
    return np.stack([i, j, np.full_like(i, k)], axis=-1)
