"""`lungreg demo`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import Registering, Saving
from lungreg.jobs.option import FileName, option, output_option

if TYPE_CHECKING:
    from lungreg.results.demo import Demo  # noqa: F401

PICTURE = "before_after.png"


@dataclass(frozen=True, eq=False)
class DemoJob(Saving["Demo"], Registering["Demo"]):
    """Register a generated breathing thorax, and compare the result with the truth.

    The folder gets the scans, their landmarks, the result and a picture, before_after.png.
    """

    output: FileName | None = output_option("lungreg-demo", "Folder", "The folder for the results.", metavar="DIR")
    voxel_mm: float = option(2.0, "Voxel size", "The scans' voxel size, from 1 to 5.", takes=float, metavar="MM")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.voxel_mm <= 5:
            raise InputError(f"The voxel size must be from 1 to 5 mm, not {self.voxel_mm:g}.", option="voxel_mm")
        if self.output is not None and Path(self.output, PICTURE).exists():  # an earlier demo
            object.__setattr__(self, "overwrite", True)
