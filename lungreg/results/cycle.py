"""The phases of a 4DCT with their lungs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.results.format import Summary


@dataclass(frozen=True, eq=False)
class Cycle:
    """Phases are numbered from 0 in breathing order."""

    labels: list[str]
    volumes_ml: list[float]
    scans: dict[int, Scan]
    lungs: dict[int, Volume]
    left_out: tuple[str, ...] = ()
    """The series that are no phases, each with the reason."""

    @property
    def exhale(self) -> int:
        return int(np.argmin(self.volumes_ml))

    @property
    def inhale(self) -> int:
        return int(np.argmax(self.volumes_ml))

    @property
    def summary(self) -> Summary:
        return {
            "phases": self.labels,
            "lung_volumes_ml": [round(ml, 1) for ml in self.volumes_ml],
            "exhale": self.labels[self.exhale],
            "inhale": self.labels[self.inhale],
            "left_out": list(self.left_out),
        }

    def number(self, phase: str | int) -> int:
        """The number of a phase that is given as "exhale", "inhale", its label (the % is optional) or its number."""
        names = {label.removesuffix("%"): n for n, label in enumerate(self.labels)}
        names |= {label: n for n, label in enumerate(self.labels)} | {"exhale": self.exhale, "inhale": self.inhale}
        if isinstance(phase, str) and phase in names:
            return names[phase]
        if not isinstance(phase, str) and 0 <= phase < len(self.labels):
            return phase
        raise InputError(f"There is no phase {phase!r}. Choose exhale, inhale or one of: {', '.join(self.labels)}.")
