"""Compile the kernels ahead of the first real job."""

from __future__ import annotations

from lungreg.jobs.registration import register
from lungreg.phantom import breathing_thorax
from lungreg.progress import Progress, ProgressCallback
from lungreg.settings import METHODS


def warm_up(progress: ProgressCallback | None = None) -> None:
    """Run each method on a tiny phantom. This takes about a second once the kernels are cached."""
    bar, stage = Progress(progress), "Compiling for this computer (first use only)"
    bar.report(0, stage)
    thorax = breathing_thorax((6.0, 6.0, 6.0))
    for n, method in enumerate(METHODS):
        part = bar.part(n / len(METHODS), (n + 1) / len(METHODS))
        register(
            thorax.inhale,
            thorax.exhale,
            method=method,
            preset="fast",
            progress=lambda share, _, part=part: part.report(share, stage),  # type: ignore[misc]
        )
