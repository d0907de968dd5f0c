"""Transform files in ITK's sense: `TransformPoint` takes a point of the fixed scan to the moving scan."""

from __future__ import annotations

import os
import threading
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.io.dicom.files import is_dicom
from lungreg.io.disk import room_for
from lungreg.io.files import describe, existing_file, itk_name
from lungreg.io.images import (
    grid_of,
    is_image_file,
    itk_cause,
    placed,
    read_header,
    read_voxels,
    write_image,
)
from lungreg.io.output import output_file

_HDF5 = threading.Lock()  # the library is built without thread safety
_NAME = "the transform"


def write_field(field: Field, path: str | os.PathLike[str]) -> None:
    """Write an ITK displacement field transform (`.h5`), or an image of LPS vectors if the suffix is an image's."""
    if is_image_file(Path(path)):
        write_image(_vector_image(field, np.float32), path)
        return
    transform = sitk.DisplacementFieldTransform(_vector_image(field, np.float64))
    with output_file(path) as file, itk_name(file) as name, _HDF5, room_for(file, 2 * field.vectors_mm.nbytes):
        try:
            sitk.WriteTransform(transform, name)
        except RuntimeError as error:
            raise OSError(itk_cause(error)) from error


def read_field(path: str | os.PathLike[str]) -> Field:
    """Read a displacement field, such as `write_field` wrote, on its own grid."""
    found = _read(path)
    if not isinstance(found, Field):
        raise InputError(f"{describe(_NAME, Path(path))} is a {found.GetName()}, not a displacement field.")
    return found


def read_transform(path: str | os.PathLike[str], grid: Grid) -> Field:
    """Read any tool's ITK transform (linear, B-spline, field, composite) or vector image as a field on `grid`."""
    found = _read(path)
    if isinstance(found, Field):
        if not found.grid.contains(grid.respaced(grid.size * grid.spacing_mm / 16).points_mm()).any():
            raise InputError(f"{describe(_NAME, Path(path))} does not lie over the scan. Is it from another pair?")
        from lungreg.geometry.field_algebra import field_on  # loads numba, which reading alone does not need

        return field_on(found, grid)
    geometry = grid.size.tolist(), grid.origin_mm.tolist(), grid.spacing_mm.tolist(), grid.direction.ravel().tolist()
    image = sitk.TransformToDisplacementField(found, sitk.sitkVectorFloat32, *geometry)
    return _finite(Field(sitk.GetArrayFromImage(image), grid), describe(_NAME, Path(path)))


def is_dicom_transform(path: str | os.PathLike[str]) -> bool:
    file = Path(path).expanduser()
    return not is_image_file(file) and is_dicom(file)


def _vector_image(field: Field, dtype: type) -> sitk.Image:
    return placed(sitk.GetImageFromArray(field.vectors_mm.astype(dtype, copy=False), isVector=True), field.grid)


def _finite(field: Field, what: str) -> Field:
    if not np.isfinite(field.vectors_mm).all():
        raise InputError(f"{what} holds displacements that are not numbers.")
    return field


def _read(path: str | os.PathLike[str]) -> Field | sitk.Transform:
    file = existing_file(path, _NAME)
    what = describe(_NAME, file)
    if is_image_file(file):
        header = read_header(file, _NAME)
        if header.frames == 3:
            raise InputError(f"{what} is a 4D image, which does not say in what frame and unit its vectors are.")
        if (header.frames, header.components) != (1, 3):
            raise InputError(f"{what} is an image with {header.components} values in each voxel; a field has 3.")
        return _finite(Field(read_voxels(header)[0], header.grid), what)
    try:
        with itk_name(file) as name, _HDF5:
            transform = sitk.ReadTransform(name).Downcast()
    except RuntimeError as error:
        if "Inverse" in str(error):
            raise InputError(f"{what} is stored as an inverse. In Slicer, convert it to a grid transform.") from error
        raise InputError(
            f"{what} is damaged, or is neither an ITK transform (.h5, .tfm, .mat) nor a displacement image. "
            "For elastix, give the field that `transformix -def all` writes."
        ) from error
    if transform.GetDimension() != 3:
        raise InputError(f"{what} is {transform.GetDimension()}D; a 3D one is needed.")
    if isinstance(transform, sitk.CompositeTransform) and transform.GetNumberOfTransforms() == 1:
        transform = transform.GetNthTransform(0).Downcast()
    if not isinstance(transform, sitk.DisplacementFieldTransform):
        return transform
    image = transform.GetDisplacementField()
    return _finite(Field(sitk.GetArrayViewFromImage(image), grid_of(image, what)), what)
