"""Writing image files, through ITK."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lungreg.errors import OutputError
from lungreg.geometry.volume import Volume
from lungreg.io.disk import taking_room
from lungreg.io.files import itk_name
from lungreg.io.images.header import IMAGE_SUFFIXES, is_nifti
from lungreg.io.images.simple_itk import itk_cause, to_sitk
from lungreg.io.output import output_file


def write_volume(volume: Volume, path: str | os.PathLike[str]) -> None:
    """Write a volume in the format that the suffix names."""
    write_image(to_sitk(volume), path)


def write_image(image: sitk.Image, path: str | os.PathLike[str]) -> None:
    name = Path(path).name
    if not name.endswith(IMAGE_SUFFIXES):
        raise OutputError(f"Cannot write {path}: the name must end in one of {', '.join(IMAGE_SUFFIXES)}.")
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    if is_nifti(Path(path)) and np.abs(axes.T @ axes - np.eye(len(axes))).max() > 1e-3:
        raise OutputError(f"Cannot write {path}: ITK would drop the shear of its tilted slices. Use .nrrd or .mha.")
    with output_file(path) as file, itk_name(file) as name, taking_room():
        try:
            sitk.WriteImage(image, name, _is_sparse(image), 1)
        except RuntimeError as error:
            _check_room_left(file)
            raise OSError(itk_cause(error)) from error
        _check_room_left(file)


def _is_sparse(image: sitk.Image) -> bool:
    """Label maps, and maps that are zero outside the lungs, are written sooner compressed than raw. Scans are not."""
    some = sitk.GetArrayViewFromImage(image)[::3, ::7, ::7]
    return image.GetSizeOfPixelComponent() == 1 or bool(np.count_nonzero(some) < some.size / 2)


def _check_room_left(file: Path) -> None:
    """ITK misses a full disk for NIfTI, and for any file's last bytes. A file that can still grow was not cut short."""
    for part in file.parent.iterdir():
        size = part.stat().st_size
        with part.open("ab") as stream:
            stream.write(bytes(1 << 16))
        os.truncate(part, size)
