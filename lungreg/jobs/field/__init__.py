"""`lungreg field`."""

from __future__ import annotations

from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import OnResult
from lungreg.jobs.option import FileName, option, output_option

if TYPE_CHECKING:
    from lungreg.geometry.field import Field  # noqa: F401
    from lungreg.geometry.grid import Array  # noqa: F401

FIELD_UNITS = ("mm", "voxels")


def check_units(units: str, option: str) -> None:
    if units not in FIELD_UNITS:
        raise InputError(f"A field's units are mm or voxels, not {units!r}.", option=option)


@dataclass(frozen=True, eq=False)
class FieldJob(OnResult["Field | Array"]):
    """The displacement at every voxel of one scan of a result, towards the other. It warps the other onto that scan.

    In mm it is a vector image in LPS, which ITK, ANTs and Slicer read; in Python, a Field. In voxels it is the array
    (i, j, k, 3) that Learn2Reg evaluates: what to add to a voxel's index for its index in the other scan.
    """

    on: str = option(
        MISSING,
        "On",
        "The scan whose voxels get a displacement.",
        choices=("fixed", "moving", "inhale", "exhale"),
        positional=True,
    )
    units: str = option("mm", "Units", "For ITK, ANTs and Slicer, or for Learn2Reg.", choices=FIELD_UNITS)
    output: FileName | None = output_option(
        None,
        "File",
        "The file to write. In mm: .nii.gz, .nrrd, .mha or .h5. In voxels: .nii.gz, .npz or .npy.",
        on_command="required",
    )
    overwrite: bool = option(False, "Overwrite", "Replace the output file.", takes=bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_units(self.units, "units")
