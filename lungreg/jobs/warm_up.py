"""Compile the kernels ahead of the first real job."""

from __future__ import annotations

from lungreg.jobs.ventilation import VentilationJob
from lungreg.phantom import breathing_thorax
from lungreg.progress import Progress, ProgressCallback

_STAGE = "Compiling for this computer (first use only)"
_COARSE_SAD = {
    "preset": "paper",
    "voxel_mm": (4, 4, 4),
    "grid_mm": (16, 16, 16),
    "step_mm": (4, 4, 4),
    "radius": (1,) * 3,
}
_JOBS = (  # with the share of the time at which each ends
    (0.65, {"method": "tree", "preset": "fast", "map": "hyper-label"}),
    (0.9, {"method": "supervoxel", "preset": "fast"}),
    (1.0, {"method": "tree", **_COARSE_SAD}),
)


def warm_up(progress: ProgressCallback | None = None) -> None:
    """Run each method on a tiny phantom. This takes about a second once the kernels are cached."""
    bar, done = Progress(progress and (lambda share, _: progress(share, _STAGE))), 0.0
    bar.report(0, _STAGE)
    thorax = breathing_thorax((6.0, 6.0, 6.0))
    for end, options in _JOBS:
        VentilationJob.of(thorax.inhale, thorax.exhale, **options).run(bar.part(done, end).report)
        done = end
