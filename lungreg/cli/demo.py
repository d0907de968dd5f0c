"""`lungreg demo`."""

from pathlib import Path
from typing import Annotated

import typer

from lungreg.cli import options
from lungreg.cli.console import conclude, progress_bar
from lungreg.io.output import check_output_folder, output_folder

PICTURE = "before_after.png"


def demo(
    output: options.Output = Path("lungreg-demo"),
    method: options.Method = None,
    preset: options.Preset = "default",
    voxel_mm: Annotated[float, typer.Option(min=1, max=5, metavar="MM", help="The scans' voxel size.")] = 2.0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Register a generated breathing thorax, and compare the result with the truth.

    DIR gets the scans, their landmarks, the result and a picture, before_after.png.
    """
    settings = options.chosen_settings(method, preset)
    overwrite = overwrite or (output / PICTURE).exists()  # an earlier demo
    check_output_folder(output, overwrite)
    with progress_bar() as progress:
        import numpy as np

        from lungreg.jobs.demo import run as job
        from lungreg.reporting.before_after import draw_before_and_after

        result = job.demo(voxel_mm=voxel_mm, preset=settings, threads=threads, progress=progress)
        with output_folder(output, overwrite) as staging:
            result.write(staging)
            draw_before_and_after(result, staging / PICTURE)
    size = " x ".join(map(str, result.thorax.grid.size))
    lines = [
        f"Registered a generated thorax of {size} voxels in {sum(result.registration.seconds.values()):.1f} s.",
        "Error against the true motion, throughout the lungs:",
        *(
            f"  {stage:7} mean {errors_mm.mean():5.2f} mm, 95% within {np.percentile(errors_mm, 95):5.2f} mm"
            for stage, errors_mm in (("before", result.before_mm), ("after", result.after_mm))
        ),
        f"Saved in {output}. Look at {output / PICTURE}.",
    ]
    conclude(result.registration.checks, lines)
