"""The options that `apply`, `report` and `export` share."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.settings.functional import DEFAULT_THRESHOLDS, SEGMENT_RULES

Result = Annotated[Path, typer.Argument(metavar="DIR", help="What `lungreg register` or `lungreg ventilation` saved.")]
Frame = Annotated[
    str | None, typer.Option(metavar="lps|ras|index0|index1", help="The frame of points whose file does not name one.")
]
Lobes = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A label map or segmentation of lobes, on either scan.")
]
PlanningCT = Annotated[Path | None, typer.Option(metavar="CT", help="The scan to carry the map to, by registration.")]
Dose = Annotated[Path | None, typer.Option(metavar="FILE", help="The plan's dose: RTDOSE, or an image in Gy.")]
Structures = Annotated[Path | None, typer.Option(metavar="FILE", help="The plan's contours: RTSTRUCT or .seg.nrrd.")]
Tumour = Annotated[
    list[str] | None,
    typer.Option(
        "--tumour",
        "--tumor",
        metavar="NAME",
        help="A structure to subtract from the lungs, or none. May be repeated.  [default: the one GTV]",
    ),
]
Lungs = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="A structure that is lung. May be repeated.  [default: by name, or found on the CT]"
    ),
]
Segments = Annotated[
    str, typer.Option(metavar="|".join(SEGMENT_RULES), help="How functional lung is cut from the map.")
]
_DEFAULTS = ", ".join(f"{percent:g} for {rule}" for rule, percent in DEFAULT_THRESHOLDS.items())
Threshold = Annotated[float | None, typer.Option(metavar="PERCENT", help=f"Where it is cut.  [default: {_DEFAULTS}]")]
