"""`lungreg apply`."""

from __future__ import annotations

from dataclasses import MISSING, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lungreg.errors import InputError
from lungreg.jobs.declaration import OnResult, frame_option
from lungreg.jobs.option import FileName, Takes, argument, option, output_option

if TYPE_CHECKING:
    from lungreg.results.phases import Phases
    from lungreg.results.registration import Registration

ITEM_KINDS = ("image", "labels", "dose", "amount")


@dataclass(frozen=True, eq=False)
class ApplyJob(OnResult[Any]):
    """Move something from one scan of a result onto the whole grid of the other.

    If the output's name ends in .dcm, an RTDOSE stays one, and contours or a mask become an RTSTRUCT.
    """

    item: Any = argument(
        "Input", "A scan, map, label map, segmentation, RTSTRUCT, dose or point list.", Takes.ITEM, metavar="INPUT"
    )
    to: str = option(
        MISSING,
        "Onto",
        "The scan to move it onto: fixed, moving, inhale or exhale. In a 4DCT also reference, mid-position or a label.",
        metavar="SCAN",
    )
    from_phase: str | None = option(
        None,
        "From phase",
        "In a result of phases, the one that the input lies on.",
        metavar="PHASE",
        flags=("--from",),
        default_text="the phase of an RTSTRUCT, or else the reference",
    )
    output: FileName | None = output_option(
        None, "File", "The file to write. Its suffix names the format.", on_command="required"
    )
    kind: str | None = option(
        None, "Kind", "What a volume is. An amount keeps its sum.", choices=ITEM_KINDS, default_text="from its values"
    )
    frame: str | None = frame_option()
    overwrite: bool = option(False, "Overwrite", "Replace the output file.", takes=bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in (None, *ITEM_KINDS):
            raise InputError(f"A volume cannot be moved as {self.kind!r}. Choose from: {', '.join(ITEM_KINDS)}.")

    @cached_property
    def pair_or_phases(self) -> Registration | Phases:
        from lungreg.results.loading import load_any

        return load_any(self.result, scans=self.scans)
