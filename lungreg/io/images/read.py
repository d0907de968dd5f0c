"""Image files and images in memory, as volumes."""

from __future__ import annotations

import os
import sys

import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe, existing_file
from lungreg.io.images.header import ImageHeader, check_scalar, is_nifti
from lungreg.io.images.itk_files import itk_header
from lungreg.io.images.limits import check_frames
from lungreg.io.images.simple_itk import from_sitk, reading


def read_header(path: str | os.PathLike[str], name: str = "the image") -> ImageHeader:
    """Read and check a file's header, but none of its voxels."""
    file = existing_file(path, name)
    what = describe(name, file)
    if is_nifti(file):
        from lungreg.io.images.nifti import nifti_header  # nibabel is slow to import

        header = nifti_header(file, what)
    else:
        header = itk_header(file, what)
    check_frames(header.grid, header.frames * header.components, what)
    return header


def read_voxels(header: ImageHeader) -> Array:
    """The file's values as `[frame, k, j, i, component]`."""
    with reading(header.what):
        return header.read()


def read_volume(path: str | os.PathLike[str], name: str = "the image") -> Volume:
    """Read a 3D scalar image as it is stored. Scans and label maps enter through `lungreg.io.scans` instead."""
    return volume_of(read_header(path, name))


def volume_of(header: ImageHeader) -> Volume:
    check_scalar(header.frames, header.components, header.what)
    return Volume(read_voxels(header).reshape(header.grid.shape), header.grid)


def in_memory(source: object, name: str = "the image") -> Volume:
    """A `Volume` as it is, or a copy of an image of SimpleITK or nibabel."""
    if isinstance(source, sitk.Image):
        return from_sitk(source, name)
    if (nibabel := sys.modules.get("nibabel.spatialimages")) and isinstance(source, nibabel.SpatialImage):
        from lungreg.io.images.nifti import from_nibabel

        return from_nibabel(source, describe(name))
    if not isinstance(source, Volume):
        raise InputError(
            f"{describe(name)} must be a path, a lungreg.Volume, or an image of SimpleITK or nibabel, not "
            f"{type(source).__name__}. An array needs its geometry: give the image that it came from. A Volume takes "
            "an array[slice, row, column] and a Grid in LPS, which is not how nibabel's arrays lie."
        )
    if source.voxels.ndim != 3:
        raise InputError(f"{describe(name)} is a {source.voxels.ndim}D image; a 3D one is needed.")
    return source
