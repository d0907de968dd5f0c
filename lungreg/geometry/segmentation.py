"""Segments by name, whatever they were read from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.references import References, check_frame
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume

if TYPE_CHECKING:
    from pydicom import Dataset

type Reader = Callable[[Grid, Array | None], Volume]
"""Takes a scan's grid and, if the segment was drawn on that scan's DICOM images, their positions."""


@dataclass(frozen=True)
class Segmentation:
    """Each segment is made when it is asked for, since a structure set may hold a hundred."""

    what: str
    """How a message about it starts."""
    readers: dict[str, Reader]
    frames: dict[str, str] = field(default_factory=dict)
    """Each segment's DICOM frame of reference, where known."""
    header: Dataset | None = field(default=None, repr=False)
    """The RTSTRUCT or SEG dataset. It names the patient."""
    references: References = field(default_factory=References)
    empty: set[str] = field(default_factory=set)
    """The segments that enclose nothing, as those of a template that nobody drew."""

    @property
    def drawn(self) -> list[str]:
        return [name for name in self.readers if name not in self.empty]

    def part(self, name: str, on: Scan | Grid) -> Volume:
        """A segment on the grid that suits it: its own, or for contours a box of the scan's.

        With a scan, one that was drawn on another is refused.
        """
        if isinstance(on, Grid):
            return self.readers[name](on, None)
        check_frame(self.frames.get(name, ""), on, self.what)
        is_own = self.references.refer_to(on)
        if is_own is False:
            raise InputError(
                f"{self.what} was not drawn on {on.name}: it refers to other images, such as another phase or the "
                "average CT. Give the series that it was drawn on, or propagate it from there first."
            )
        slices_mm = np.array([image.position_mm for image in on.dicom_slices]) if is_own and on.dicom_slices else None
        return self.readers[name](on.grid, slices_mm)

    def mask(self, name: str, on: Scan | Grid) -> Segment:
        """A segment on the whole of a scan's grid."""
        return moved_mask(self.part(name, on), on if isinstance(on, Grid) else on.grid)

    def named(self, asked: str, option: str) -> str:
        """The segment that a user means by a name in any case, or by a label value."""
        if asked in self.readers:
            return asked
        plain = asked.strip().casefold()
        alike = [name for name in self.readers if name.strip().casefold() in (plain, f"label {plain}")]
        if len(alike) != 1:
            raise InputError(f"{self.what} has no structure called {asked!r}. {self.listing}", option=option)
        return alike[0]

    @property
    def listing(self) -> str:
        names = [name + " (empty)" * (name in self.empty) for name in self.readers]
        return f"It holds: {', '.join(names) or 'nothing'}."
