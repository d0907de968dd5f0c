"""The demo's registration, with the truth that it is measured against."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lungreg.geometry.grid import Array
from lungreg.io.points import write_points
from lungreg.phantom import Thorax
from lungreg.results.registration import Registration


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
