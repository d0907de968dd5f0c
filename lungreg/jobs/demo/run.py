"""The demo: a generated thorax is registered, and the result is measured against the truth."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.io.points import write_points
from lungreg.jobs.register.run import Preset, register
from lungreg.kernels.threads import parallel_map, using_threads
from lungreg.phantom import Thorax, breathing_thorax
from lungreg.phantom.thorax import EXHALE, INHALE
from lungreg.progress import Progress, ProgressCallback
from lungreg.results.registration import Registration
from lungreg.settings import load_settings

_BREATH_MM = 25.0
_LUNG_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class Demo:
    """Inhale is the fixed scan. The distances are of points spread evenly through the lungs, up to the pleura."""

    thorax: Thorax
    registration: Registration
    before_mm: Array
    after_mm: Array

    def write(self, folder: Path) -> None:
        """Put the result into an existing folder, with the scans and their landmarks for other commands to try."""
        self.registration.write(folder)
        write_points(self.thorax.inhale_landmarks, folder / "fixed_landmarks.csv")
        write_points(self.thorax.exhale_landmarks, folder / "moving_landmarks.csv")


def demo(
    *,
    voxel_mm: float = 2.0,
    method: str | None = None,
    preset: Preset = "default",
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Demo:
    """Register the two ends of a generated breath. The options are those of `register`."""
    settings, bar = load_settings(method, preset), Progress(progress)
    with using_threads(threads):
        with bar.stage(0, "Generating a thorax"):
            thorax = breathing_thorax(voxel_mm, breath_mm=_BREATH_MM)
            inhale, exhale = parallel_map(lambda name: getattr(thorax, name), ("inhale", "exhale"))
        result = register(inhale, exhale, preset=settings, progress=bar.part(0.3, 1).report)
    points_mm = thorax.grid.points_mm(thorax.inhale_lungs.voxels > 0)
    points_mm = points_mm[:: len(points_mm) // _LUNG_POINTS + 1]
    true_mm = thorax.move(points_mm, INHALE, EXHALE)
    moved_mm = move_points(result.motion.forward, points_mm)
    return Demo(thorax, result, np.linalg.norm(points_mm - true_mm, axis=1), np.linalg.norm(moved_mm - true_mm, axis=1))
