"""The phases of a 4DCT with their lungs, and the two phases at which the lungs are smallest and largest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from lungreg.features.lung_masks import lung_masks, volume_ml
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import Series
from lungreg.io.phases import Phase, find_phases
from lungreg.kernels.threads import parallel_map, thread_count
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle

type PhaseSources = "str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Volume]"

_MOST_AT_ONCE = 4  # phases being read, which bounds the memory on a machine with many cores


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
