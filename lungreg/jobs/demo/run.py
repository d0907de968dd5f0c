"""The demo: a generated thorax is registered, and the result is measured against the truth."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from lungreg.geometry.field_algebra import move_points
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.demo import PICTURE, DemoJob
from lungreg.jobs.register import RegisterJob
from lungreg.kernels.threads import parallel_map
from lungreg.phantom import breathing_thorax
from lungreg.phantom.thorax import EXHALE, INHALE
from lungreg.progress import Progress
from lungreg.reporting.before_after import draw_before_and_after
from lungreg.results.demo import Demo

_BREATH_MM = 25.0
_LUNG_POINTS = 20_000


def run(job: DemoJob, progress: Progress) -> Demo:
    with progress.stage(0, "Generating a thorax"):
        thorax = breathing_thorax(job.voxel_mm, breath_mm=_BREATH_MM)
        inhale, exhale = parallel_map(lambda name: getattr(thorax, name), ("inhale", "exhale"))
    result = RegisterJob(inhale, exhale, preset=job.settings, seed=job.seed).run(progress.part(0.3, 1).report)
    points_mm = thorax.grid.points_mm(thorax.inhale_lungs.voxels > 0)
    points_mm = points_mm[:: len(points_mm) // _LUNG_POINTS + 1]
    true_mm = thorax.move(points_mm, INHALE, EXHALE)
    moved_mm = move_points(result.motion.forward, points_mm)
    return Demo(thorax, result, np.linalg.norm(points_mm - true_mm, axis=1), np.linalg.norm(moved_mm - true_mm, axis=1))


def write(job: DemoJob, demo: Demo, folder: Path) -> None:
    demo.write(folder)
    draw_before_and_after(demo, folder / PICTURE)


def outcome(job: DemoJob, demo: Demo) -> Outcome:
    size = " x ".join(map(str, demo.thorax.grid.size))
    lines = [
        f"Registered a generated thorax of {size} voxels in {sum(demo.registration.seconds.values()):.1f} s.",
        "Error against the true motion, throughout the lungs:",
        *(
            f"  {stage:7} mean {errors_mm.mean():5.2f} mm, 95% within {np.percentile(errors_mm, 95):5.2f} mm"
            for stage, errors_mm in (("before", demo.before_mm), ("after", demo.after_mm))
        ),
        f"Saved in {job.output}. Look at {Path(job.output or '', PICTURE)}.",
    ]
    return Outcome(demo.registration.checks, lines)
