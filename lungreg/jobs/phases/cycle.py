"""The phases of a 4DCT with their lungs, and the two phases at which the lungs are smallest and largest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, volume_ml
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import Series
from lungreg.io.phases import Phase, find_phases
from lungreg.kernels.threads import parallel_map, thread_count
from lungreg.progress import Progress

type PhaseSources = "str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Volume]"

_MOST_AT_ONCE = 4  # phases being read, which bounds the memory on a machine with many cores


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
    def summary(self) -> dict[str, Any]:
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


def read_cycle(sources: PhaseSources, progress: Progress | None = None, *, extremes_only: bool = False) -> Cycle:
    """Find the phases in a folder, a 4D file or a list of scans, and measure their lungs.

    With `extremes_only`, the scans and lungs of all phases but exhale and inhale are dropped along the way.
    """
    progress = progress or Progress()
    with progress.stage(0, "Finding the phases"):
        found = find_phases(sources)
    cycle = Cycle([phase.label for phase in found.phases], [], {}, {}, found.left_out)
    at_once = min(thread_count(), _MOST_AT_ONCE)
    for first in range(0, len(found.phases), at_once):
        with progress.stage(0.1 + 0.9 * first / len(found.phases), "Measuring the lungs"):
            measured = parallel_map(_measured, found.phases[first : first + at_once])
        for n, (scan, lungs, ml) in enumerate(measured, first):
            cycle.scans[n], cycle.lungs[n] = scan, lungs
            cycle.volumes_ml.append(ml)
        if extremes_only:
            for n in set(cycle.scans) - {cycle.exhale, cycle.inhale}:
                del cycle.scans[n], cycle.lungs[n]
    return cycle


def _measured(phase: Phase) -> tuple[Scan, Volume, float]:
    scan = phase.load()
    if isinstance(phase.source, Series):  # a file leads back to this phase, where the folder holds them all
        scan = replace(scan, path=phase.source.files[0])
    lungs = lung_masks(scan)
    return scan, lungs, volume_ml(lungs)
