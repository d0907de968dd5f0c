"""The way to and from SimpleITK: its images and its errors."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.images.header import check_scalar
from lungreg.io.images.limits import check_grid


def to_sitk(volume: Volume) -> sitk.Image:
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    return placed(sitk.GetImageFromArray(voxels.astype(voxels.dtype.newbyteorder("="), copy=False)), volume.grid)


def from_sitk(image: sitk.Image, name: str = "the image") -> Volume:
    """A copy of a 3D scalar image."""
    grid = grid_of(image, describe(name))
    check_scalar(math.prod(image.GetSize()[3:]), image.GetNumberOfComponentsPerPixel(), describe(name))
    return Volume(sitk.GetArrayFromImage(image).reshape(grid.shape), grid)


def placed(image: sitk.Image, grid: Grid) -> sitk.Image:
    """Give `image` the geometry of `grid`."""
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def grid_of(image: sitk.Image | sitk.ImageFileReader, what: str) -> Grid:
    """The checked grid of the first three axes."""
    axes = image.GetDimension()
    if axes < 3:
        raise InputError(f"{what} is a 2D image; a 3D one is needed.")
    spacing_mm = np.array(image.GetSpacing()[:3])
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3] * np.sign(spacing_mm)
    grid = Grid(image.GetSize()[2::-1], np.abs(spacing_mm), image.GetOrigin()[:3], direction)
    check_grid(grid, what)
    return grid


class _Buffer:
    """Lends an image's memory to NumPy for writing, and keeps the image alive as long as the array."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def adopted(image: sitk.Image) -> Array:
    """The voxels of an image that nobody else holds, without a copy."""
    return np.asarray(_Buffer(image))


def itk_cause(error: Exception) -> str:
    """The last line of an ITK error, which holds the cause, without addresses and function names."""
    line = str(error).strip().splitlines()[-1]
    return re.sub(r"^.*(ERROR: (\w+ ?\(\w+\): )?|\[nrrd\] \w+: )", "", line).strip().rstrip(".")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a failure of ITK to read a file into an `InputError`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or re.search("allocate memory|bad_alloc", str(error)):
            raise InputError(f"{what} does not fit into the memory that is free.") from error
        if "Unable to determine ImageIO" in str(error):
            raise InputError(f"{what} is damaged, or is not a NRRD, NIfTI, MetaImage or DICOM image.") from error
        raise InputError(f"{what} is truncated or damaged: {itk_cause(error)}.") from error
