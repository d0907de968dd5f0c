"""`lungreg register`."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.cli import options
from lungreg.cli.console import conclude, progress_bar
from lungreg.io.output import check_output_folder


def register(
    fixed: Annotated[Path, typer.Argument(help="The scan that stays: NRRD, NIfTI, MetaImage or a DICOM folder.")],
    moving: Annotated[Path, typer.Argument(help="The scan that is moved onto it.")],
    output: options.Output,
    method: options.Method = None,
    preset: options.Preset = "default",
    fixed_mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own lung mask for FIXED.")] = None,
    moving_mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own lung mask for MOVING.")] = None,
    maps: options.Maps = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Register two lung CT scans.

    DIR gets moving_to_fixed.h5, fixed_to_moving.h5, moving_on_fixed.nrrd and summary.json.
    """
    settings = options.chosen_settings(method, preset, changes)
    check_output_folder(output, overwrite)
    with progress_bar(quiet) as progress:
        from lungreg.jobs.register import run as registration
        from lungreg.kernels.threads import using_threads

        with using_threads(threads):
            result = registration.register(
                fixed,
                moving,
                preset=settings,
                fixed_mask=fixed_mask,
                moving_mask=moving_mask,
                maps=options.chosen_maps(maps),
                seed=seed,
                progress=progress,
            )
            result.save(output, overwrite)
    conclude(result.checks, [f"Saved in {output}."], quiet)
