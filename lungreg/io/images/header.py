"""What an image file says of itself, whichever library reads it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid

IMAGE_SUFFIXES = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")


@dataclass(frozen=True)
class ImageHeader:
    """What a file says of itself. It holds `frames` volumes along a fourth axis, or `components` values a voxel."""

    path: Path
    what: str
    """How a message about the file starts."""
    grid: Grid
    frames: int
    components: int
    is_8_bit: bool
    notes: dict[str, str]
    read: Callable[[], Array]


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def check_scalar(frames: int, components: int, what: str) -> None:
    if frames > 1:
        raise InputError(f"{what} is a 4D image of {frames} volumes; one is needed. The phases job takes them all.")
    if components > 1:
        raise InputError(
            f"{what} has {components} values in each voxel, as an RGB image, a vector field, a sequence or a layered "
            "segmentation has; one is needed."
        )
