"""The work behind the conversions that `Volume` and `Field` offer to users."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError, OutputError
from lungreg.geometry.field import Field
from lungreg.geometry.volume import Volume
from lungreg.io.images import IMAGE_SUFFIXES, grid_of, in_memory, is_image_file, placed, to_sitk, write_volume
from lungreg.io.scans import Source
from lungreg.io.transforms import read_field, write_field
from lungreg.io.volumes import load_volume

if TYPE_CHECKING:
    from nibabel import Nifti1Image
    from nibabel.spatialimages import SpatialImage

_LPS_TO_RAS = np.array([-1, -1, 1, 1], np.float32)


def volume_from(source: Source | SpatialImage) -> Volume:
    return load_volume(source if isinstance(source, str | os.PathLike) else in_memory(source), "the image")


def field_from_file(path: str | os.PathLike[str]) -> Field:
    field = read_field(path)
    return Field(np.require(field.vectors_mm, requirements="W"), field.grid)


def field_from_sitk(source: sitk.Image | sitk.DisplacementFieldTransform) -> Field:
    image = source.GetDisplacementField() if isinstance(source, sitk.DisplacementFieldTransform) else source
    if not isinstance(image, sitk.Image) or (image.GetDimension(), image.GetNumberOfComponentsPerPixel()) != (3, 3):
        raise InputError("A field from SimpleITK must be a 3D image of vectors, or a DisplacementFieldTransform.")
    return Field.from_numpy(np.array(sitk.GetArrayViewFromImage(image), np.float32), grid_of(image, "The field"))


def field_from_nibabel(image: Nifti1Image) -> Field:
    """NIfTI's "displacement vector" is in RAS. Other vectors are as ITK stores them, in LPS."""
    if image.shape[3:] != (1, 3):
        raise InputError(
            f"A field in mm has the shape (i, j, k, 1, 3), not {image.shape}. For one in voxels, use Field.from_voxels."
        )
    vectors_mm = np.array(np.asarray(image.dataobj)[:, :, :, 0].transpose(2, 1, 0, 3), np.float32, order="C")
    if image.header.get_intent()[0] == "displacement vector":
        vectors_mm *= _LPS_TO_RAS[:3]
    return Field.from_numpy(vectors_mm, in_memory(image.slicer[:, :, :, 0, 0], "the field").grid)


def as_sitk(item: Volume | Field) -> sitk.Image:
    if isinstance(item, Volume):
        return to_sitk(item)
    return placed(sitk.GetImageFromArray(item.vectors_mm.astype(float), isVector=True), item.grid)


def as_nibabel(item: Volume | Field) -> Nifti1Image:
    is_field = isinstance(item, Field)
    image = nifti_image(np.array(item).transpose(2, 1, 0, 3)[:, :, :, None] if is_field else np.array(item).T, item)
    image.header.set_intent("vector" if is_field else "none")
    return image


def nifti_image(array: np.ndarray, on: Volume | Field) -> Nifti1Image:
    """An array `[i, j, k, ...]` with the geometry of a volume or field."""
    from nibabel import Nifti1Image  # slow to import

    array, to_ras = array.view(np.uint8) if array.dtype == bool else array, _LPS_TO_RAS[:, None] * on.grid.index_to_mm
    image = Nifti1Image(array, to_ras, dtype=array.dtype)
    image.set_sform(to_ras, "scanner")
    image.set_qform(to_ras, "scanner", update_affine=False)
    image.header.set_xyzt_units("mm")
    return image


def save(item: Volume | Field, path: str | os.PathLike[str]) -> None:
    if isinstance(item, Volume):
        write_volume(item, path)
    elif is_image_file(Path(path)) or Path(path).suffix == ".h5":
        write_field(item, path)
    else:
        raise OutputError(f"Cannot write {path}: the name must end in one of {', '.join(IMAGE_SUFFIXES)}, .h5.")
