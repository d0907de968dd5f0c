"""`lungreg export`."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.cli import options
from lungreg.cli import planning_options as plan
from lungreg.cli.console import conclude, progress_bar


def export(
    folder: plan.Result,
    planning_ct: Annotated[Path, typer.Option(metavar="CT", help="The planning CT: a DICOM folder, or a file of it.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DICOM_DIR", help="The folder for the DICOM files.")
    ],
    structures: plan.Structures = None,
    tumour: plan.Tumour = None,
    lungs: plan.Lungs = None,
    segments: plan.Segments = "percentile",
    threshold: plan.Threshold = None,
    ignore_checks: Annotated[
        bool, typer.Option("--ignore-checks", help="Export although a check failed. Each series is marked.")
    ] = False,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Write a result as DICOM, for the planning system.

    The functional segments become an RTSTRUCT and the map a PET series, both on the planning CT, and the motion a
    Deformable Spatial Registration. A result that failed a check is refused.
    """
    with progress_bar(quiet) as progress:
        import lungreg

        written = lungreg.export(
            folder,
            output,
            planning_ct=planning_ct,
            structures=structures,
            tumour=tumour or (),
            lungs=lungs or (),
            segments=segments,
            threshold=threshold,
            ignore_checks=ignore_checks,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
        )
    conclude(written.failed, [*written.notes, f"Saved {len(written.files)} DICOM files in {output}."], quiet)
