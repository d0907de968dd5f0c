"""`lungreg register`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import Registering, Saving
from lungreg.jobs.field import FIELD_UNITS, check_units
from lungreg.jobs.option import Takes, argument, option
from lungreg.settings.registration import RegistrationSettings

if TYPE_CHECKING:
    from lungreg.geometry.grid import Array
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.jobs.given_transform import Transform
    from lungreg.results.registration import Registration  # noqa: F401


@dataclass(frozen=True, eq=False)
class PairJob[Answer](Saving[Answer], Registering[Answer]):
    """A job that registers one pair, and can make extra maps of its motion."""

    maps: Sequence[str] = option(
        (),
        "Extra maps",
        "Also make uncertainty, jacobian, adi, sri, inverse_consistency, or the method's supervoxels or hyper_label.",
        count="many",
        metavar="MAP",
        flags=("--with",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        maps = tuple(name.strip().replace("-", "_") for names in self.maps for name in names.split(","))
        object.__setattr__(self, "maps", maps)
        for name in maps:
            if name not in self.settings.maps:
                offered = ", ".join(self.settings.maps)
                raise InputError(f"The {self.settings.method} method makes no {name!r} map, only: {offered}.")


@dataclass(frozen=True, eq=False)
class RegisterJob(PairJob["Registration"]):
    """Register two lung CT scans, and check the result. They need not be aligned.

    The folder gets moving_to_fixed.h5, fixed_to_moving.h5, moving_on_fixed.nrrd and summary.json.
    """

    fixed: Source = argument("Fixed scan", "The scan that stays: NRRD, NIfTI, MetaImage or a DICOM folder.", Takes.SCAN)
    moving: Source = argument("Moving scan", "The scan that is moved onto it.", Takes.SCAN)
    fixed_mask: Source | None = option(None, "Fixed mask", "Your own lung mask for the fixed scan.", takes=Takes.MASK)
    moving_mask: Source | None = option(
        None, "Moving mask", "The same for the moving scan. With both, the scans need not be in HU.", takes=Takes.MASK
    )
    fixed_lobes: SegmentSource | None = option(
        None, "Fixed lobes", "The fixed scan's lobes: a label map, segmentation or folder.", takes=Takes.SEGMENTS
    )
    moving_lobes: SegmentSource | None = option(
        None,
        "Moving lobes",
        "The moving scan's. The registration aligns them, and gives their Dice.",
        takes=Takes.SEGMENTS,
    )
    start: Transform | Array | None = option(
        None,
        "Start",
        "A transform like moving_to_fixed.h5 that is right to a few millimetres, to refine without a search.",
        takes=Takes.TRANSFORM,
    )
    transform: Transform | Array | None = option(
        None, "Transform", "Another tool's registration of the pair, to check as it is.", takes=Takes.TRANSFORM
    )
    field_units: str = option(
        "mm", "Field units", "Of the start or the transform. Learn2Reg's fields are in voxels.", choices=FIELD_UNITS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_units(self.field_units, "field_units")
        if self.start is not None and self.transform is not None:
            raise InputError("Give a transform to check as it is, or one to start from, but not both.")
        if self.transform is not None and (searched := set(self.maps) - set(RegistrationSettings.maps)):
            raise InputError(f"The {min(searched)} map comes from our own search, so a given transform has none.")
