"""`lungreg report`."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.cli import options
from lungreg.cli import planning_options as plan
from lungreg.cli.console import conclude, progress_bar


def report(
    folder: plan.Result,
    points: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="A B", help="The same landmarks in the fixed and the moving scan."),
    ] = None,
    frame: plan.Frame = None,
    lobes: plan.Lobes = None,
    planning_ct: plan.PlanningCT = None,
    dose: plan.Dose = None,
    structures: plan.Structures = None,
    tumour: plan.Tumour = None,
    lungs: plan.Lungs = None,
    segments: plan.Segments = "percentile",
    threshold: plan.Threshold = None,
    name_patient: Annotated[bool, typer.Option("--name-patient", help="Print the name and ID from DICOM.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write only the page, and to this file.")
    ] = None,
    threads: options.Threads = None,
    quiet: options.Quiet = False,
) -> None:
    """Write DIR/report.html: the checks, pictures, functional lung and dose figures.

    For a ventilation map, DIR also gets the percentile map, the segments and the tables as files.
    """
    with progress_bar(quiet) as progress:
        import lungreg

        written = lungreg.report(
            folder,
            output,
            points=points,
            frame=frame,
            lobes=lobes,
            planning_ct=planning_ct,
            dose=dose,
            structures=structures,
            tumour=tumour or (),
            lungs=lungs or (),
            segments=segments,
            threshold=threshold,
            name_patient=name_patient,
            threads=threads,
            progress=progress,
        )
    conclude(written.checks, [f"Saved as {written.path}."], quiet)
