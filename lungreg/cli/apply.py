"""`lungreg apply`."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.cli import options, planning_options
from lungreg.cli.console import conclude
from lungreg.settings.functional import ITEM_KINDS


def apply(
    folder: planning_options.Result,
    item: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A scan, map, label map, segmentation, RTSTRUCT, dose or point list."),
    ],
    to: Annotated[str, typer.Option(metavar="fixed|moving|inhale|exhale", help="The scan to move it onto.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Its suffix names the format.")],
    kind: Annotated[
        str | None, typer.Option(metavar="|".join(ITEM_KINDS), help="What a volume is.  [default: from its values]")
    ] = None,
    frame: planning_options.Frame = None,
    threads: options.Threads = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output file.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Move something from one scan of a result onto the other.

    An RTDOSE or RTSTRUCT stays one if the output's name ends in .dcm.
    """
    import lungreg

    result = lungreg.load(folder)
    lungreg.apply(result, item, to=to, output=output, kind=kind, frame=frame, overwrite=overwrite, threads=threads)
    conclude(result.checks, [f"Saved as {output}."], quiet)
