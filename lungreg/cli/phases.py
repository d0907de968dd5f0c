"""`lungreg phases`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lungreg.cli import options
from lungreg.cli.console import conclude, progress_bar
from lungreg.io.output import check_output_folder, output_folder

if TYPE_CHECKING:
    from lungreg.results.phases import Phases

_BAR_WIDTH = 24


def phases(
    scans: Annotated[list[Path], typer.Argument(help="A DICOM folder, a 4D file, or a file for each phase.")],
    output: options.Output,
    reference: Annotated[
        str | None, typer.Option(metavar="PHASE", help="exhale, inhale or a label such as 50%.  [default: exhale]")
    ] = None,
    contour: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A mask, .seg.nrrd or RTSTRUCT, drawn on the reference.")
    ] = None,
    structure: Annotated[str | None, typer.Option(metavar="NAME", help="Which of its structures to follow.")] = None,
    method: options.Method = None,
    preset: options.Preset = "default",
    warped: Annotated[bool, typer.Option("--warped", help="Also save each phase warped to the reference.")] = False,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Register every phase of a 4DCT to one of them.

    DIR gets a transform sequence for Slicer, a folder for each phase, the lung volumes (phases.csv, cycle.png) and the
    mid-position CT. With a contour it also gets that in each phase, its union (itv.nrrd) and its centre's path.
    """
    settings = options.chosen_settings(method, preset, changes)
    check_output_folder(output, overwrite)
    with progress_bar(quiet) as progress:
        from lungreg.jobs.phases import run as job
        from lungreg.kernels.threads import using_threads
        from lungreg.reporting.cycle_plot import draw_cycle

        with using_threads(threads):
            result = job.phases(
                scans,
                reference=reference,
                contour=contour,
                structure=structure,
                preset=settings,
                seed=seed,
                progress=progress,
            )
            with output_folder(output, overwrite) as staging:
                result.write(staging, warped=warped)
                draw_cycle(result, staging / "cycle.png")
    conclude(result.checks, [*_outcome(result), f"Saved in {output}."], quiet)


def _outcome(result: Phases) -> Iterator[str]:
    yield from (f"Left out: {series}." for series in result.cycle.left_out)
    low, high, width = min(result.volumes_ml), max(result.volumes_ml), max(map(len, result.labels))
    for row in result.table:
        bar = "#" * (1 + round((_BAR_WIDTH - 1) * max(row["lung_volume_ml"] - low, 0) / max(high - low, 1)))
        yield f"{row['phase']:>{width}} {row['lung_volume_ml']:6.0f} ml  {bar:{_BAR_WIDTH}}  {row['role']}".rstrip()
    if figures := result.summary["contour"]:
        left, back, up = figures["range_lps_mm"]
        yield f"{figures['name']}, taken as drawn on the phase {result.labels[result.reference]}:"
        yield f"  {figures['volume_ml']:.1f} ml, with an ITV of {figures['itv_ml']:.1f} ml."
        yield f"  Its centre moves {left:.1f} mm left-right, {back:.1f} mm front-back and {up:.1f} mm head-foot."
